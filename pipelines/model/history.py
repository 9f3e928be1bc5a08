"""RUN/taught/items.jsonl: each `add`, rename and decision, oldest first.

A step is one or more lines with the same `step`. A line has a `label`, a `rename` or a `skip`.
"""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock

from taxostack_core.data.labels import Rename, renamed
from taxostack_core.errors import UserError
from taxostack_core.store.files import write_file
from taxostack_core.store.run_store import Run

RECORD = "items.jsonl"
Entry = dict[str, Any]
# How many steps a model has learnt, and the last of them.
Position = tuple[int, int]
START: Position = (0, 0)
# Labels of items that nobody picked out. With fewer, a fit could measure little. By judgement.
FAIR_LABELS_TO_FIT = 100


@dataclass(frozen=True)
class History:
    """The record as it was when it was read."""

    entries: list[Entry]

    @staticmethod
    def of(run: Run) -> History:
        path = run.taught / RECORD
        *lines, unended = (path.read_bytes() if path.exists() else b"").split(b"\n")
        try:
            entries = [json.loads(line) for line in lines if line.strip()]
        except ValueError as error:
            raise UserError(f"{path} is damaged: {error}") from error
        # An editor may leave out the last line break. A write that was cut off leaves less.
        return History(entries + _whole(unended))

    @cached_property
    def steps(self) -> list[int]:
        """Those that teach the model something."""
        return list(dict.fromkeys(entry["step"] for entry in self.entries if "skip" not in entry))

    @property
    def position(self) -> Position:
        return (len(self.steps), self.steps[-1]) if self.steps else START

    def passes_through(self, position: Position) -> bool:
        """False if a step that led there has been undone."""
        count, last = position
        return not count or self.steps[count - 1 : count] == [last]

    @property
    def renames(self) -> tuple[Rename, ...]:
        return tuple(tuple(entry["rename"]) for entry in self.entries if "rename" in entry)

    @property
    def fair_count(self) -> int:
        return len({entry["id"] for entry in self.entries if entry.get("picked") is False})

    @property
    def items(self) -> list[Entry]:
        """Under the names that later renames gave their classes."""
        items, later = [], list[Rename]()
        for entry in reversed(self.entries):
            if "rename" in entry:
                later.insert(0, entry["rename"])
            elif "label" in entry:
                label, path = renamed(entry["label"], tuple(entry["path"]), later)
                items.append(entry | {"label": label, "path": path})
        return items[::-1]


def stamp(run: Run) -> tuple[int, ...]:
    """Changes with the record."""
    path = run.taught / RECORD
    return (s.st_ino, s.st_size, s.st_mtime_ns) if path.exists() and (s := path.stat()) else ()


def append(run: Run, entries: list[Entry]) -> int:
    """One step, which is on the disk when its number is returned."""
    with _locked(run) as path, path.open("a+b") as file:
        step = time.time_ns() // 1000  # Small enough for JavaScript.
        file.seek(max(file.tell() - 1, 0))
        if file.read(1) not in (b"", b"\n"):
            ended, line_break, unended = path.read_bytes().rpartition(b"\n")
            file.truncate(len(ended + line_break))
            file.write(_lines(_whole(unended)))
        file.write(_lines([{"step": step} | entry for entry in entries]))
        file.flush()
        os.fsync(file.fileno())
    return step


def take_back(run: Run, step: int | None = None) -> list[Entry]:
    """Removes a step, by default the last, and returns its lines."""
    with _locked(run) as path:
        entries = History.of(run).entries
        step = step or (entries[-1]["step"] if entries else None)
        if not (taken := [entry for entry in entries if entry["step"] == step]):
            raise UserError(f"There is nothing to undo in {run.path}.")
        write_file(path, _lines([entry for entry in entries if entry["step"] != step]))
    return taken


@contextmanager
def _locked(run: Run) -> Iterator[Path]:
    """The record has a lock of its own, so that a decision never waits for a fit."""
    run.taught.mkdir(exist_ok=True)
    with FileLock(run.taught / ".lock"):
        yield run.taught / RECORD


def _lines(entries: list[Entry]) -> bytes:
    return "".join(json.dumps(entry) + "\n" for entry in entries).encode()


def _whole(line: bytes) -> list[Entry]:
    try:
        return [json.loads(line)]
    except ValueError:
        return []
