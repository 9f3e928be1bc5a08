"""The classes that each exact photo has been seen with."""

from dataclasses import dataclass

import numpy as np

from taxostack_core import ragged
from taxostack_core.topk import TOP, TopK, pair_keys, split_keys


@dataclass(frozen=True)
class HashTable:
    """One row for each (hash, class), sorted by hash and then by falling count."""

    hashes: np.ndarray
    classes: np.ndarray
    counts: np.ndarray

    @staticmethod
    def count(
        hashes: np.ndarray, classes: np.ndarray, weights: np.ndarray | None = None
    ) -> "HashTable":
        distinct, number = np.unique(hashes, return_inverse=True)
        pairs, pair = np.unique(pair_keys(number, classes), return_inverse=True)
        counts = np.bincount(pair, weights, len(pairs)).astype(np.int32)
        number, classes = split_keys(pairs)
        order = ragged.descending(counts, number)
        return HashTable(distinct[number], classes[order], counts[order])

    def merged(self, other: "HashTable") -> "HashTable":
        columns = zip(vars(self).values(), vars(other).values(), strict=True)
        return HashTable.count(*map(np.concatenate, columns))

    def look_up(self, hashes: np.ndarray) -> TopK:
        """The commonest classes of each hash, with their counts as scores."""
        result = TopK.empty(len(hashes))
        # Searching in sorted order keeps a large table in the cache.
        rows = np.argsort(hashes)
        places = np.searchsorted(self.hashes, hashes[rows])
        for rank in range(TOP):
            inside = places < len(self.hashes)
            rows, places = rows[inside], places[inside]
            hit = self.hashes[places] == hashes[rows]
            rows, places = rows[hit], places[hit]
            result.classes[rows, rank] = self.classes[places]
            result.scores[rows, rank] = self.counts[places]
            places = places + 1
        return result
