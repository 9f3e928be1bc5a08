"""Messages and progress bars, all on stderr."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from taxostack_core.runtime.clock import duration

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
LOG_EVERY_SECONDS = 30


def say(message: str) -> None:
    console.print(message.encode(errors="backslashreplace").decode())


@contextmanager
def progress(title: str, total: int, seconds: float = math.inf) -> Iterator[Callable[[int], None]]:
    """Yields a function that advances the bar. A log file gets a line now and then instead.

    Work that stops after `seconds` is at least as far along as its clock.
    """
    started = logged = time.time()
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=False,
    )
    task, steps_done = bar.add_task(title, total=1), 0

    def advance(steps: int) -> None:
        nonlocal logged, steps_done
        steps_done, spent = steps_done + steps, time.time() - started
        done = min(max(steps_done / max(total, 1), spent / max(seconds, 1e-9), 1e-9), 1)
        bar.update(task, completed=done)
        if not console.is_terminal and time.time() - logged > LOG_EVERY_SECONDS:
            logged = time.time()
            say(f"{title}: {done:.0%}, {duration(spent * (1 - done) / done)} left")

    with bar:
        yield advance
    if time.time() - started > 1:
        say(f"{title}: done in {duration(time.time() - started)}")
