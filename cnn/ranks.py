"""One network across the processes that torchrun started.

Rank 0 runs the command. The others wait in `follow`, and join each training job that it shares.
Outside such a job rank 0 is alone, so whatever else it trains waits for nobody.
"""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import timedelta
from functools import cache
from typing import Any

import torch
from torch import Tensor

from taxostack_core.runtime.clock import OutOfTime

CLOCK_READINGS = 200  # So a limit is passed by about half a percent at most.


_are_together = ContextVar("are_together", default=False)


def launched() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def world_size() -> int:
    return launched() if _are_together.get() else 1


def rank() -> int:
    return int(os.environ.get("RANK", 0)) if _are_together.get() else 0


def local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK", 0))


@cache
def join(on_cpu: bool) -> None:
    if launched() > 1:
        from accelerate import PartialState

        # The others wait as long as rank 0 reads photos and runs trunks.
        PartialState(cpu=on_cpu, timeout=timedelta(days=7))


@contextmanager
def together() -> Iterator[None]:
    """For code that every rank runs."""
    before = _are_together.set(True)
    try:
        yield
    finally:
        _are_together.reset(before)


def from_leader[Value](value: Value) -> Value:
    if world_size() == 1:
        return value
    from accelerate.utils import broadcast_object_list

    shared: Value = broadcast_object_list([value])[0]
    return shared


def from_all[Value](value: Value) -> list[Value]:
    if world_size() == 1:
        return [value]
    from accelerate.utils import gather_object

    return list(gather_object([value]))


def add_up(tensors: list[Tensor]) -> None:
    """In place. One sum after accumulation lets each rank split its batch as its memory needs.

    DistributedDataParallel cannot go on once a rank has run out of memory in a backward pass.
    """
    if world_size() > 1:
        from accelerate.utils import reduce

        total = reduce(torch.cat([tensor.reshape(-1) for tensor in tensors]), "sum")
        for tensor, part in zip(tensors, total.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(part.view(tensor.shape))


def copy_leaders(tensors: Iterable[Tensor]) -> None:
    if world_size() > 1:
        from accelerate.utils import broadcast

        broadcast(list(tensors))


class SharedClock:
    """The share of some seconds that has passed, on which all ranks agree.

    A broadcast makes each rank wait for its GPU, so most calls repeat the last reading.
    """

    def __init__(self, seconds: float) -> None:
        self.seconds, self.started = seconds, time.time()
        self.share, self.calls, self.next_reading = 0.0, 0, 0.0

    def __call__(self) -> float:
        self.calls += 1
        if self.calls >= self.next_reading or world_size() == 1:
            own = (time.time() - self.started) / self.seconds if self.seconds > 0 else 1
            self.share = from_leader(own)
            self.next_reading = self.calls + self.calls / max(CLOCK_READINGS * self.share, 1)
        return self.share


@together()
def lead[Value](work: Callable[[Any], Value], job: object) -> Value:
    from_leader((work, job))
    return work(job)


@together()
def follow() -> None:
    while shared := from_leader(None):
        work, job = shared
        with suppress(OutOfTime):  # Rank 0 meets it too, and goes on.
            work(job)


@together()
def dismiss() -> None:
    from_leader(None)
