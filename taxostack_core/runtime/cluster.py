"""Independent jobs, spread over the local GPUs or a Ray cluster."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from queue import SimpleQueue
from typing import Any

from taxostack_core.errors import UserError
from taxostack_core.runtime.processes import in_child
from taxostack_core.runtime.threads import in_order


def run_units[Job, Result](
    work: Callable[[Job], Result],
    jobs: Iterable[Job],
    cluster: str | None = None,
    gpus: Sequence[str] = (),
    are_short: bool = False,
) -> Iterator[Result]:
    """Independent jobs, with results in order. `gpus` are the ones that the jobs can use.

    On a cluster, jobs that `are_short` share workers, and so what those have loaded.
    """
    if cluster:
        return _on_cluster(work, jobs, cluster, bool(gpus), are_short)
    if len(gpus) > 1:
        return _on_gpus(work, jobs, gpus)
    return map(work, jobs)


def _on_gpus[Job, Result](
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


def cluster_gpus(address: str, device: str) -> list[str]:
    """For `run_units`. Ray itself chooses among them."""
    count = _ray(address).cluster_resources().get("GPU", 0)
    return [] if device == "cpu" else ["any"] * int(count)


def _ray(address: str) -> Any:
    try:
        import ray
    except ImportError:
        raise UserError("--cluster needs Ray. Run: pip install ray") from None
    if not ray.is_initialized():
        try:
            ray.init(address, log_to_driver=False, logging_level="ERROR")
        except ConnectionError as error:
            raise UserError(f"Cannot join a Ray cluster at {address}: {error}") from error
    return ray


@cache
def _first_gpu() -> str | None:
    return os.environ.get("CUDA_VISIBLE_DEVICES")


def _on_its_gpu[Job, Result](work: Callable[[Job], Result], job: Job) -> Result:
    """Ray may give a worker another GPU than for its first task, but CUDA reads the choice once."""
    is_same = os.environ.get("CUDA_VISIBLE_DEVICES") == _first_gpu()
    return work(job) if is_same else in_child(work, job)


def _on_cluster[Job, Result](
    work: Callable[[Job], Result],
    jobs: Iterable[Job],
    address: str,
    with_gpu: bool,
    are_short: bool,
) -> Iterator[Result]:
    ray = _ray(address)

    def task(job: Job) -> Result:
        return _on_its_gpu(work, job) if with_gpu else work(job)

    # Every job uses all the cores it finds, so it claims a whole node's, or else one GPU.
    node_cores = min(n["Resources"].get("CPU", os.cpu_count()) for n in ray.nodes() if n["Alive"])
    claim = {"num_gpus": 1} if with_gpu else {"num_cpus": node_cores}
    # Ray ends a GPU's worker after each task, unless it is told that there is no such limit.
    claim |= {"max_calls": 0} if are_short else {}
    remote = ray.remote(max_retries=5, **claim)(task)
    ahead = 4 * len(ray.nodes()) + int(ray.cluster_resources().get("GPU", 0))
    with ThreadPoolExecutor(ahead) as pool:
        yield from in_order(lambda job: ray.get(remote.remote(job)), jobs, pool, ahead)
