"""What the text members share: n-grams, sentence vectors, and the likeness to class names."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pydantic import BaseModel

from taxostack_core.data.details import Details
from taxostack_core.data.taxonomy import Taxonomy
from taxostack_core.numeric.ngrams import Ngrams, Sparse, sparse_arrays, sparse_of
from taxostack_core.numeric.sentence_encoder import EncoderCard, SentenceEncoder
from taxostack_core.numeric.topk import TopK
from taxostack_core.numeric.vectors import top_of_softmax, unit_length
from taxostack_core.store.files import flatten, nest
from taxostack_core.store.model_folder import Parts

# Beside the sentence vectors' cosine. Set on held-out listings.
SPELLING_WEIGHT = 0.5


class TextCard(BaseModel, frozen=True):
    """`part` has the IDF and the mean sentence vector, and `names_part` the names' features."""

    part: str
    encoder: EncoderCard | None
    names_part: str = ""
    names_temperature: float = 1


@dataclass(frozen=True)
class TextFeatures:
    """A row an item. Without an encoder, `sentences` has no columns."""

    ngrams: Sparse
    sentences: np.ndarray


class TextModel:
    """Loads each part when it is first needed."""

    def __init__(self, card: TextCard, parts: Parts) -> None:
        self.card, self.parts = card, parts

    @cached_property
    def _arrays(self) -> dict[str, np.ndarray]:
        return self.parts.arrays(self.card.part)

    @cached_property
    def encoder(self) -> SentenceEncoder | None:
        return SentenceEncoder(self.card.encoder, self.parts) if self.card.encoder else None

    @property
    def vectoriser(self) -> Ngrams:
        return Ngrams(self._arrays["idf"])

    def ngrams(self, details: Details) -> Sparse:
        return self.vectoriser(details.titles.tolist(), details.texts.tolist())

    def sentences(self, details: Details) -> np.ndarray:
        """Centred, and zero for an item without text."""
        centre = self._arrays["centre"]
        vectors = np.zeros((len(details), len(centre)), np.float32)
        if self.encoder and (rows := details.has_text).any():
            vectors[rows] = unit_length(self.encoder(details.texts[rows]) - centre)
        return vectors

    @cached_property
    def names(self) -> TextFeatures:
        stored = nest(self.parts.arrays(self.card.names_part))
        vectors = stored["sentences"].astype(np.float32)
        # Names are closer to one another than to items, so they have a centre of their own.
        return TextFeatures(
            sparse_of(stored["ngrams"]), unit_length(vectors - vectors.mean(axis=0))
        )

    @cached_property
    def _names_by_ngram(self) -> Sparse:
        return self.names.ngrams.T.tocsr()

    def likeness(self, features: TextFeatures) -> np.ndarray:
        """Items x classes, for a batch."""
        spelling = (features.ngrams @ self._names_by_ngram).toarray()
        return features.sentences @ self.names.sentences.T + SPELLING_WEIGHT * spelling

    def name_scores(self, features: TextFeatures) -> TopK:
        return top_of_softmax(self.likeness(features) / np.float32(self.card.names_temperature))

    def with_names(self, taxonomy: Taxonomy) -> TextCard:
        names = Details.of_names(taxonomy.paths)
        vectors = np.zeros((len(names), 0), np.float32)
        if self.encoder:
            vectors = unit_length(self.encoder(names.titles) + self.encoder(names.texts))
        stored = {
            "ngrams": sparse_arrays(self.ngrams(names)),
            "sentences": vectors.astype(np.float16),
        }
        return self.card.model_copy(update={"names_part": self.parts.put_arrays(flatten(stored))})
