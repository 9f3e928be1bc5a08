"""Sparse class scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from taxostack_core.numeric import ragged
from taxostack_core.numeric.pairs import pair_keys, split_keys

TOP = 5  # As in the published stack.


@dataclass(frozen=True)
class TopK:
    """The best classes of each row, best first. Unused places hold class -1 and score 0."""

    classes: np.ndarray
    scores: np.ndarray

    def __len__(self) -> int:
        return len(self.classes)

    def __getitem__(self, rows: np.ndarray | slice) -> TopK:
        if isinstance(rows, np.ndarray) and rows.dtype != bool:
            # Several times as fast as indexing, on rows this short.
            return TopK(self.classes.take(rows, axis=0), self.scores.take(rows, axis=0))
        return TopK(self.classes[rows], self.scores[rows])

    def __setitem__(self, rows: np.ndarray | slice, other: TopK) -> None:
        self.classes[rows], self.scores[rows] = other.classes, other.scores

    @property
    def best(self) -> np.ndarray:
        return self.classes[:, 0]

    def score_of(self, classes: np.ndarray) -> np.ndarray:
        """Each row's score for one class; 0 where that class is not listed."""
        return np.where(self.classes == classes[:, None], self.scores, 0).max(axis=1)

    @staticmethod
    def empty(rows: int, width: int = TOP) -> TopK:
        return TopK(np.full((rows, width), -1, np.int32), np.zeros((rows, width), np.float32))

    def side_by_side(self) -> np.ndarray:
        return np.hstack([self.classes, self.scores])

    @staticmethod
    def of_side_by_side(rows: np.ndarray) -> TopK:
        return TopK(rows[:, :TOP].astype(np.int32), rows[:, TOP:].astype(np.float32))

    @staticmethod
    def certain(classes: np.ndarray) -> TopK:
        result = TopK.empty(len(classes))
        result.classes[:, 0], result.scores[:, 0] = classes, 1
        return result

    @staticmethod
    def concatenate(parts: Sequence[TopK]) -> TopK:
        return TopK(np.vstack([p.classes for p in parts]), np.vstack([p.scores for p in parts]))

    @staticmethod
    def from_dense(scores: np.ndarray, width: int = TOP) -> TopK:
        kept = min(width, scores.shape[1])
        result = TopK.empty(len(scores), width)
        columns = np.sort(np.argpartition(scores, -kept, axis=1)[:, -kept:], axis=1)
        values = np.take_along_axis(scores, columns, axis=1)
        order = np.argsort(-values, axis=1, kind="stable")
        result.classes[:, :kept] = np.take_along_axis(columns, order, axis=1)
        result.scores[:, :kept] = np.take_along_axis(values, order, axis=1)
        return result

    @staticmethod
    def from_entries(
        rows: np.ndarray, classes: np.ndarray, scores: np.ndarray, count: int, width: int = TOP
    ) -> TopK:
        """Sum the scores of each (row, class), and keep each row's best."""
        listed = classes >= 0
        pairs, inverse = np.unique(pair_keys(rows, classes)[listed], return_inverse=True)
        sums = np.bincount(inverse, scores[listed], len(pairs))
        rows, classes = split_keys(pairs)
        order = ragged.descending(sums, rows)
        place = ragged.positions(ragged.offsets_of(np.bincount(rows, minlength=count)))
        kept, place = order[place < width], place[place < width]
        result = TopK.empty(count, width)
        result.classes[rows[kept], place] = classes[kept]
        result.scores[rows[kept], place] = sums[kept]
        return result

    def recoded(self, codes: np.ndarray) -> TopK:
        """Classes that get one code add up. The last of `codes` is for class -1."""
        rows = np.arange(len(self))[:, None]
        return TopK.from_entries(rows, codes[self.classes], self.scores, len(self))

    def pooled(self, offsets: np.ndarray) -> TopK:
        """The mean over each item's photos."""
        owner = ragged.owners(offsets)[:, None]
        return TopK.from_entries(
            owner, self.classes, self.scores / np.diff(offsets)[owner], len(offsets) - 1
        )


def mix(parts: Sequence[TopK], weights: Sequence[float] | None = None, width: int = TOP) -> TopK:
    """The weighted mean, row by row, of the parts that have something to say."""
    if len(parts) == 1:
        return parts[0]
    speaks = np.array([part.best >= 0 for part in parts])[:, :, None]
    shares = np.where(speaks, np.reshape(weights or [1] * len(parts), (-1, 1, 1)), 0)
    shares = shares / np.maximum(shares.sum(axis=0), 1e-12)
    classes = np.hstack([part.classes for part in parts])
    scores = np.hstack([part.scores * share for part, share in zip(parts, shares, strict=True)])
    return TopK.from_entries(np.arange(len(classes))[:, None], classes, scores, len(classes), width)
