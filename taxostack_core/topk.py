"""Sparse class scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from taxostack_core import ragged

TOP = 5
# This floor keeps probabilities out of the subnormal range, where arithmetic is very slow.
LEAST_LOGIT = -60


@dataclass(frozen=True)
class TopK:
    """The best classes of each row, best first. Unused places hold class -1 and score 0."""

    classes: np.ndarray
    scores: np.ndarray

    def __len__(self) -> int:
        return len(self.classes)

    def __getitem__(self, rows: np.ndarray | slice) -> "TopK":
        if isinstance(rows, np.ndarray) and rows.dtype != bool:
            # Several times as fast as indexing, on rows this short.
            return TopK(self.classes.take(rows, axis=0), self.scores.take(rows, axis=0))
        return TopK(self.classes[rows], self.scores[rows])

    def __setitem__(self, rows: np.ndarray | slice, other: "TopK") -> None:
        self.classes[rows], self.scores[rows] = other.classes, other.scores

    @property
    def best(self) -> np.ndarray:
        return self.classes[:, 0]

    def score_of(self, classes: np.ndarray) -> np.ndarray:
        """Each row's score for one class; 0 where that class is not listed."""
        return np.where(self.classes == classes[:, None], self.scores, 0).max(axis=1)

    @staticmethod
    def empty(rows: int, width: int = TOP) -> "TopK":
        return TopK(np.full((rows, width), -1, np.int32), np.zeros((rows, width), np.float32))

    @staticmethod
    def concatenate(parts: Sequence["TopK"]) -> "TopK":
        return TopK(np.vstack([p.classes for p in parts]), np.vstack([p.scores for p in parts]))

    @staticmethod
    def from_dense(scores: np.ndarray, width: int = TOP) -> "TopK":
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
    ) -> "TopK":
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

    def pooled(self, offsets: np.ndarray) -> "TopK":
        """The mean over each item's photos."""
        owner = ragged.owners(offsets)[:, None]
        return TopK.from_entries(
            owner, self.classes, self.scores / np.diff(offsets)[owner], len(offsets) - 1
        )


def mix(parts: Sequence[TopK], weights: Sequence[float] | None = None) -> TopK:
    """The weighted mean, row by row."""
    if len(parts) == 1:
        return parts[0]
    shares = np.ones(len(parts)) if weights is None else np.array(weights)
    shares = shares / shares.sum()
    classes = np.hstack([part.classes for part in parts])
    scores = np.hstack([part.scores * share for part, share in zip(parts, shares, strict=True)])
    return TopK.from_entries(np.arange(len(classes))[:, None], classes, scores, len(classes))


def pair_keys(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """One sortable integer for each pair of codes."""
    return (first.astype(np.int64) << 32) + second


def split_keys(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return keys >> 32, (keys & 0xFFFFFFFF).astype(np.int32)


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(np.maximum(logits - logits.max(axis=1, keepdims=True), LEAST_LOGIT))
    return powers / powers.sum(axis=1, keepdims=True)


def logit(probability: np.ndarray) -> np.ndarray:
    clipped = np.clip(probability, 1e-5, 1 - 1e-5)
    return np.log(clipped / (1 - clipped))


def sigmoid(margin: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.clip(margin, -30, 30)))


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """The divisor under which the labels are likeliest.

    A little of each label is spread over the other classes, as if a few were wrong, so that a
    spotless sample does not call for certainty.
    """
    from scipy.optimize import minimize_scalar

    doubt = 1 / (len(labels) + 2)

    def loss(log_temperature: float) -> float:
        chance = softmax(logits / np.float32(np.exp(log_temperature)))[
            np.arange(len(labels)), labels
        ]
        return float(-np.mean((1 - doubt) * np.log(chance + 1e-3) + doubt * np.log(1.001 - chance)))

    # The loss is flat at both ends, so a coarse search comes first.
    start = min(np.arange(-2.0, 9.0), key=loss)
    found = minimize_scalar(loss, bounds=(start - 1, start + 1), options={"xatol": 0.02})
    return float(np.exp(found.x))
