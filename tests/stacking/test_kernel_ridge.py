import numpy as np
import pytest
from scipy.sparse import csr_array

from stacking.kernel_ridge import Landmarks, Rows, ridge_weights
from taxostack_core.numeric.vectors import unit_length


@pytest.mark.parametrize("step", [1, 2], ids=["exact", "landmarks"])
def test_a_folds_fit_is_that_of_the_other_rows_alone(step):
    random = np.random.default_rng(0)
    rows = unit_length(random.standard_normal((60, 40), np.float32))
    targets, marks = (
        np.eye(3, dtype=np.float32)[random.integers(3, size=60)],
        np.arange(0, 60, step),
    )
    kernel, held = (
        Landmarks.of(Rows(None, rows[marks])).kernel(Rows(None, rows)),
        np.arange(60) < 15,
    )
    (weights,) = ridge_weights(kernel, marks, csr_array(targets), [held], 0.1)
    kept = ~held[marks]
    known, among = kernel[~held][:, kept], kernel[marks[kept]][:, kept]
    expected = np.linalg.solve(known.T @ known + 0.1 * among, known.T @ targets[~held])
    assert not weights[~kept].any()
    np.testing.assert_allclose(weights[kept], expected, atol=0.02)
