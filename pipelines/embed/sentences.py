"""The text encoder of an embedding, and its vectors for the examples."""

from pathlib import Path

import numpy as np
import pandas as pd

from cnn.sentences import default_encoder, encoder_stamp, store_encoder
from pipelines.fitting.text import LANGUAGE_ITEMS, TOKENS_READ
from taxostack_core.config import EmbedConfig
from taxostack_core.errors import UserError
from taxostack_core.numeric import ragged
from taxostack_core.numeric.sentence_encoder import EncoderCard, SentenceEncoder
from taxostack_core.runtime.progress import say
from taxostack_core.store.files import read_json, write_json
from taxostack_core.store.run_store import Run


def encode_texts(
    run: Run, config: EmbedConfig, texts: np.ndarray
) -> tuple[EncoderCard | None, np.ndarray]:
    """A row for each text, which is zero for an empty one. Without an encoder, no columns."""
    name, has_text = config.text_encoder, texts != ""
    spoken, nothing = pd.Index(texts[has_text], dtype=str), np.zeros((len(texts), 0), np.float32)
    if spoken.nunique() < 2 or not (isinstance(name, str) or (name and config.pretrained)):
        return None, nothing

    def build(folder: Path) -> None:
        sample = spoken[ragged.sample(len(spoken), LANGUAGE_ITEMS)]
        chosen = name if isinstance(name, str) else default_encoder(sample)
        card = store_encoder(chosen, TOKENS_READ[0], True, run.parts)
        write_json(folder / "encoder.json", card)
        np.save(folder / "vectors.npy", SentenceEncoder(card, run.parts)(spoken))

    stamp = encoder_stamp(name) if isinstance(name, str) else "default"
    try:
        folder = run.unit("texts", stamp, spoken.tolist(), version=1).ensure(build)
    except UserError as error:
        if name is not True:
            raise
        say(f"Text is left out. {error}")
        return None, nothing
    encoded = np.load(folder / "vectors.npy")
    vectors = np.zeros((len(texts), encoded.shape[1]), np.float32)
    vectors[has_text] = encoded
    return EncoderCard.model_validate(read_json(folder / "encoder.json")), vectors
