"""The classes that each exact photo has been seen with."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from taxostack_core.numeric import ragged
from taxostack_core.numeric.pairs import pair_keys
from taxostack_core.numeric.topk import TOP, TopK


@dataclass(frozen=True)
class HashTable:
    """One row for each (hash, class), sorted by hash and then by falling count."""

    hashes: np.ndarray
    classes: np.ndarray
    counts: np.ndarray

    @staticmethod
    def count(
        hashes: np.ndarray, classes: np.ndarray, weights: np.ndarray | None = None
    ) -> HashTable:
        order = _ascending(hashes)
        hashes, classes = hashes.take(order), classes.take(order)
        counts = np.ones(len(order), np.int32) if weights is None else weights.take(order)
        offsets = np.append(ragged.run_starts(hashes), len(hashes))
        number = ragged.owners(offsets)
        # Both sorts below find their rows nearly in order, since few hashes have two classes.
        pairs = pair_keys(number, classes)
        order = np.argsort(pairs, kind="stable")
        starts = ragged.run_starts(pairs.take(order))
        counts = np.diff(ragged.offsets_of(counts.take(order)).take(np.append(starts, len(order))))
        rows = order.take(starts)
        order = ragged.descending(counts, number.take(rows))
        rows = rows.take(order)
        return HashTable(hashes.take(rows), classes.take(rows), counts.take(order).astype(np.int32))

    def merged(self, other: HashTable) -> HashTable:
        columns = zip(vars(self).values(), vars(other).values(), strict=True)
        return HashTable.count(*map(np.concatenate, columns))

    def holds(self, hashes: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """Whether each hash has been seen with that class."""
        near = np.isin(self.hashes, hashes)
        known = pd.MultiIndex.from_arrays([self.hashes[near], self.classes[near]])
        return np.asarray(pd.MultiIndex.from_arrays([hashes, classes]).isin(known))

    def uses(self, hashes: np.ndarray) -> np.ndarray:
        ends = (np.searchsorted(self.hashes, hashes, side) for side in ("right", "left"))
        return np.subtract(*(ragged.offsets_of(self.counts)[end] for end in ends))

    def look_up(self, hashes: np.ndarray) -> TopK:
        """The commonest classes of each hash, with their counts as scores."""
        result = TopK.empty(len(hashes))
        # Searching in sorted order keeps a large table in the cache.
        rows = _ascending(hashes)
        places = np.searchsorted(self.hashes, hashes.take(rows))
        for rank in range(TOP if len(self.hashes) else 0):
            is_equal = self.hashes.take(places, mode="clip") == hashes.take(rows)
            hits = np.flatnonzero(is_equal & (places < len(self.hashes)))
            rows, places = rows.take(hits), places.take(hits)
            result.classes[rows, rank] = self.classes.take(places)
            result.scores[rows, rank] = self.counts.take(places)
            places += 1
        return result


def _ascending(hashes: np.ndarray) -> np.ndarray:
    """argsort, but quicker: a plain sort carries the row numbers in the hashes' low bits."""
    low = 2 ** len(hashes).bit_length() - 1
    rough = np.sort(hashes & ~low | np.arange(len(hashes))) & low
    return rough.take(np.argsort(hashes.take(rough), kind="stable"))
