"""One network across the processes that torchrun started.

Rank 0 runs the command. The others wait in `follow`, and join each training job that it shares.
"""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

import torch
from torch import Tensor

from taxostack_core.runtime.clock import OutOfTime

Value = TypeVar("Value")


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def rank() -> int:
    return int(os.environ.get("RANK", 0))


@cache
def join(on_cpu: bool) -> None:
    if world_size() > 1:
        from accelerate import PartialState

        # The others wait as long as rank 0 reads photos and runs trunks.
        PartialState(cpu=on_cpu, timeout=timedelta(days=7))


def from_leader(value: Value) -> Value:
    if world_size() == 1:
        return value
    from accelerate.utils import broadcast_object_list

    shared: Value = broadcast_object_list([value])[0]
    return shared


def from_all(value: Value) -> list[Value]:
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


def lead(work: Callable[[Any], Value], job: object) -> Value:
    from_leader((work, job))
    return work(job)


def follow() -> None:
    while shared := from_leader(None):
        work, job = shared
        with suppress(OutOfTime):  # Rank 0 meets it too, and goes on.
            work(job)


def dismiss() -> None:
    from_leader(None)
