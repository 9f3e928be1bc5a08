"""The time that a command has left."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass


class OutOfTime(Exception):
    """Work that a fit can do without could not be done by its deadline."""


@dataclass(frozen=True)
class Deadline:
    """On the wall clock, so that it means the same in other processes."""

    at: float = math.inf

    @staticmethod
    def after(seconds: float | None, start: float | None = None) -> Deadline:
        return Deadline() if seconds is None else Deadline((start or time.time()) + seconds)

    @property
    def left(self) -> float:
        return self.at - time.time()

    @property
    def is_set(self) -> bool:
        return math.isfinite(self.at)

    def less(self, seconds: float) -> Deadline:
        return Deadline(self.at - seconds)

    def share(self, fraction: float) -> Deadline:
        return Deadline.after(self.left * fraction)


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(max(seconds, 0)), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m"
    return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"
