"""Work in child processes."""

import sys
from collections.abc import Callable, Iterable, Iterator
from multiprocessing import current_process
from typing import Any

from taxostack_core.runtime.threads import Job, Result, in_order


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


def with_torch_isolated(work: Callable[..., Result], *args: Any) -> Result:
    """Run torch work. On macOS its OpenMP and LightGBM's crash when they share a process."""
    return in_child(work, *args) if sys.platform == "darwin" else work(*args)
