"""Fits a learner once for each fold and once on everything, each as a unit of the run."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from stacking.learners import LEARNERS
from stacking.tree_rows import TreeRows
from taxostack_core.data.folds import NEVER_TRAINED_ON
from taxostack_core.runtime.cluster import run_units
from taxostack_core.runtime.progress import progress
from taxostack_core.store.files import read_arrays, write_arrays, writing_rows
from taxostack_core.store.run_store import Run, Unit

FEWEST_OF_EACH_ANSWER = 5  # So that a learner's sample of the rows has both.


@dataclass(frozen=True)
class Problem:
    """A folder of tables with the same rows. Learners fit the first and score them all."""

    folder: Path

    def write(
        self,
        chunks: Iterable[np.ndarray],
        target: np.ndarray,
        fold: np.ndarray,
        monotone: np.ndarray,
    ) -> None:
        """Each chunk is tables x some rows x columns."""
        chunks, start = iter(chunks), 0
        first = next(chunks)
        shape = len(first), len(target), len(monotone)
        with writing_rows(self.folder / "tables.npy", np.float32, shape) as write:
            for chunk in chain([first], chunks):
                for number, table in enumerate(chunk):
                    write(number * len(target) + start, table)
                start += chunk.shape[1]
        rows = {
            "target": target.astype(np.float32),
            "fold": fold,
            "monotone": monotone.astype(np.int8),
        }
        write_arrays(self.folder / "rows.safetensors", rows)

    def tables(self) -> np.ndarray:
        return np.load(self.folder / "tables.npy", mmap_mode="r")

    def rows(self) -> dict[str, np.ndarray]:
        return read_arrays(self.folder / "rows.safetensors")

    def folds(self) -> list[int]:
        return [int(fold) for fold in np.unique(self.rows()["fold"]) if fold >= 0]

    def can_be_fitted(self) -> bool:
        """The libraries raise, or answer the reverse, when a fit sees one kind of answer."""
        rows = self.rows()
        return all(
            np.bincount(rows["target"][_known(rows["fold"], fold)].astype(int), minlength=2).min()
            >= FEWEST_OF_EACH_ANSWER
            for fold in self.folds()
        )


@dataclass(frozen=True)
class _Job:
    unit: Unit
    problem: Problem
    learner: str
    held_out: int | None
    seed: int


@dataclass(frozen=True)
class Fitted:
    """`scores` is tables x rows, each row scored by the model that did not see its fold."""

    model: bytes
    scores: np.ndarray


def _jobs(run: Run, problem: Problem, learner: str, seed: int) -> list[_Job]:
    inputs = problem.folder.name, LEARNERS[learner].settings, seed
    return [
        _Job(run.unit(learner, inputs, fold, version=1), problem, learner, fold, seed)
        for fold in [*problem.folds(), None]
    ]


def is_fitted(run: Run, problem: Problem, learner: str, seed: int) -> bool:
    return all(job.unit.is_done for job in _jobs(run, problem, learner, seed))


def cross_fit(
    run: Run, problem: Problem, learner: str, seed: int, title: str, cluster: str | None = None
) -> Fitted:
    jobs = _jobs(run, problem, learner, seed)
    waiting = [job for job in jobs if not job.unit.is_done]
    with progress(title, len(waiting)) as advance:
        for _ in run_units(_do, waiting, cluster):
            advance(1)
    fold = problem.rows()["fold"]
    scores = np.empty(problem.tables().shape[:2], np.float32)
    for job in jobs:
        scores[:, _scored(fold, job.held_out)] = np.load(job.unit.path / "scores.npy")
    return Fitted((jobs[-1].unit.path / "model").read_bytes(), scores)


def _scored(fold: np.ndarray, held_out: int | None) -> np.ndarray:
    return fold < 0 if held_out is None else fold == held_out


def _known(fold: np.ndarray, held_out: int | None) -> np.ndarray:
    return (fold != held_out) & (fold != NEVER_TRAINED_ON)


def _do(job: _Job) -> None:
    def build(folder: Path) -> None:
        tables, rows, learner = job.problem.tables(), job.problem.rows(), LEARNERS[job.learner]
        scored, known = _scored(rows["fold"], job.held_out), _known(rows["fold"], job.held_out)
        model = learner.fit(
            TreeRows.of(tables[0], rows["target"], known, rows["monotone"], job.seed)
        )
        scores = np.zeros((len(tables), 0))
        if scored.any():
            score = learner.load(model)
            scores = np.stack([score(table[scored]) for table in tables])
        np.save(folder / "scores.npy", scores)
        if job.held_out is None:
            (folder / "model").write_bytes(model)

    job.unit.ensure(build)
