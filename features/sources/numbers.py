"""How well a price, or another number, suits each class."""

from dataclasses import dataclass

import numpy as np

from features.columns import FeatureColumns, increasing
from features.observed import Observed
from features.sources.protocol import EvidenceSource, Query
from taxostack_core.numeric.candidates import Candidates

# Heavy tails, since a price of 0 or 1 often means "ask".
DEGREES_OF_FREEDOM = 4
# Imagined items that pull a class towards the whole catalogue, by judgement.
PRIOR_FOR_MEAN, PRIOR_FOR_SPREAD = 1, 3
LEAST_VARIANCE = 1e-3


def on_log_scale(numbers: np.ndarray) -> np.ndarray:
    """Like a logarithm for large numbers, and defined for zero and below."""
    return np.arcsinh(numbers.astype(np.float64))


@dataclass(frozen=True)
class NumberEvidence(EvidenceSource):
    """`moments` is 3 x classes x columns: the count, the sum and the sum of squares."""

    moments: np.ndarray

    @classmethod
    def fit(cls, items: Observed, labels: np.ndarray) -> NumberEvidence:
        return cls.of(items.details.numbers, labels)

    @classmethod
    def of(cls, numbers: np.ndarray, labels: np.ndarray) -> NumberEvidence:
        moments = np.zeros((3, labels.max(initial=0) + 1, numbers.shape[1]))
        for column, values in enumerate(on_log_scale(numbers).T):
            known = ~np.isnan(values)
            for power, totals in enumerate(moments[:, :, column]):
                totals += np.bincount(labels[known], values[known] ** power, len(totals))
        return cls(moments)

    def padded(self, class_count: int) -> np.ndarray:
        more = max(class_count - self.moments.shape[1], 0)
        return np.pad(self.moments, ((0, 0), (0, more), (0, 0)))

    def merged(self, other: NumberEvidence) -> NumberEvidence:
        class_count = max(self.moments.shape[1], other.moments.shape[1])
        return NumberEvidence(self.padded(class_count) + other.padded(class_count))

    def log_ratios(self, numbers: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """How much likelier the numbers are in these classes than overall; 0 where one is missing.

        `numbers` has a last axis of columns, which the result keeps. The others broadcast.
        """
        count, total, squares = self.padded(classes.max() + 1)
        everything = np.maximum(count.sum(axis=0), 1)
        centre = total.sum(axis=0) / everything
        overall = squares.sum(axis=0) / everything - centre**2
        mean = (total + PRIOR_FOR_MEAN * centre) / (count + PRIOR_FOR_MEAN)
        scatter = squares - 2 * mean * total + count * mean**2
        usual = scatter.sum(axis=0) / everything
        variance = (scatter + PRIOR_FOR_SPREAD * usual) / (count + PRIOR_FOR_SPREAD)
        variance = np.where(count > 0, variance * (1 + 1 / (count + 1)), overall)
        values = on_log_scale(numbers)
        own = _log_density(values - mean[classes], variance[classes])
        return np.nan_to_num(own - _log_density(values - centre, overall))

    def columns(self, candidates: Candidates, query: Query) -> FeatureColumns:
        if not (numbers := query.observed.details.numbers).shape[1]:
            return {}
        ratios = self.log_ratios(numbers[candidates.owner], candidates.classes)
        return {f"number{place + 1}_suits": increasing(r) for place, r in enumerate(ratios.T)}


def _log_density(distance: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Student's t, up to a constant."""
    variance, freedom = np.maximum(variance, LEAST_VARIANCE), DEGREES_OF_FREEDOM
    return -(freedom + 1) / 2 * np.log1p(distance**2 / variance / freedom) - np.log(variance) / 2
