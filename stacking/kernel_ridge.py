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
JITTER = 1e-3  # Repeated landmarks would make the system singular.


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
    def of(rows: Rows) -> Landmarks:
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


def ridge_weights(
    kernel: np.ndarray,
    marks: np.ndarray,
    targets: Sparse,
    left_out: Iterable[np.ndarray],
    ridge: float,
) -> Iterator[np.ndarray]:
    """`kernel` is rows x landmarks, which are the rows `marks`, in order.

    There is a fit for each mask of rows to leave out. They stop being landmarks too, or their
    scores would be noisier than any new row's.
    """
    from scipy.linalg import cho_factor, cho_solve

    def gram(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """In float64, since it squares the kernel's condition number."""
        total = np.zeros((len(columns),) * 2)
        for part in ragged.slices(len(rows), 4096):
            block = kernel[rows[part]].take(columns, axis=1).astype(np.float64)
            total += block.T @ block
        return total

    is_exact, everything, among = len(kernel) == len(marks), np.arange(len(marks)), kernel[marks]
    whole = among if is_exact else gram(np.arange(len(kernel)), everything) + ridge * among
    for rows in left_out:
        kept, known = np.flatnonzero(~rows[marks]), np.flatnonzero(~rows)
        system = whole[kept].take(kept, axis=1)
        if is_exact:
            sums = targets[known].toarray()
        else:
            system -= gram(np.flatnonzero(rows), kept)
            sums = (targets.multiply(~rows[:, None]).T.tocsr() @ kernel).T[kept]
        system[np.diag_indices_from(system)] += ridge if is_exact else JITTER
        weights = np.zeros((len(among), targets.shape[1]), np.float32)
        if len(kept):
            factor = cho_factor(system.T, overwrite_a=True, check_finite=False)
            weights[kept] = cho_solve(factor, sums, check_finite=False)
        yield weights
