"""Distils a fitted stack into one small network."""

from pathlib import Path
from typing import Any

from pipelines.fitting.state import Level1
from pipelines.model.card import ModelCard, Student
from taxostack_core.config import Config
from taxostack_core.errors import UserError
from taxostack_core.runtime.clock import Deadline
from taxostack_core.runtime.processes import with_torch_isolated
from taxostack_core.runtime.progress import say
from taxostack_core.store.run_store import Run, claim_run

DEFAULT_TIME_LIMIT = 300
CLOSING_SECONDS = 4  # For publishing and leaving the interpreter.


def distil(
    folder: str | Path,
    time_limit: str | float | None,
    backbone: str | None,
    size: int | None,
    started: float,
) -> float:
    """Returns the student's accuracy on the items that were kept back from it."""
    limit = Config().changed(time_limit=time_limit).time_limit or DEFAULT_TIME_LIMIT
    with claim_run(folder) as run:
        card, state = run.model.load(ModelCard), Level1.of(run)
        state.require_source_of(card)
        if not card.reads_photos:
            raise UserError("A student learns from photos, and this model has none.")
        if card.details.names:
            say("The student sees only photos: the members that read text cannot be distilled.")
        settings = backbone, size, limit, Deadline.after(limit, started).less(CLOSING_SECONDS)
        card.student, accuracy = with_torch_isolated(_train, run, state, *settings)
        run.model.publish(card, run.parts)
        return accuracy


def _train(run: Run, state: Level1, *settings: Any) -> tuple[Student, float]:
    from pipelines.fitting.student_training import train_student

    return train_student(state.training_set(run), *settings)
