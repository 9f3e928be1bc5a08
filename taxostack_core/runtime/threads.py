"""This machine's cores, and a thread for each."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")


@cache
def cores() -> int:
    """Respects CPU affinity and container quotas."""
    from loky import cpu_count

    return int(cpu_count())


@cache
def threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(cores())


def in_order(
    work: Callable[[Job], Result], jobs: Iterable[Job], pool: Executor, ahead: int
) -> Iterator[Result]:
    """Like `pool.map`, but never more than `ahead` results wait in memory."""
    waiting: deque[Future[Result]] = deque()
    try:
        for job in jobs:
            waiting.append(pool.submit(work, job))
            if len(waiting) > ahead:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        for future in waiting:
            future.cancel()
