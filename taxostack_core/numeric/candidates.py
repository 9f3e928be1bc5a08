"""The classes that each item might have. Features and scores align with these rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from taxostack_core.numeric import ragged
from taxostack_core.numeric.pairs import pair_keys, split_keys
from taxostack_core.numeric.topk import TOP, TopK


@dataclass(frozen=True)
class Candidates:
    """Item i has the rows offsets[i]:offsets[i+1], in order of class code."""

    offsets: np.ndarray
    classes: np.ndarray

    @staticmethod
    def union(photo_offsets: np.ndarray, proposals: Sequence[np.ndarray]) -> Candidates:
        """`proposals` are arrays of classes with a row a photo. Labels play no part."""
        keys = []
        for proposed in proposals:
            place = np.flatnonzero(proposed >= 0)
            owner = ragged.owners(photo_offsets * proposed.shape[1])
            keys.append(pair_keys(owner.take(place), proposed.take(place)))
        pairs = np.sort(np.concatenate(keys))
        items, classes = split_keys(pairs.take(ragged.run_starts(pairs)))
        sizes = np.bincount(items, minlength=len(photo_offsets) - 1)
        return Candidates(ragged.offsets_of(sizes), classes)

    @staticmethod
    def concatenate(parts: Sequence[Candidates]) -> Candidates:
        sizes = np.concatenate([np.diff(part.offsets) for part in parts])
        return Candidates(ragged.offsets_of(sizes), np.concatenate([p.classes for p in parts]))

    def of_items(self, items: slice) -> tuple[Candidates, slice]:
        """With their rows."""
        offsets = self.offsets[items.start : items.stop + 1]
        rows = slice(offsets[0], offsets[-1])
        return Candidates(offsets - offsets[0], self.classes[rows]), rows

    def __len__(self) -> int:
        return len(self.classes)

    @cached_property
    def owner(self) -> np.ndarray:
        return ragged.owners(self.offsets)

    @cached_property
    def _keys(self) -> np.ndarray:
        return pair_keys(self.owner, self.classes)

    def rows_of(self, items: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """The row past the last where the class is not a candidate."""
        keys, rows = pair_keys(items, classes), self.offsets.take(items)
        # A binary search from each item's first row takes a third of searchsorted's time.
        for power in reversed(range(int(np.diff(self.offsets).max() - 1).bit_length())):
            is_before = self._keys.take(rows + (2**power - 1), mode="clip") < keys
            rows += np.where(is_before, 2**power, 0)
        return np.where(self._keys.take(rows, mode="clip") == keys, rows, len(self))

    def target(self, labels: np.ndarray) -> np.ndarray:
        return self.classes == labels[self.owner]

    def ranked(self, scores: np.ndarray, width: int = TOP) -> TopK:
        return TopK.from_entries(self.owner, self.classes, scores, len(self.offsets) - 1, width)
