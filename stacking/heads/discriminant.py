"""Closed-form heads on frozen features: linear discriminants with a shrunk covariance."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from stacking.heads.protocol import Head, HeadData, HeadFit
from taxostack_core.numeric import ragged
from taxostack_core.numeric.row_sources import ByRow
from taxostack_core.numeric.vectors import Affine
from taxostack_core.store.files import Arrays

ABSENT = -1e9


@dataclass(frozen=True)
class ClassMeans:
    """Each class's mean, as a sum and a count that further photos can join."""

    sums: np.ndarray
    counts: np.ndarray

    @staticmethod
    def of(
        features: np.ndarray, labels: np.ndarray, class_count: int, sign: np.ndarray | int = 1
    ) -> ClassMeans:
        """A row with the sign -1 takes back one that was counted before."""
        from scipy.sparse import csr_array

        entries = np.full(len(labels), sign, np.float32), (labels, np.arange(len(labels)))
        members = csr_array(entries, shape=(class_count, len(labels)))
        return ClassMeans(members @ features, members.sum(axis=1).astype(np.int64))

    def plus(self, other: ClassMeans, sign: int = 1) -> ClassMeans:
        """`other` may know further classes."""
        more = len(other.counts) - len(self.counts)
        return ClassMeans(
            np.pad(self.sums, ((0, more), (0, 0))) + sign * other.sums,
            np.pad(self.counts, (0, more)) + sign * other.counts,
        )

    @property
    def means(self) -> np.ndarray:
        return (self.sums / np.maximum(self.counts, 1)[:, None]).astype(np.float32)

    def head(self, factor: np.ndarray) -> Affine:
        """Logits up to a temperature, given the Cholesky factor of the shared covariance."""
        from scipy.linalg import cho_solve

        weight = cho_solve((factor, True), self.means.T, check_finite=False)
        bias = np.where(self.counts > 0, -0.5 * (self.means.T * weight).sum(axis=0), ABSENT)
        return Affine(weight.astype(np.float32), bias.astype(np.float32))


@dataclass(frozen=True)
class Moments:
    """Enough to fit a head. A fold's head comes from the total minus that fold."""

    gram: np.ndarray
    classes: ClassMeans

    @staticmethod
    def of(features: ByRow, rows: np.ndarray, labels: np.ndarray, class_count: int) -> Moments:
        width = features[rows[:0]].shape[1]
        gram = np.zeros((width, width))
        classes = ClassMeans(np.zeros((class_count, width)), np.zeros(class_count, np.int64))
        for part in ragged.chunks(len(rows), 16_384):
            block = features[rows[part]].astype(np.float32)
            gram += block.T @ block
            classes = classes.plus(ClassMeans.of(block, labels[part], class_count))
        return Moments(gram, classes)

    def without(self, other: Moments) -> Moments:
        return Moments(self.gram - other.gram, self.classes.plus(other.classes, -1))

    def factor(self, shrinkage: float | None = None) -> np.ndarray:
        """By default, the fewer photos there are for each feature, the more is shrunk."""
        count, width = max(self.classes.counts.sum(), 1), len(self.gram)
        if shrinkage is None:
            shrinkage = float(np.clip(0.25 * width / count, 0.04, 0.2))
        within = (self.gram - self.classes.sums.astype(np.float32).T @ self.classes.means) / count
        # The floor serves classes of one photo, which have no spread of their own.
        typical = max(np.trace(within), 0.02 * np.trace(self.gram) / count, 1e-6) / width
        within *= 1 - shrinkage
        within[np.diag_indices(width)] += shrinkage * typical
        return np.linalg.cholesky(within.astype(np.float32))


@dataclass(frozen=True)
class Discriminant(Head):
    """Equal class priors. A fold's fit is the total minus that fold, so all cost about one."""

    shrinkage: float | None = None

    def fit(self, data: HeadData, left_out: Sequence[np.ndarray]) -> Iterator[HeadFit]:
        total = Moments.of(data.features, data.rows, data.labels, data.class_count)
        for examples in left_out:
            rows, labels = data.rows[examples], data.labels[examples]
            known = total.without(Moments.of(data.features, rows, labels, data.class_count))
            yield _solved(known.classes, known.factor(self.shrinkage))

    def logits(self, weights: Arrays, features: np.ndarray) -> np.ndarray:
        return Affine(**weights)(features)

    def tempered(self, weights: Arrays, temperature: float) -> Arrays:
        return {name: values / np.float32(temperature) for name, values in weights.items()}

    def extend(self, statistics: Arrays, data: HeadData, sign: np.ndarray) -> HeadFit:
        """The shared covariance stays: a few photos would barely move it."""
        more = ClassMeans.of(data.features[data.rows], data.labels, data.class_count, sign)
        classes = ClassMeans(statistics["sums"], statistics["counts"]).plus(more)
        return _solved(classes, statistics["factor"])

    def as_affine(self, weights: Arrays) -> Affine:
        return Affine(**weights)


def _solved(classes: ClassMeans, factor: np.ndarray) -> HeadFit:
    return HeadFit(vars(classes.head(factor)), vars(classes) | {"factor": factor})
