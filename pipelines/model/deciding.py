"""Answers items of one modality: through its cascade and its stack, as far as each item needs."""

from itertools import pairwise

import numpy as np

from features.index import LabelIndex
from features.lookup import APPEARANCE, Lookup
from features.observed import Observed
from pipelines.members.inputs import MemberInputs
from pipelines.model.card import SELF_TRAINED, Decider, ModelCard
from pipelines.model.evidence import member_answers, members_in_use, with_familiarity
from pipelines.model.observing import observe
from pipelines.model.stack import StackRunner
from stacking.policy import IN_DOUBT, LAYERS, Answer, overruled
from stacking.strangers import SURELY_KNOWN
from taxostack_core.data.modalities import MODALITIES, Has
from taxostack_core.numeric.topk import TopK
from taxostack_core.store.model_folder import Parts


class DeciderRunner:
    """Its methods take inputs that have been cut down to what it `needs`."""

    def __init__(self, model: ModelCard, modality: str, parts: Parts, index: LabelIndex) -> None:
        self.model, self.index, self.needs = model, index, MODALITIES[modality]
        self.card: Decider = model.deciders[modality]
        self.spaces = index.banks.keys() if Has.PHOTOS in self.needs else set()
        self.stack = StackRunner(self.card.stack, parts, index)
        # The same as `stack`, unless pseudo-labels retrained it.
        self.self_trained = StackRunner((self.card.self_trained or self.card).stack, parts, index)

    def look_up(self, inputs: MemberInputs) -> Lookup:
        """In the first trunk's space alone, which is cheap."""
        return self.index.look_up(observe(self.model, inputs, spaces=self.spaces & {APPEARANCE}))

    def is_novel(self, lookup: Lookup) -> np.ndarray:
        return lookup.closeness() < self.card.least_closeness

    def known_odds(self, top: TopK, lookup: Lookup) -> np.ndarray | float:
        slopes = self.card.known_class
        return with_familiarity(top, lookup).inputs @ slopes if slopes else SURELY_KNOWN

    def decide(self, inputs: MemberInputs, lookup: Lookup, cascade: bool) -> TopK:
        def stacked(stack: StackRunner, layer: str, items: np.ndarray) -> TopK:
            names, known = members_in_use(stack.card.weights, stack.card.routes), lookup.take(items)
            spaces = self.spaces - {APPEARANCE} if layer != "blend" else ()
            observed = observe(self.model, inputs.take(items), names, spaces)
            known.neighbours.update(self.index.look_up(observed).neighbours if spaces else {})
            return stack.layers(observed, known, layer)[layer]

        def answer(name: str, items: np.ndarray) -> Answer:
            if name in LAYERS:
                top = stacked(self.stack, name, items)
            else:
                top = alone(self.model, name, inputs.take(items))
            return with_familiarity(top, lookup.take(items))

        top = self.card.policy.decide_lazily(answer, len(inputs.catalog), cascade)
        retrained = self.card.self_trained
        if retrained and len(doubtful := np.flatnonzero(top.scores[:, 0] < IN_DOUBT)):
            rival = stacked(self.self_trained, retrained.layer, doubtful)
            top[doubtful] = overruled(top[doubtful], rival.best)
        return top

    def observe_everything(self, inputs: MemberInputs) -> Observed:
        names = self.stack.card.weights | self.self_trained.card.weights
        return observe(self.model, inputs, names, self.spaces)

    def every_layer(self, inputs: MemberInputs) -> dict[str, TopK]:
        """Every member's and layer's answers. A level that was not fitted repeats the one below."""
        observed = self.observe_everything(inputs)
        lookup = self.index.look_up(observed)
        answers = member_answers(observed) | self.stack.layers(observed, lookup)
        for below, level in pairwise(LAYERS):
            answers.setdefault(level, answers[below])
        if retrained := self.card.self_trained:
            answers[SELF_TRAINED] = self.self_trained.layers(observed, lookup)[retrained.layer]
        return answers


def alone(model: ModelCard, member: str, inputs: MemberInputs) -> TopK:
    observed = observe(model, inputs, [member])
    return observed.scores[member].pooled(observed.offsets)
