"""Where work runs: threads, child processes, local GPUs or a Ray cluster."""

import ctypes
import os
import platform
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import cache
from multiprocessing import current_process
from queue import SimpleQueue
from typing import Any, TypeVar

from taxostack_core.errors import UserError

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


def keep_freed_memory() -> None:
    """glibc returns large blocks to the kernel, so each training step would fault them back in."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 256 * 2**20)
        libc.mallopt(trim_threshold, 2**30)


def return_freed_memory() -> None:
    """After `keep_freed_memory`, every thread would keep as much as it ever used."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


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


def in_child(work: Callable[..., Result], *args: Any, env: dict[str, str] | None = None) -> Result:
    """loky starts a fresh interpreter that does not rerun the user's script."""
    from loky import ProcessPoolExecutor

    with ProcessPoolExecutor(1, env=env) as child:
        result: Result = child.submit(work, *args).result()
    return result


def in_children(work: Callable[[Job], Result], jobs: Iterable[Job], count: int) -> Iterator[Result]:
    """For work that holds the interpreter's lock. Results come in order."""
    # A daemon, such as a worker of multiprocessing.Pool, may not have children.
    if count == 1 or current_process().daemon:
        yield from map(work, jobs)
        return
    from loky import ProcessPoolExecutor

    with ProcessPoolExecutor(count) as children:
        yield from in_order(work, jobs, children, 2 * count)


def apart_from_trees(work: Callable[..., Result], *args: Any) -> Result:
    """Run torch work. On macOS its OpenMP and LightGBM's crash when they share a process."""
    return in_child(work, *args) if sys.platform == "darwin" else work(*args)


def run_units(
    work: Callable[[Job], Result],
    jobs: Iterable[Job],
    cluster: str | None = None,
    gpus: Sequence[str] = (),
) -> Iterator[Result]:
    """Independent jobs, with results in order. `gpus` are the local ones that the jobs can use."""
    if cluster:
        return _on_cluster(work, jobs, cluster, bool(gpus))
    if len(gpus) > 1:
        return _on_gpus(work, jobs, gpus)
    return map(work, jobs)


def _on_gpus(
    work: Callable[[Job], Result], jobs: Iterable[Job], gpus: Sequence[str]
) -> Iterator[Result]:
    free: SimpleQueue[str] = SimpleQueue()
    for gpu in gpus:
        free.put(gpu)

    def on_a_free_gpu(job: Job) -> Result:
        gpu = free.get()
        try:
            return in_child(work, job, env={"CUDA_VISIBLE_DEVICES": gpu})
        finally:
            free.put(gpu)

    with ThreadPoolExecutor(len(gpus)) as pool:
        yield from pool.map(on_a_free_gpu, jobs)


def cluster_has_gpus(address: str) -> bool:
    return bool(_ray(address).cluster_resources().get("GPU"))


def _ray(address: str) -> Any:
    try:
        import ray
    except ImportError:
        raise UserError("--cluster needs Ray. Run: pip install ray") from None
    if not ray.is_initialized():
        try:
            ray.init(address, log_to_driver=False, logging_level="ERROR")
        except ConnectionError as error:
            raise UserError(f"No Ray cluster answers at {address}: {error}") from error
    return ray


def _on_cluster(
    work: Callable[[Job], Result], jobs: Iterable[Job], address: str, with_gpu: bool
) -> Iterator[Result]:
    ray = _ray(address)

    def task(job: Job) -> Result:
        return work(job)

    # Every job uses all the cores it finds, so it claims a whole node's, or else one GPU.
    node_cores = min(n["Resources"].get("CPU", os.cpu_count()) for n in ray.nodes() if n["Alive"])
    claim = {"num_gpus": 1} if with_gpu else {"num_cpus": node_cores}
    remote = ray.remote(max_retries=5, **claim)(task)
    ahead = 4 * len(ray.nodes()) + int(ray.cluster_resources().get("GPU", 0))
    with ThreadPoolExecutor(ahead) as pool:
        yield from in_order(lambda job: ray.get(remote.remote(job)), jobs, pool, ahead)
