"""The likeness of an item's text to each class's name. It serves rare classes."""

from collections.abc import Iterator
from functools import partial
from itertools import repeat
from typing import ClassVar

import numpy as np

from pipelines.members.inputs import MemberInputs
from pipelines.members.protocol import Member, MemberFit, MemberJob
from pipelines.members.training_set import TrainingSet
from taxostack_core.data.modalities import Has
from taxostack_core.numeric import ragged
from taxostack_core.numeric.topk import TopK
from taxostack_core.runtime.clock import Deadline

NAME = "class names"


class ClassNameMember(Member, frozen=True):
    """Stores nothing: the names are in the model's TextCard, since other members use them too."""

    scores_items: ClassVar[bool] = True
    kind: str = "names"

    @classmethod
    def jobs(cls, data: TrainingSet) -> Iterator[MemberJob]:
        if data.text:
            yield MemberJob(NAME, partial(_fit, data), data.examples.key)

    def score(self, inputs: MemberInputs) -> TopK:
        return inputs.name_scores

    @property
    def needs(self) -> Has:
        return Has.TEXT

    @property
    def can_extend(self) -> bool:
        return True


def _fit(data: TrainingSet, _: Deadline) -> MemberFit:
    examples, scores = data.examples, TopK.empty(len(data.examples.labels))
    assert examples.text
    items = np.flatnonzero(examples.is_stacked & examples.details.has_text)
    for part in ragged.slices(len(items), 1024):
        scores[items[part]] = examples.text.name_scores(examples.features(items[part]))
    return MemberFit(ClassNameMember(name=NAME), list(repeat(scores, len(examples.folds))))
