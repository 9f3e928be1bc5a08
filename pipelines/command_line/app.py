"""Runs a command, and turns a mistake into one message."""

import atexit
import errno
import gc
import sys
from collections.abc import Callable

import typer

from taxostack_core.errors import UserError
from taxostack_core.runtime.allocator import keep_freed_memory
from taxostack_core.runtime.progress import say
from taxostack_core.runtime.threads import limit_library_threads


def new_app(help: str | None = None) -> typer.Typer:
    return typer.Typer(
        help=help, add_completion=False, pretty_exceptions_enable=False, no_args_is_help=True
    )


def run_app(app: typer.Typer, name: str | None = None) -> None:
    """A user's mistake, or a file that cannot be used, is one message and exit code 2."""
    keep_freed_memory()
    limit_library_threads()
    # The libraries' million objects are otherwise searched for cycles as they load, and at exit.
    gc.set_threshold(100_000)
    # Triton, which torch loads to train, would list every object that is left as a leak.
    atexit.register(lambda: None if "triton" in sys.modules else gc.freeze())
    try:
        app(prog_name=name)
    except ModuleNotFoundError as error:
        say(f"Error: this needs {error.name}, which a light install lacks. Run: pip install .")
        sys.exit(2)
    except (UserError, OSError) as error:
        is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
        say(
            f"Error: {error}"
            + (". Free some space; the same command then resumes." if is_full else "")
        )
        sys.exit(2)


def run_command(command: Callable[..., None]) -> None:
    app = new_app()
    app.command()(command)
    run_app(app)
