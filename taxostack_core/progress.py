"""Messages and progress bars, all on stderr."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from taxostack_core.clock import duration

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
LOG_EVERY_SECONDS = 30


def say(message: str) -> None:
    console.print(message.encode(errors="backslashreplace").decode())


@contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yields a function that advances the bar. A log file gets a line now and then instead."""
    started = logged = time.time()
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    bar = Progress(
        *columns, TimeRemainingColumn(), console=console, transient=True,
        disable=not console.is_terminal, redirect_stdout=False,
    )  # fmt: skip
    task = bar.add_task(title, total=total)

    def advance(steps: int) -> None:
        nonlocal logged
        bar.advance(task, steps)
        if not console.is_terminal and time.time() - logged > LOG_EVERY_SECONDS:
            logged, done = time.time(), max(int(bar.tasks[0].completed), 1)
            left = (logged - started) * (total - done) / done
            say(f"{title}: {done:,} of {total:,}, {duration(left)} left")

    with bar:
        yield advance
    if time.time() - started > 1:
        say(f"{title}: done in {duration(time.time() - started)}")
