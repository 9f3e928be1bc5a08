"""Heads on frozen features: each kind on each trunk, and on the strong trunks joined."""

from collections.abc import Iterator
from functools import partial
from typing import ClassVar, Self

import numpy as np

from pipelines.members.inputs import MemberInputs
from pipelines.members.protocol import LabelChanges, Member, MemberFit, MemberJob, OnnxRecipe
from pipelines.members.runtime import Runtime
from pipelines.members.training_set import TrainingSet
from stacking.heads import HEADS
from stacking.heads.protocol import HeadData, HeadFit
from taxostack_core.numeric import ragged
from taxostack_core.numeric.probability import fit_temperature
from taxostack_core.numeric.topk import TopK
from taxostack_core.numeric.vectors import Affine, top_of_softmax
from taxostack_core.runtime.clock import Deadline
from taxostack_core.runtime.progress import progress
from taxostack_core.store.model_folder import Parts

JOINED = "joined"
# For each fold. One number needs no more.
TEMPERATURE_ROWS = 400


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
        if len(data.trunks) > 1:
            choices[JOINED] = data.strong_trunks
        for place, head in enumerate(HEADS):
            for title, trunks in choices.items():
                name = f"{head} on {title}" if place else title
                inputs = head, vars(HEADS[head]), trunks, [data.trunks[t].unit for t in trunks]
                yield MemberJob(name, partial(_fit, data, name, head, trunks), inputs)

    def score(self, inputs: MemberInputs) -> TopK:
        weights = inputs.runtime.arrays(self.part)
        return top_of_softmax(HEADS[self.head].logits(weights, inputs.features(self.trunks)))

    @property
    def is_cheap(self) -> bool:
        return len(self.trunks) == 1

    @property
    def can_extend(self) -> bool:
        return self.statistics_part is not None

    def extend(self, changes: LabelChanges, parts: Parts) -> Self:
        if not self.statistics_part:
            return self
        features, labels = np.hstack([changes.features[t] for t in self.trunks]), changes.labels
        more = HeadData(features, np.arange(len(labels)), labels, changes.class_count)
        statistics = parts.arrays(self.statistics_part)
        return self.storing(HEADS[self.head].extend(statistics, more, changes.sign), parts)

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
    of_blocks, logits, labels, scores = [], [], [], data.empty_scores()
    with progress(f"Head {name}", 2 * len(blocks)) as advance:
        for _view, held in blocks:
            of_blocks.append(next(fits).weights)
            probe = np.flatnonzero(held)[ragged.sample(int(held.sum()), TEMPERATURE_ROWS)]
            logits.append(head.logits(of_blocks[-1], features[rows.photo[probe]]))
            labels.append(rows.labels[probe])
            advance(1)
        temperature = fit_temperature(np.vstack(logits), np.concatenate(labels))
        for (view, held), weights in zip(blocks, of_blocks, strict=True):
            logits_of = partial(head.logits, head.tempered(weights, temperature))
            for part in np.array_split(np.flatnonzero(held), held.sum() // 1024 + 1):
                scores[view][part] = top_of_softmax(logits_of(features[rows.photo[part]]))
            advance(1)
    card = HeadMember(name=name, head=kind, trunks=trunks, temperature=temperature)
    return MemberFit(card.storing(next(fits), data.run.parts), scores)
