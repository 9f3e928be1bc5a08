"""What the trunks so far have gained on held-out photos, and so what further ones might."""

import numpy as np

from pipelines.fitting.backbones import DINO_SMALL
from pipelines.fitting.members import fit_members
from pipelines.members.training_set import TrainingSet
from taxostack_core.numeric.topk import TopK, mix
from taxostack_core.runtime.clock import Deadline
from taxostack_core.store.files import read_arrays

# One trunk that gains nothing says little of the next, which is of another kind.
PATIENCE = 2
# A small ViT with this many times the main trunk's errors rules out the large ones. By judgement.
FAR_BEHIND = 1.5


class Trial:
    """The heads that it fits are cached for the stack."""

    def __init__(self, data: TrainingSet) -> None:
        heads = fit_members(data, Deadline(), data.strong_trunks)[0]
        self._scores = {
            h.card.name: TopK(**read_arrays(data.run.units / h.scores[0])) for h in heads
        }
        self._labels = data.rows.labels

    def _errors(self, names: list[str]) -> int:
        return int(np.sum(mix([self._scores[name] for name in names]).best != self._labels))

    def why_to_stop(self) -> str | None:
        names = list(self._scores)
        errors = [self._errors(names[: count + 1]) for count in range(len(names))]
        if not errors[-1]:
            return "no held-out photo is wrong"
        if len(errors) > PATIENCE and min(errors[-PATIENCE:]) >= errors[-PATIENCE - 1]:
            return f"the last {PATIENCE} trunks gained nothing on held-out photos"
        return None

    def are_vits_good(self) -> bool:
        main, *others = self._scores
        small = (name for name in others if name.startswith(DINO_SMALL))
        return all(self._errors([name]) <= FAR_BEHIND * self._errors([main]) for name in small)
