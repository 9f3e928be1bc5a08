"""Fine-tuned networks: one for each fold, or one in all."""

from collections.abc import Iterator
from functools import partial
from typing import ClassVar

import numpy as np

from pipelines.members.inputs import MemberInputs
from pipelines.members.protocol import Member, MemberFit, MemberJob, OnnxRecipe
from pipelines.members.runtime import Runtime
from pipelines.members.training_set import TrainingSet
from taxostack_core.config import Network
from taxostack_core.numeric.topk import TopK
from taxostack_core.runtime.clock import Deadline
from taxostack_core.store.graph import Graph


class NetworkMember(Member, frozen=True):
    """A graph from pixels to probabilities, which averages the folds' networks."""

    learns_pseudo_labels: ClassVar[bool] = True
    kind: str = "network"
    graph: Graph

    @classmethod
    def jobs(cls, data: TrainingSet) -> Iterator[MemberJob]:
        config, plan = data.config, data.plan
        for spec, is_optional in _planned(data).items():
            fit = partial(_fit, data, spec, is_optional)
            inputs = spec, config.training, config.seed, plan.seconds, plan.stack_items
            copies = config.folds.count if spec.mode == "kfold" else 1
            yield MemberJob(plan.name_of(spec), fit, inputs, copies)

    @classmethod
    def prepare(cls, data: TrainingSet, names: list[str], deadline: Deadline) -> None:
        from pipelines.members.network_training import train_side_by_side

        planned = _planned(data)
        chosen = {spec: planned[spec] for spec in planned if data.plan.name_of(spec) in names}
        train_side_by_side(data, chosen, deadline)

    def score(self, inputs: MemberInputs) -> TopK:
        return TopK.of_side_by_side(inputs.run(self.graph, np.asarray))

    def to_onnx(self, runtime: Runtime) -> OnnxRecipe:
        return OnnxRecipe([(self.graph, None)], "Identity")


def _planned(data: TrainingSet) -> dict[Network, bool]:
    """Each network, and whether it may be left out: not if the stack has nothing else to learn."""
    planned, has_others = {}, bool(data.trunks or data.outside)
    for spec in data.plan.networks:
        planned[spec] = has_others or spec.mode == "once"
        has_others |= spec.mode != "once"
    return planned


def _fit(data: TrainingSet, spec: Network, is_optional: bool, deadline: Deadline) -> MemberFit:
    from pipelines.members.network_training import train_network

    graph, scores, curve = train_network(data, spec, is_optional, deadline)
    # A network is too dear to train for both views, so it meets only unfamiliar items.
    views = [] if spec.mode == "once" else [scores] * data.items.folds.views
    card = NetworkMember(name=data.plan.name_of(spec), graph=graph)
    return MemberFit(card, views, curve=curve, is_partial=True)
