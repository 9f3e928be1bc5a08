"""Independent jobs, spread over the local GPUs or a Ray cluster."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any

from taxostack_core.errors import UserError
from taxostack_core.runtime.processes import in_child
from taxostack_core.runtime.threads import Job, Result, in_order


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


def cluster_gpus(address: str) -> list[str]:
    """For `run_units`. Ray itself chooses among them."""
    return ["any"] if _ray(address).cluster_resources().get("GPU") else []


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
