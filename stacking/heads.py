"""Closed-form heads on frozen features: linear discriminants with a shrunk covariance."""

from dataclasses import dataclass

import numpy as np

from taxostack_core import ragged
from taxostack_core.row_sources import ByRow
from taxostack_core.topk import LEAST_LOGIT, TOP, TopK
from taxostack_core.vectors import Affine, largest, principal_axes, standardiser

ABSENT = -1e9


def fit_projection(sample: np.ndarray, width: int) -> Affine:
    """Standardise and keep the main axes, with a total variance of 1. It reads no labels."""
    mean, spread = standardiser(sample)
    standard = (sample - mean) / spread
    axes = principal_axes(standard, width)
    weight = axes / spread[:, None] / np.sqrt(np.square(standard @ axes).sum(axis=1).mean() + 1e-12)
    return Affine(weight.astype(np.float32), (-mean @ weight).astype(np.float32))


@dataclass(frozen=True)
class ClassMeans:
    sums: np.ndarray
    counts: np.ndarray

    @staticmethod
    def of(
        features: np.ndarray, labels: np.ndarray, class_count: int, sign: np.ndarray | int = 1
    ) -> "ClassMeans":
        """A row with the sign -1 takes back one that was counted before."""
        from scipy.sparse import csr_array

        entries = np.full(len(labels), sign, np.float32), (labels, np.arange(len(labels)))
        members = csr_array(entries, shape=(class_count, len(labels)))
        return ClassMeans(members @ features, members.sum(axis=1).astype(np.int64))

    def plus(self, other: "ClassMeans", sign: int = 1) -> "ClassMeans":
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
    def of(features: ByRow, rows: np.ndarray, labels: np.ndarray, class_count: int) -> "Moments":
        width = features[rows[:0]].shape[1]
        gram = np.zeros((width, width))
        classes = ClassMeans(np.zeros((class_count, width)), np.zeros(class_count, np.int64))
        for part in ragged.chunks(len(rows), 16_384):
            block = features[rows[part]].astype(np.float32)
            gram += block.T @ block
            classes = classes.plus(ClassMeans.of(block, labels[part], class_count))
        return Moments(gram, classes)

    def without(self, other: "Moments") -> "Moments":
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


def tempered(head: Affine, temperature: float) -> Affine:
    return Affine(head.weight / np.float32(temperature), head.bias / np.float32(temperature))


def head_scores(head: Affine, features: np.ndarray) -> TopK:
    """Equals the top of the softmax, at a fraction of the cost when classes are many."""
    logits = head(features)
    top = largest(logits, TOP)
    best = top.scores[:, :1].copy()
    logits -= best
    total = np.exp(np.maximum(logits, LEAST_LOGIT, out=logits), out=logits).sum(
        axis=1, keepdims=True
    )
    return TopK(
        top.classes, np.exp(np.clip(top.scores - best, LEAST_LOGIT, 0)) * (top.classes >= 0) / total
    )
