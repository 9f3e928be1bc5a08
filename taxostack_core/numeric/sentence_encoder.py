"""A pretrained sentence encoder through ONNX Runtime, without torch or transformers."""

from functools import lru_cache

import numpy as np
import pandas as pd
from pydantic import BaseModel

from taxostack_core.numeric import ragged
from taxostack_core.numeric.onnx_runner import open_session
from taxostack_core.numeric.vectors import unit_length
from taxostack_core.runtime.threads import threads
from taxostack_core.store.model_folder import Parts

TOKENS = "tokens"
TEXTS_PER_TASK = 8
REMEMBERED_TEXTS = 32_768  # About 70 MB.


class EncoderCard(BaseModel, frozen=True):
    """A graph from one text's tokens to a vector, and its tokenizer."""

    name: str
    onnx_part: str
    tokenizer_part: str
    most_tokens: int


class SentenceEncoder:
    """One text a call: nothing is padded, and int8 cannot make a vector depend on its batch."""

    def __init__(self, card: EncoderCard, parts: Parts) -> None:
        from tokenizers import Tokenizer

        session = open_session(parts.read(card.onnx_part), parts.path)
        tokenizer = Tokenizer.from_buffer(parts.read(card.tokenizer_part))
        tokenizer.no_padding()
        tokenizer.enable_truncation(card.most_tokens)

        def vector(text: str) -> np.ndarray:
            # A tokenizer without special tokens may find nothing.
            tokens = np.array([tokenizer.encode(text).ids or [0]], np.int64)
            return session.run(None, {TOKENS: tokens})[0]

        self._vector = lru_cache(REMEMBERED_TEXTS)(vector)

    def __call__(self, texts: pd.Index) -> np.ndarray:
        """Unit vectors. A text among the latest is not encoded again."""
        rows, distinct = pd.factorize(texts)
        parts = [distinct[part].tolist() for part in ragged.slices(len(distinct), TEXTS_PER_TASK)]
        vectors = threads().map(lambda some: np.vstack(list(map(self._vector, some))), parts)
        return unit_length(np.vstack(list(vectors)))[rows]
