"""Prepares the training items' text: its IDF, an encoder if there is time, and the class names."""

from pathlib import Path

import numpy as np
import pandas as pd

from cnn.sentences import default_encoder, encoder_stamp, graph_path, store_encoder
from pipelines.members.text import TextCard, TextFeatures, TextModel
from pipelines.members.training_set import SENTENCES, FittedText
from taxostack_core.config import Config
from taxostack_core.data.catalog import NO_LABEL, Catalog
from taxostack_core.data.details import Details
from taxostack_core.errors import UserError
from taxostack_core.numeric import ragged
from taxostack_core.numeric.ngrams import Ngrams
from taxostack_core.numeric.probability import fit_temperature
from taxostack_core.numeric.sentence_encoder import EncoderCard, SentenceEncoder
from taxostack_core.numeric.vectors import unit_length
from taxostack_core.runtime.clock import Deadline, OutOfTime, seconds_of
from taxostack_core.runtime.pace import core_pace, matrix_pace
from taxostack_core.runtime.progress import progress
from taxostack_core.store.files import digest, read_json, write_json, writing_rows
from taxostack_core.store.run_store import Run, Unit

# Items that settle the IDF, the language, the mean vector and the names' temperature.
IDF_ITEMS, LANGUAGE_ITEMS, CENTRE_ITEMS, TEMPERATURE_ITEMS = 50_000, 1_000, 512, 2_000
TEXTS_AT_ONCE = 4_096
SPARE_SECONDS = 5
# Of the time left, with photos to look at and without. By judgement.
ENCODER_SHARE = {True: 0.4, False: 0.6}
# The title and the start of the description say what a thing is. Short of time, less is read.
TOKENS_READ = (64, 32, 16)
# A first guess for the English encoder (see runtime/pace.py). The measured speed then replaces it.
CONVERTING_SECONDS, SECONDS_PER_TOKEN, CHARACTERS_PER_TOKEN = 7, 8e-5, 4.5


def prepare_text(
    run: Run, catalog: Catalog, config: Config, deadline: Deadline
) -> tuple[FittedText | None, list[str]]:
    """With a note if the encoder was left out. One that the user named never is."""
    if not (details := catalog.details).has_text.any():
        return None, []
    texts = details.take(np.flatnonzero(details.has_text))
    sample = texts.take(ragged.sample(len(texts), IDF_ITEMS))
    key, notes = digest(details.keys, details.title_keys), []
    idf = Ngrams.fit(sample.titles.tolist(), sample.texts.tolist()).idf
    encoder, centre, unit = None, np.zeros(0, np.float32), run.unit("sentences", key, version=1)
    if isinstance(name := config.text_encoder, str) or (name and config.pretrained):
        share = deadline.share(ENCODER_SHARE[bool(len(catalog.photos))])
        try:
            unit = _encoded(run, details, key, config, share if name is True else Deadline())
            encoder = EncoderCard.model_validate(read_json(unit.path / "encoder.json"))
            centre = np.load(unit.path / "centre.npy")
        except OutOfTime:
            notes.append("There was no time for a text encoder, so text counts by its n-grams.")
        except UserError as error:
            if name is not True:
                raise
            notes.append(f"Text counts by its n-grams alone. {error}")
    if not encoder:
        unit.ensure(
            lambda folder: np.save(folder / SENTENCES, np.zeros((len(details), 0), np.float16))
        )
    card = TextCard(part=run.parts.put_arrays({"idf": idf, "centre": centre}), encoder=encoder)
    named = run.unit("names", card, key, catalog.taxonomy.paths, catalog.labels, version=1)
    card = TextCard.model_validate(named.value(lambda: _with_names(run, card, catalog, unit)))
    return FittedText(card=card, unit=unit.path.name), notes


def _encoded(run: Run, details: Details, key: str, config: Config, deadline: Deadline) -> Unit:
    """The unit has the encoder's card, the mean vector and each item's centred vector."""
    chosen = encoder_stamp(name) if isinstance(name := config.text_encoder, str) else None
    unit = run.unit("sentences", key, chosen or "default", config.int8, version=2)
    distinct = details.texts[details.has_text].unique()
    sample = distinct[ragged.sample(len(distinct), CENTRE_ITEMS)]

    def build(folder: Path) -> None:
        language = distinct[ragged.sample(len(distinct), LANGUAGE_ITEMS)]
        # Nothing is downloaded for texts that are too many anyway.
        _most_tokens(distinct, deadline.left)
        chosen = name if isinstance(name, str) else default_encoder(language)
        converting = 0 if graph_path(chosen, config.int8).exists() else CONVERTING_SECONDS
        most_tokens = _most_tokens(distinct, deadline.left - converting * core_pace())
        card = store_encoder(chosen, most_tokens, config.int8, run.parts)
        encoder, vectors = SentenceEncoder(card, run.parts), []
        seconds = seconds_of(lambda: vectors.append(encoder(sample)))
        # Now that it is prepared, it may pass its share a little.
        if seconds * (len(distinct) / len(sample) - 1) > max(deadline.left, 0) + SPARE_SECONDS:
            raise OutOfTime
        np.save(folder / "centre.npy", centre := vectors[0].mean(axis=0))
        write_json(folder / "encoder.json", card)
        with (
            writing_rows(folder / SENTENCES, np.float16, (len(details), len(centre))) as write,
            progress(f"Text by {card.name}", len(details)) as advance,
        ):
            for part in ragged.slices(len(details), TEXTS_AT_ONCE):
                write(part.start, unit_length(encoder(details.texts[part]) - centre))
                advance(part.stop - part.start)

    unit.ensure(build)
    return unit


def _most_tokens(texts: pd.Index, seconds: float) -> int:
    tokens = texts.str.len().to_numpy() / CHARACTERS_PER_TOKEN + 2
    costs = {
        most: np.minimum(tokens, most).sum() * SECONDS_PER_TOKEN * matrix_pace()
        for most in TOKENS_READ
    }
    if min(costs.values()) > seconds:
        raise OutOfTime
    # Any reading is worth more than the photos, but a longer one must leave time for the rest.
    spare = seconds - SPARE_SECONDS * core_pace()
    return next((most for most, cost in costs.items() if cost <= spare), TOKENS_READ[-1])


def _with_names(run: Run, card: TextCard, catalog: Catalog, sentences: Unit) -> TextCard:
    card = TextModel(card, run.parts).with_names(catalog.taxonomy)
    model, titled = TextModel(card, run.parts), np.flatnonzero(catalog.details.has_text)
    if (catalog.labels == NO_LABEL).all():
        return card
    items = titled[ragged.sample(len(titled), TEMPERATURE_ITEMS)]
    vectors = np.load(sentences.path / SENTENCES, "r")[items].astype(np.float32)
    likeness = model.likeness(TextFeatures(model.ngrams(catalog.details.take(items)), vectors))
    # Cosines need a far lower temperature than the logits that the search is made for.
    temperature = fit_temperature(100 * likeness, catalog.labels[items]) / 100
    return card.model_copy(update={"names_temperature": temperature})
