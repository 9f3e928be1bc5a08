"""Whether further trunks still gain anything on held-out photos."""

import numpy as np

from pipelines.fitting.members import fit_members
from pipelines.members.training_set import TrainingSet
from taxostack_core.numeric.topk import TopK, mix
from taxostack_core.runtime.clock import Deadline
from taxostack_core.store.files import read_arrays

# One trunk that gains nothing says little of the next, which is of another kind.
PATIENCE = 2


def why_to_stop(data: TrainingSet) -> str | None:
    """The heads that it fits are cached for the stack."""
    heads = fit_members(data, Deadline(), data.strong_trunks)[0]
    scores = [TopK(**read_arrays(data.run.units / head.scores[0])) for head in heads]
    errors = [np.sum(mix(scores[: n + 1]).best != data.rows.labels) for n in range(len(scores))]
    if not errors[-1]:
        return "no held-out photo is wrong"
    if len(errors) > PATIENCE and min(errors[-PATIENCE:]) >= errors[-PATIENCE - 1]:
        return f"the last {PATIENCE} trunks gained nothing on held-out photos"
    return None
