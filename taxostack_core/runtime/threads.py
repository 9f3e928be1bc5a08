"""This machine's cores, and a thread for each."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import cache
from itertools import islice

from threadpoolctl import threadpool_limits

OVERLAPPED_JOBS = 4


@cache
def cores() -> int:
    """Respects CPU affinity and container quotas."""
    from loky import cpu_count

    return int(cpu_count())


def limit_library_threads() -> None:
    """BLAS and OpenMP count the host's cores, whatever a container's quota."""
    if cores() < (os.process_cpu_count() or 1):
        for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
            os.environ.setdefault(name, str(cores()))  # For the libraries that load later.
        threadpool_limits(min(cores(), int(os.environ["OMP_NUM_THREADS"].partition(",")[0])))


@cache
def threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(cores())


def in_order[Job, Result](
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


def overlapped[Job, Result](work: Callable[[Job], Result], jobs: Iterable[Job]) -> Iterator[Result]:
    """For jobs that use a GPU: while one has it, others read, copy and write.

    The first runs alone, and so loads whatever they share.
    """
    jobs = iter(jobs)
    yield from map(work, islice(jobs, 1))
    # BLAS's own threads would spin on the cores that decode photos.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(OVERLAPPED_JOBS) as pool:
        yield from in_order(work, jobs, pool, OVERLAPPED_JOBS)
