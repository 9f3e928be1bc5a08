"""How long this machine takes over work that takes two Zen 3 cores a second.

Work that cannot be timed before it is planned is estimated in those seconds.
"""

from functools import cache

import numpy as np

from taxostack_core.runtime.clock import seconds_of

LOOP_SECONDS, PRODUCT_SECONDS = 0.0047, 0.0115
TRIES = 4  # The quickest counts, since other work can only slow one down.


@cache
def core_pace() -> float:
    """For work on one core, such as Python's or a linear SVM's."""
    return (
        min(seconds_of(lambda: sum(n % 7 for n in range(10**5))) for _ in range(TRIES))
        / LOOP_SECONDS
    )


@cache
def matrix_pace() -> float:
    """For matrix products, on every core."""
    square = np.ones((1000, 1000), np.float32)
    return min(seconds_of(lambda: square @ square) for _ in range(TRIES)) / PRODUCT_SECONDS
