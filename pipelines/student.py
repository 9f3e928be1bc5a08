"""Distils a fitted stack into one small network."""

from pathlib import Path

import numpy as np

from pipelines.card import ModelCard, Student
from pipelines.items import Items
from pipelines.members.training_set import TrainingSet
from pipelines.prediction.members import STUDENT
from pipelines.publish import held_out_arrays
from pipelines.state import Level1
from taxostack_core import ragged
from taxostack_core.clock import Deadline
from taxostack_core.config import Config
from taxostack_core.graph import Graph
from taxostack_core.run_store import Run, claim_run
from taxostack_core.topk import TopK
from taxostack_core.workers import apart_from_trees

DEFAULT_TIME_LIMIT = 300
CLOSING_SECONDS = 4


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
        items = Items.load(run, state.items)
        deadline = Deadline.after(limit, started).less(CLOSING_SECONDS)
        graph, rows, scores = apart_from_trees(
            _train, run, state, card, backbone, size, limit, deadline
        )
        kept_back, sizes = np.unique(ragged.owners(items.catalog.offsets)[rows], return_counts=True)
        top = scores.pooled(ragged.offsets_of(sizes))
        truth = items.truth(kept_back, np.zeros(len(top), int))
        card.student = Student(
            graph=graph, held_out_part=run.parts.put_arrays(held_out_arrays(truth, {STUDENT: top}))
        )
        run.model.publish(card, run.parts)
        return float((top.best == truth.labels).mean())


def _train(
    run: Run,
    state: Level1,
    card: ModelCard,
    backbone: str | None,
    size: int | None,
    limit: float,
    deadline: Deadline,
) -> tuple[Graph, np.ndarray, TopK]:
    from pipelines.members.student import train_student

    return train_student(
        TrainingSet(run, state, Items.load(run, state.items)), card, backbone, size, limit, deadline
    )
