"""Kernel ridge regression on rows that are part sparse and part dense.

Rows are compared with a fixed number of landmarks (Nyström's method), so time is linear.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from taxostack_core.numeric import ragged
from taxostack_core.numeric.ngrams import Sparse
from taxostack_core.runtime.threads import threads

LANDMARKS = 3_000
MOST_EXAMPLES = 40_000  # 480 MB of features.
JITTER = 1e-3


class Rows(NamedTuple):
    """The two parts of each row. The first may be None."""

    sparse: Sparse
    dense: np.ndarray


@dataclass(frozen=True)
class Landmarks:
    """Both parts are features x landmarks."""

    sparse: Sparse
    dense: np.ndarray

    @staticmethod
    def of(rows: Rows) -> "Landmarks":
        return Landmarks(
            None if rows.sparse is None else rows.sparse.T.tocsr(), rows.dense.T.copy()
        )

    def kernel(self, rows: Rows) -> np.ndarray:
        """The square lets one part confirm another."""
        products = rows.dense @ self.dense

        def finish(part: slice) -> None:
            if self.sparse is not None:
                products[part] += (rows.sparse[part] @ self.sparse).toarray()
            products[part] *= (1 + products[part]) / 2

        list(threads().map(finish, ragged.slices(len(products), 64)))
        return products


class KernelRidge:
    """Maps rows to features whose inner products are the kernel, and regresses on those."""

    def __init__(self, rows: Rows) -> None:
        from scipy.linalg import cholesky, lapack

        self.landmarks = Landmarks.of(rows)
        among = self.landmarks.kernel(rows).astype(np.float64)
        among[np.diag_indices_from(among)] += JITTER
        factor = cholesky(among, overwrite_a=True, check_finite=False)
        self.whitening = lapack.dtrtri(factor, overwrite_c=True)[0].astype(np.float32)

    def features(self, rows: Rows) -> np.ndarray:
        return self.landmarks.kernel(rows) @ self.whitening

    def on_landmarks(self, weights: np.ndarray) -> np.ndarray:
        """Weights on the features, as weights on the kernel."""
        return self.whitening @ weights


def ridge_weights(
    features: np.ndarray, targets: Sparse, left_out: Iterable[np.ndarray], ridge: float
) -> Iterator[np.ndarray]:
    """One fit for each mask of rows to leave out, from the total minus those rows."""
    from scipy.linalg import cho_factor, cho_solve

    gram, sums = features.T @ features, targets.T @ features
    gram[np.diag_indices_from(gram)] += ridge
    for rows in map(np.flatnonzero, left_out):
        out = features[rows]
        factor = cho_factor((gram - out.T @ out).T, overwrite_a=True, check_finite=False)
        yield cho_solve(factor, (sums - targets[rows].T @ out).T, check_finite=False)
