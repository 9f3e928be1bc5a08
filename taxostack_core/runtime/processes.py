"""Work in child processes."""

import pickle
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor
from functools import cache
from itertools import accumulate, pairwise
from multiprocessing import current_process
from tempfile import NamedTemporaryFile
from threading import Lock
from typing import Any

from taxostack_core.runtime.threads import cores, in_order

MOST_WORKERS = 32  # Each takes about 100 MB, and the caller could not keep up with more.
IDLE_WORKER_SECONDS = 30
_starting = Lock()


def in_child[Result](
    work: Callable[..., Result], *args: Any, env: dict[str, str] | None = None
) -> Result:
    """loky starts a fresh interpreter that does not rerun the user's script."""
    from loky import ProcessPoolExecutor

    with ProcessPoolExecutor(1, env=env) as child:
        result: Result = child.submit(work, *args).result()
    return result


def in_children[Job, Result](
    work: Callable[[Job], Result], jobs: Iterable[Job], count: int
) -> Iterator[Result]:
    """For work that holds the interpreter's lock. Results come in order."""
    if count == 1 or not worker_count():
        yield from map(work, jobs)
        return
    from loky import ProcessPoolExecutor

    with ProcessPoolExecutor(count) as children:
        yield from in_order(work, jobs, children, 2 * count)


def worker_count() -> int:
    """A daemon, such as a worker of multiprocessing.Pool, may not have children."""
    return 0 if current_process().daemon else min(cores(), MOST_WORKERS)


def in_worker[Result](work: Callable[..., Result], *args: Any) -> Result:
    """In one of a pool of processes, which later calls share. For work with a large result.

    Its arrays come back in a file. A pipe hands over 64 KB at a time, and its reader must win the
    interpreter's lock for each piece; /dev/shm is tiny in containers.
    """
    with _starting:
        workers = _workers()
    with NamedTemporaryFile(buffering=0, delete_on_close=False) as file:
        try:
            pickled, bounds = workers.submit(_write_arrays, file.name, work, *args).result()
        except BrokenExecutor:  # A worker was killed. Later commands get new ones.
            _workers.cache_clear()
            raise
        content = memoryview(file.read())
    # The arrays are views of the content. Copying them out would hold the interpreter's lock.
    result: Result = pickle.loads(pickled, buffers=[content[a:b] for a, b in pairwise(bounds)])
    return result


@cache
def _workers() -> Executor:
    """loky's own reusable pool will not do: each thread gets another."""
    from loky import ProcessPoolExecutor

    single = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    return ProcessPoolExecutor(worker_count(), timeout=IDLE_WORKER_SECONDS, env=single)


def stop_workers() -> None:
    """Without waiting for them to fall idle."""
    _workers().shutdown()
    _workers.cache_clear()


def _write_arrays(path: str, work: Callable[..., object], *args: Any) -> tuple[bytes, list[int]]:
    """Returns the rest of the result, and the bounds of the arrays in the file."""
    arrays: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(work(*args), pickle.HIGHEST_PROTOCOL, buffer_callback=arrays.append)
    # Truncating would make ext4 write the file out to the disk.
    with open(path, "r+b") as file:
        return pickled, [0, *accumulate(file.write(array.raw()) for array in arrays)]


def with_torch_isolated[Result](work: Callable[..., Result], *args: Any) -> Result:
    """Run torch work. On macOS its OpenMP and LightGBM's crash when they share a process."""
    return in_child(work, *args) if sys.platform == "darwin" else work(*args)


def kept_with_torch_isolated[Job, Result](
    build: Callable[..., Callable[[Job], Result]], *args: Any
) -> Callable[[Job], Result]:
    """The function that `build` makes. On macOS it lives in a child, until it is dropped."""
    if sys.platform != "darwin":
        return build(*args)
    from loky import ProcessPoolExecutor

    child = ProcessPoolExecutor(1)
    child.submit(_keep, build, *args).result()
    return lambda job: child.submit(_call_kept, job).result()


_kept: list[Callable[[Any], Any]] = []


def _keep(build: Callable[..., Any], *args: Any) -> None:
    _kept.append(build(*args))


def _call_kept(job: object) -> Any:
    return _kept[0](job)
