"""Runs members' jobs, each as a unit of the run, and shares the time among them."""

from collections.abc import Container
from functools import partial
from pathlib import Path

import numpy as np

from pipelines.fitting.state import FittedMember
from pipelines.members import MEMBERS
from pipelines.members.protocol import MemberJob
from pipelines.members.training_set import TrainingSet
from taxostack_core.runtime.clock import Deadline, OutOfTime
from taxostack_core.store.files import read_json, write_arrays, write_json


def fit_members(
    data: TrainingSet, deadline: Deadline, only: Container[str] | None = None
) -> tuple[list[FittedMember], list[str]]:
    """The members of every kind, or those named, and notes on any that had no time."""
    jobs = [(kind, job) for kind in MEMBERS for job in MEMBERS[kind].jobs(data)]
    jobs = [(kind, job) for kind, job in jobs if only is None or job.name in only]
    fitted, notes = [], []
    for number, (kind, job) in enumerate(jobs):
        shares = sum(later.time_share for _, later in jobs[number:])
        if not number or kind != jobs[number - 1][0]:
            alike = [other for its_kind, other in jobs if its_kind == kind]
            together = _share(deadline, sum(other.time_share for other in alike), shares)
            MEMBERS[kind].prepare(data, [other.name for other in alike], together)
        own = _share(deadline, job.time_share, shares)
        unit = data.run.unit(kind, job.name, job.inputs, data.key, version=MEMBERS[kind].version)
        try:
            folder = unit.ensure(partial(_store, data, job, own, unit.path.name))
            fitted.append(FittedMember.model_validate(read_json(folder / "member.json")))
        except OutOfTime:
            notes.append(f"{job.name} had no time to train, and was left out.")
    return fitted, notes


def _share(deadline: Deadline, claim: int, claims: int) -> Deadline:
    return deadline.share(claim / claims) if claim else Deadline()


def _store(data: TrainingSet, job: MemberJob, deadline: Deadline, unit: str, folder: Path) -> None:
    fit = job.fit(deadline)
    member = FittedMember(card=fit.card, curve=fit.curve, is_partial=fit.is_partial)
    for view, scores in enumerate(fit.scores):
        write_arrays(folder / f"view{view}", vars(scores))
        member.scores.append(f"{unit}/view{view}")
    for block, vectors in enumerate(fit.vectors):
        np.save(folder / f"block{block}.npy", vectors)
        member.vectors.append(f"{unit}/block{block}.npy")
    write_json(folder / "member.json", member)
