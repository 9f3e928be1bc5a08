"""How long this machine takes over work that takes two Zen 3 cores a second.

Work that cannot be timed before it is planned is estimated in those seconds.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from taxostack_core.runtime.clock import Deadline, seconds_of

LOOP_SECONDS, PRODUCT_SECONDS = 0.0047, 0.0115


def quickest(work: Callable[[], object], seconds: float = 0.1) -> float:
    """Of the tries that fit in `seconds`, since other work can only slow one down."""
    deadline, times = Deadline.after(seconds), [seconds_of(work)]
    while deadline.left > 0 or len(times) < 3:
        times.append(seconds_of(work))
    return min(times)


@cache
def core_pace() -> float:
    """For work on one core, such as Python's or a linear SVM's."""
    return quickest(lambda: sum(n % 7 for n in range(10**5))) / LOOP_SECONDS


@cache
def matrix_pace() -> float:
    """For matrix products, on every core."""
    square = np.ones((1000, 1000), np.float32)
    return quickest(lambda: square @ square) / PRODUCT_SECONDS
