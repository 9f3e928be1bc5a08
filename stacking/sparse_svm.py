"""One-against-the-rest linear SVMs on sparse rows, in time and memory that suit many classes.

As in extreme classification, each class meets only the rows that it could be confused with, and a
sample of the others, and keeps only its largest weights.
"""

import warnings
from dataclasses import dataclass

import numpy as np

from taxostack_core.numeric import ragged
from taxostack_core.numeric.ngrams import Sparse, unit_rows
from taxostack_core.numeric.vectors import largest

COST = 2.0  # Usual for TF-IDF rows of unit length.
# With these, held-out accuracy on Myntra equals that of training on every row.
RIVALS, RANDOM_ROWS, CENTROID_WEIGHTS = 10, 300, 300
MOST_WEIGHTS = 4_000_000  # 32 MB.
# Rows that are learnt together after the fit, and how far they may stay from their margins.
UPDATE_ROWS, UPDATE_RIDGE = 512, 0.2


@dataclass(frozen=True)
class SparseLinear:
    """`weights` is features x classes."""

    weights: Sparse
    bias: np.ndarray

    def __call__(self, rows: Sparse) -> np.ndarray:
        return (rows @ self.weights).toarray() + self.bias

    def extended(self, rows: Sparse, labels: np.ndarray, class_count: int) -> SparseLinear:
        """The smallest change that puts these rows near their margins. There may be new classes."""
        from scipy.sparse import csr_array

        weights = self.weights.copy()
        weights.resize((weights.shape[0], class_count))
        bias = np.pad(self.bias, (0, class_count - len(self.bias)), constant_values=-1)
        for part in ragged.slices(len(labels), UPDATE_ROWS):
            some, scores = rows[part], SparseLinear(weights, bias)(rows[part])
            is_own = labels[part, None] == np.arange(class_count)
            is_rival = scores == np.where(is_own, -np.inf, scores).max(axis=1, keepdims=True)
            wanted = np.where(is_own, np.maximum(1 - scores, 0), 0)
            wanted += np.where(is_rival, np.minimum(-1 - scores, 0), 0)
            kernel = (some @ some.T).toarray() + UPDATE_RIDGE * np.eye(len(scores))
            change = np.linalg.solve(kernel, wanted).astype(np.float32)
            weights = csr_array(
                weights + some.T @ csr_array(np.where(abs(change) > 0.01, change, 0))
            )
        return SparseLinear(weights, bias)


def fit_svms(rows: Sparse, labels: np.ndarray, class_count: int) -> SparseLinear:
    """Every class must have a row."""
    from scipy.sparse import csr_array
    from sklearn import config_context
    from sklearn.svm import LinearSVC

    is_used = np.bincount(rows.indices, minlength=rows.shape[1]) > 0
    used, place = np.flatnonzero(is_used), (np.cumsum(is_used) - 1).astype(np.int32)
    entries = rows.data.astype(np.float64), place[rows.indices], rows.indptr.astype(np.int32)
    compact = csr_array(entries, shape=(len(labels), len(used)))
    random, rivals = np.random.default_rng(0), _rivals(compact, labels, class_count)
    kept, bias = [], np.empty(class_count, np.float32)
    # One after another, since liblinear's threads would share one random state.
    with (
        config_context(assume_finite=True, skip_parameter_validation=True),
        warnings.catch_warnings(action="ignore"),
    ):
        for code, near in enumerate(rivals):
            # One row of another class is certain to be among the rest.
            rest = np.append(
                random.integers(len(labels), size=RANDOM_ROWS), np.argmax(labels != code)
            )
            chosen = np.union1d(near, rest)
            svm = LinearSVC(C=COST, dual=True, tol=0.1, random_state=0)
            svm.fit(compact[chosen], labels[chosen] == code)
            columns = np.flatnonzero(svm.coef_[0])
            kept.append(_largest(used[columns], svm.coef_[0, columns], MOST_WEIGHTS // class_count))
            bias[code] = svm.intercept_[0]
    return SparseLinear(_stacked(kept, rows.shape[1]).T.tocsr(), bias)


def _rivals(rows: Sparse, labels: np.ndarray, class_count: int) -> list[np.ndarray]:
    """For each class, its own rows and those that have its centroid among their nearest."""
    from scipy.sparse import csr_array

    entries = np.ones(len(labels)), (labels, np.arange(len(labels)))
    sums = csr_array(entries, shape=(class_count, len(labels))) @ rows
    spans = map(slice, sums.indptr[:-1], sums.indptr[1:], strict=True)
    tops = [_largest(sums.indices[span], sums.data[span], CENTROID_WEIGHTS) for span in spans]
    centroids = unit_rows(_stacked(tops, rows.shape[1])).T.tocsr()
    near = [
        largest((rows[part] @ centroids).toarray(), min(RIVALS, class_count)).classes
        for part in ragged.slices(len(labels), 1024)
    ]
    classes = np.column_stack([labels, np.vstack(near)])
    order = np.argsort(classes.ravel(), kind="stable") // classes.shape[1]
    return np.split(order, np.cumsum(np.bincount(classes.ravel(), minlength=class_count))[:-1])


def _largest(columns: np.ndarray, values: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    kept = np.argpartition(-abs(values), count)[:count] if len(values) > count else slice(None)
    return columns[kept].astype(np.int32), values[kept].astype(np.float32)


def _stacked(rows: list[tuple[np.ndarray, np.ndarray]], width: int) -> Sparse:
    from scipy.sparse import csr_array

    columns, values = map(np.concatenate, zip(*rows, strict=True))
    offsets = ragged.offsets_of([len(row[0]) for row in rows]).astype(np.int32)
    return csr_array((values, columns, offsets), shape=(len(rows), width))
