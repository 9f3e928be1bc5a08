"""Heads on frozen features: each kind on each trunk, and on the strong trunks joined."""

from collections.abc import Iterator
from functools import partial
from typing import ClassVar, Self

import numpy as np

from pipelines.members.inputs import MemberInputs
from pipelines.members.out_of_fold import Logits, held_out_scores
from pipelines.members.protocol import (
    LabelChanges,
    Member,
    MemberFit,
    MemberJob,
    OnnxRecipe,
    Relabelled,
)
from pipelines.members.runtime import Runtime
from pipelines.members.training_set import TrainingSet
from stacking.heads import HEADS
from stacking.heads.protocol import HeadData, HeadFit
from taxostack_core.numeric.topk import TopK
from taxostack_core.numeric.vectors import Affine, top_of_softmax
from taxostack_core.runtime.clock import Deadline
from taxostack_core.store.model_folder import Parts

JOINED = "joined"


class HeadMember(Member, frozen=True):
    """A head of the kind `head`, on the features of `trunks` side by side."""

    learns_pseudo_labels: ClassVar[bool] = True
    kind: str = "head"
    head: str
    trunks: list[str]
    temperature: float
    part: str = ""
    statistics_part: str | None = None

    @classmethod
    def jobs(cls, data: TrainingSet) -> Iterator[MemberJob]:
        choices = {name: [name] for name in data.trunks}
        if len(data.strong_trunks) > 1:
            choices[JOINED] = data.strong_trunks
        for place, head in enumerate(HEADS):
            for title, trunks in choices.items():
                if HEADS[head].is_dear and not (
                    data.plan.dear_heads and trunks == data.strong_trunks
                ):
                    continue
                name = f"{head} on {title}" if place else title
                inputs = head, vars(HEADS[head]), trunks, [data.trunks[t].unit for t in trunks]
                yield MemberJob(name, partial(_fit, data, name, head, trunks), inputs)

    def score(self, inputs: MemberInputs) -> TopK:
        weights = inputs.runtime.arrays(self.part)
        return top_of_softmax(HEADS[self.head].logits(weights, self._features(inputs)))

    def _features(self, inputs: MemberInputs) -> np.ndarray:
        return inputs.features(self.trunks)

    @property
    def is_cheap(self) -> bool:
        return len(self.trunks) == 1 and not HEADS[self.head].is_dear

    @property
    def can_extend(self) -> bool:
        return self.statistics_part is not None

    def extend(self, changes: LabelChanges, parts: Parts) -> Self:
        if not self.statistics_part:
            return self
        features, due = self._changed_features(changes)
        more = HeadData(features, np.arange(len(features)), due.labels, changes.class_count)
        statistics = parts.arrays(self.statistics_part)
        return self.storing(HEADS[self.head].extend(statistics, more, due.sign), parts)

    def _changed_features(self, changes: LabelChanges) -> tuple[np.ndarray, Relabelled]:
        return np.hstack([changes.trunks[t] for t in self.trunks]), changes.photos

    def storing(self, fit: HeadFit, parts: Parts) -> Self:
        part = parts.put_arrays(HEADS[self.head].tempered(fit.weights, self.temperature))
        statistics = parts.put_arrays(fit.statistics) if fit.statistics else None
        return self.model_copy(update={"part": part, "statistics_part": statistics})

    def to_onnx(self, runtime: Runtime) -> OnnxRecipe | None:
        if not (head := HEADS[self.head].as_affine(runtime.arrays(self.part))):
            return None
        recipe, start = OnnxRecipe([], "Softmax"), 0
        for name in self.trunks:
            trunk = runtime.trunks[name]
            share = Affine(head.weight[start : start + trunk.width], head.bias / len(self.trunks))
            projection = runtime.projection(name).columns(slice(trunk.width))
            recipe.branches.append((trunk.graph, projection.then(share)))
            start += trunk.width
        return recipe


def _fit(data: TrainingSet, name: str, kind: str, trunks: list[str], _: Deadline) -> MemberFit:
    head, features, rows = HEADS[kind], data.features(trunks), data.rows
    distinct, blocks = rows.distinct(np.ones(len(rows.photo), bool)), list(data.blocks())
    # A photo that other folds repeat stays in.
    left_out = [~rows.occur_in(distinct, ~held) for _view, held in blocks]
    examples = HeadData(features, rows.photo[distinct], rows.labels[distinct], data.class_count)
    fits = head.fit(examples, [*left_out, np.zeros(len(distinct), bool)])
    scores = data.empty_scores()

    def logits_of(fit: HeadFit) -> Logits:
        weights = fit.weights
        return lambda held: head.logits(weights, features[rows.photo[held]])

    temperature = held_out_scores(f"Head {name}", blocks, map(logits_of, fits), rows.labels, scores)
    card = HeadMember(name=name, head=kind, trunks=trunks, temperature=temperature)
    return MemberFit(card.storing(next(fits), data.run.parts), scores)
