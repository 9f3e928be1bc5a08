"""The training photos that look most like a given one."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from features.hashes import HashTable
from taxostack_core.numeric import ragged
from taxostack_core.numeric.pairs import pair_keys, split_keys
from taxostack_core.numeric.probability import softmax
from taxostack_core.numeric.topk import TopK
from taxostack_core.numeric.vectors import largest, nearest

NEIGHBOURS = 10  # By judgement.
VOTE_TEMPERATURE = 0.07  # The usual one for a vote by cosines.
# A fixed cap keeps the search linear in the number of items, and the model small.
BANK_SIZE = 20_000


@dataclass(frozen=True)
class Bank:
    """Unit vectors of training photos, their classes and their hashes."""

    vectors: np.ndarray
    classes: np.ndarray
    hashes: np.ndarray

    @staticmethod
    def sample(
        vectors: np.ndarray, photo: np.ndarray, classes: np.ndarray, hashes: np.ndarray
    ) -> Bank:
        pairs, first = np.unique(pair_keys(photo, classes), return_index=True)
        photo, classes = split_keys(pairs)
        kept = ragged.sample_evenly(classes, BANK_SIZE)
        return Bank(vectors[photo[kept]].astype(np.float16), classes[kept], hashes[first[kept]])

    def merged(self, other: Bank) -> Bank:
        """Rows keep their places, and a photo is not held twice for one class."""
        new = ~HashTable.count(self.hashes, self.classes).holds(other.hashes, other.classes)
        columns = zip(self.columns(), other.columns(), strict=True)
        return Bank(*(np.concatenate([own, more[new]]) for own, more in columns))

    def columns(self) -> tuple[np.ndarray, ...]:
        return self.vectors, self.classes, self.hashes

    @cached_property
    def _known(self) -> np.ndarray:
        return self.vectors.astype(np.float32)

    def nearest(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return nearest(vectors, self._known, NEIGHBOURS)

    def look_up(self, vectors: np.ndarray) -> TopK:
        """The neighbours' classes, which may repeat, with cosines as scores."""
        rows, cosines = self.nearest(vectors)
        return TopK(np.append(self.classes, np.int32(-1))[rows], np.maximum(cosines, 0))

    def look_up_without(self, vectors: np.ndarray, classes: np.ndarray) -> TopK:
        """As if the bank lacked each row's class. For a few hundred rows."""
        cosines = vectors.astype(np.float32) @ self._known.T
        cosines[classes[:, None] == self.classes] = -np.inf
        top = largest(cosines, NEIGHBOURS)
        rows = np.where(np.isfinite(top.scores), top.classes, -1)
        return TopK(np.append(self.classes, np.int32(-1))[rows], np.maximum(top.scores, 0))


def votes(neighbours: TopK) -> TopK:
    """Class probabilities, with nearer neighbours counting for more."""
    weights = softmax(neighbours.scores / VOTE_TEMPERATURE)
    rows = np.arange(len(neighbours))[:, None]
    return TopK.from_entries(rows, neighbours.classes, weights, len(neighbours))
