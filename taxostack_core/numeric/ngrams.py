"""TF-IDF of character and word n-grams. They are hashed, so memory is fixed and no text is kept."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from taxostack_core.store.files import Arrays

# A csr_array. scipy is imported on use, so that a model of photos starts quickly.
type Sparse = Any

BUCKETS = 2**18
# Marks, as in Hindi or Thai, are no word characters to `re`.
WORD = r"[\w\u0300-\u036f\u0900-\u0eff]+"
# Of the title's characters, the title's words and the whole text's words.
KINDS: tuple[dict[str, Any], ...] = (
    {"analyzer": "char_wb", "ngram_range": (2, 4)},
    {"token_pattern": WORD, "ngram_range": (1, 2)},
    {"token_pattern": WORD},
)
WIDTH = len(KINDS) * BUCKETS


@cache
def _hasher(kind: int) -> Any:
    from sklearn.feature_extraction.text import HashingVectorizer

    options = {"alternate_sign": False, "norm": None, "dtype": np.float32}
    return HashingVectorizer(n_features=BUCKETS, **options, **KINDS[kind])


@dataclass(frozen=True)
class Ngrams:
    """`idf` is kinds x buckets."""

    idf: np.ndarray

    @staticmethod
    def fit(titles: Iterable[str], texts: Iterable[str]) -> Ngrams:
        """An n-gram seen once weighs as a new one does, so training items look no more familiar."""
        counts = [_hasher(kind).transform(t) for kind, t in enumerate((titles, titles, texts))]
        seen_in = np.stack([np.bincount(c.indices, minlength=BUCKETS) for c in counts])
        idf = 1 + np.log((1 + counts[0].shape[0]) / (1 + np.maximum(seen_in, 1)))
        return Ngrams(idf.astype(np.float16))

    def __call__(self, titles: Iterable[str], texts: Iterable[str]) -> Sparse:
        """Rows of unit length, in which each kind has an equal share."""
        from scipy.sparse import hstack

        kinds = [self._weighted(kind, t) for kind, t in enumerate((titles, titles, texts))]
        return hstack(kinds, "csr") * np.float32(len(KINDS) ** -0.5)

    def of_titles(self, titles: Iterable[str]) -> Sparse:
        return self._weighted(0, titles)

    def _weighted(self, kind: int, texts: Iterable[str]) -> Sparse:
        from scipy.sparse import csr_array

        counts = csr_array(_hasher(kind).transform(texts))
        counts.data = (1 + np.log(counts.data)) * self.idf[kind, counts.indices]
        return unit_rows(counts)


def unit_rows(matrix: Sparse) -> Sparse:
    """In place."""
    lengths = np.sqrt(matrix.power(2).sum(axis=1))
    matrix.data /= np.maximum(lengths, 1e-12).repeat(np.diff(matrix.indptr))
    return matrix


def sparse_arrays(matrix: Sparse) -> Arrays:
    parts = {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr}
    return parts | {"shape": np.array(matrix.shape)}


def sparse_of(arrays: Arrays) -> Sparse:
    from scipy.sparse import csr_array

    entries = arrays["data"], arrays["indices"], arrays["indptr"]
    matrix = csr_array(entries, shape=tuple(arrays["shape"]))
    # scipy's products trust the indices, and a model may come from anywhere.
    matrix.check_format()
    return matrix
