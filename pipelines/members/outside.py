"""Scores from a model that was trained elsewhere."""

from collections.abc import Iterator
from functools import partial

from pipelines.members.inputs import MemberInputs
from pipelines.members.protocol import Member, MemberFit, MemberJob
from pipelines.members.training_set import TrainingSet
from taxostack_core.numeric.topk import TopK
from taxostack_core.runtime.clock import Deadline


class OutsideMember(Member, frozen=True):
    """Stores nothing: a file of scores comes with the items, in training and ever after."""

    kind: str = "outside"

    @classmethod
    def jobs(cls, data: TrainingSet) -> Iterator[MemberJob]:
        for name, scores in data.outside.items():
            yield MemberJob(name, partial(_fit, name, scores), vars(scores))

    def score(self, inputs: MemberInputs) -> TopK:
        return inputs.outside[self.name]


def _fit(name: str, scores: TopK, _: Deadline) -> MemberFit:
    return MemberFit(OutsideMember(name=name), [scores])
