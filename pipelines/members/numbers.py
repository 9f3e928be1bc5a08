"""Naive Bayes on prices and other numbers, for an item that has nothing else."""

from collections.abc import Iterator
from functools import partial
from typing import ClassVar

import numpy as np

from features.sources.numbers import NumberEvidence
from pipelines.members.inputs import MemberInputs
from pipelines.members.out_of_fold import Logits, held_out_items
from pipelines.members.protocol import Member, MemberFit, MemberJob
from pipelines.members.training_set import TrainingSet
from taxostack_core.data.modalities import NUMBERS, Has
from taxostack_core.numeric.topk import TopK
from taxostack_core.numeric.vectors import top_of_softmax
from taxostack_core.runtime.clock import Deadline


class NumberMember(Member, frozen=True):
    """`part` is a NumberEvidence."""

    scores_items: ClassVar[bool] = True
    kind: str = "numbers"
    temperature: float
    part: str

    @classmethod
    def jobs(cls, data: TrainingSet) -> Iterator[MemberJob]:
        if NUMBERS in data.modalities:
            yield MemberJob(NUMBERS, partial(_fit, data), data.examples.key)

    def score(self, inputs: MemberInputs) -> TopK:
        known = NumberEvidence(**inputs.runtime.arrays(self.part))
        logits = _logits(known, inputs.catalog.details.numbers, known.moments.shape[1])
        return top_of_softmax(logits / np.float32(self.temperature))

    @property
    def needs(self) -> Has:
        return Has.NUMBERS


def _logits(known: NumberEvidence, numbers: np.ndarray, class_count: int) -> np.ndarray:
    prior = np.log(known.padded(class_count)[0].max(axis=1) + 0.1)
    ratios = known.log_ratios(numbers[:, None], np.arange(class_count))
    return (prior + ratios.sum(axis=2)).astype(np.float32)


def _fit(data: TrainingSet, _: Deadline) -> MemberFit:
    examples, numbers = data.examples, data.examples.details.numbers

    def logits_of(known: np.ndarray) -> Logits:
        fitted = NumberEvidence.of(numbers[known], examples.labels[known])
        return lambda held: _logits(fitted, numbers[held], data.class_count)

    fits = (logits_of(~held) for _view, held in examples.blocks())
    scores, temperature = held_out_items("Numbers", examples, Has.NUMBERS, fits)
    part = data.run.parts.put_arrays(vars(NumberEvidence.of(numbers, examples.labels)))
    return MemberFit(NumberMember(name=NUMBERS, temperature=temperature, part=part), scores)
