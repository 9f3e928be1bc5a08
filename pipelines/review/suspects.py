"""The queue of training labels that the model doubts."""

from contextlib import suppress

import numpy as np

from pipelines.fitting.publish import held_out_findings
from pipelines.fitting.state import Level1
from pipelines.model.card import ModelCard
from pipelines.report.findings import SUSPECT
from pipelines.review.queue import Queue
from taxostack_core.data.items import Items
from taxostack_core.errors import UserError
from taxostack_core.numeric.topk import TopK
from taxostack_core.store.run_store import Run

REASON = "held out, it looked like another class"


def suspect_queue(run: Run, card: ModelCard) -> Queue | None:
    """The first choice is an item's present label. None if the run has no record of a fit."""
    with suppress(UserError, OSError, KeyError, IndexError):  # The last two: an unfinished refit.
        state = Level1.of(run)
        findings = held_out_findings(run, card, state, Items.load(run, state.items))
        suspects = (scored := findings.suspects())[scored.suspicion > SUSPECT]
        queue = Queue(findings.catalog.take(suspects["item"].to_numpy()))
        cases = np.flatnonzero(findings.judged)[suspects.index]
        said, labels = findings.by_members[cases], suspects.label.to_numpy()
        others = np.argsort(said.classes == labels[:, None], axis=1, kind="stable")[:, :-1]
        queue.choices = TopK(
            np.column_stack([labels, np.take_along_axis(said.classes, others, axis=1)]),
            np.column_stack(
                [said.score_of(labels), np.take_along_axis(said.scores, others, axis=1)]
            ),
        )
        queue.order, queue.reasons[:] = np.arange(len(labels)), REASON
        queue.labels = list(findings.catalog.taxonomy.labels)
        return queue
    return None
