"""A run folder. Keyed units make resume, reuse and invalidation one mechanism."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import BaseModel

from taxostack_core.errors import UserError
from taxostack_core.store.files import digest, read_json, write_json
from taxostack_core.store.model_folder import FORMAT_VERSION, ModelFolder, Parts

MARKER = ".taxostack-run"
LEARNING_SECONDS = 15  # For which a review may hold its run, each time that it learns.
OWN_FOLDERS = ("model", "units", "taught")


@dataclass(frozen=True)
class Unit:
    """A folder of results that appears only when complete."""

    path: Path

    @property
    def is_done(self) -> bool:
        return self.path.is_dir()

    def ensure(self, build: Callable[[Path], object]) -> Path:
        """`build` gets what an interrupted attempt left, so it can resume from a checkpoint."""
        if not self.is_done:
            aside = self.path.with_name(self.path.name + ".partial")
            aside.mkdir(parents=True, exist_ok=True)
            build(aside)
            aside.rename(self.path)
        return self.path

    def value(self, compute: Callable[[], object]) -> Any:
        """A unit that is one JSON value."""
        folder = self.ensure(lambda aside: write_json(aside / "value.json", compute()))
        return read_json(folder / "value.json")


@dataclass(frozen=True)
class Run:
    """The folder of a fit: its model, its records and its cached units."""

    path: Path

    @property
    def model(self) -> ModelFolder:
        return ModelFolder(self.path / "model")

    @property
    def units(self) -> Path:
        return self.path / "units"

    @property
    def taught(self) -> Path:
        return self.path / "taught"

    @property
    def parts(self) -> Parts:
        """Pieces of models, from which `model` takes the ones it needs."""
        return Parts(self.units / "parts")

    def unit(self, kind: str, *inputs: object, version: int) -> Unit:
        """Raise a kind's `version` when the code changes what its units hold.

        Only those units are then built again, with the ones that name them among their inputs.
        """
        return Unit(self.units / f"{kind}-{digest(version, *inputs)}")

    def drop_units(self, kind: str, keep: set[Path]) -> None:
        for folder in set(self.units.glob(f"{kind}-*")) - keep:
            shutil.rmtree(folder)

    def record(self, stage: str, state: BaseModel) -> None:
        write_json(self.path / f"{stage}.json", {"format_version": FORMAT_VERSION, **dict(state)})

    def recorded(self, stage: str, made_by: str) -> Any:
        path = self.path / f"{stage}.json"
        if not path.exists() or not self.units.exists():
            raise UserError(f"{self.path} has no finished {stage}. Run `{made_by}` first.")
        return read_json(path)


def require_outside_runs(out: Path) -> None:
    """A run clears and replaces what lies in its own folders."""
    for path in (Path(os.path.abspath(out)), Path(os.path.realpath(out))):
        for folder in (path, *path.parents):
            if folder.name in OWN_FOLDERS and (folder.parent / MARKER).exists():
                raise UserError(f"{folder} belongs to its run. Choose a place outside it.")


@contextmanager
def claim_run(folder: str | Path, create: bool = False) -> Iterator[Run]:
    """Hold a run for writing. The lock dies with its process."""
    path = Path(folder).absolute()
    if not (path / MARKER).exists():
        if not create:
            raise UserError(f"{folder} is not a run folder. `taxostack fit` makes one.")
        require_outside_runs(path)
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise UserError(f"{folder} exists and is not a run. Choose a new or empty folder.")
        path.mkdir(parents=True, exist_ok=True)
        (path / MARKER).touch()
    with _locked(path):
        yield Run(path)


@contextmanager
def claim_model(path: str | Path) -> Iterator[ModelFolder]:
    """Hold a model for changing, whether or not it still lies in its run."""
    folder = ModelFolder.find(path)
    run = run_of(folder)
    with _locked(run.path if run else folder.path, LEARNING_SECONDS):
        yield folder


def run_of(model: ModelFolder) -> Run | None:
    run = Run(model.path.parent)
    return run if (run.path / MARKER).exists() and run.model.path == model.path else None


@contextmanager
def _locked(folder: Path, patience: float = 0) -> Iterator[None]:
    try:
        lock = FileLock(os.path.join(folder, ".lock")).acquire(timeout=patience)
    except Timeout:
        raise UserError(f"{folder} is in use by another taxostack command.") from None
    with lock:
        yield
