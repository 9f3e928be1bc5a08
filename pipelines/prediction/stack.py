"""Runs the stored levels 2 and 3 on new items."""

from functools import cache, cached_property

import numpy as np

from features.columns import Table
from features.memory import Memory
from features.observed import Observed
from features.recall import Recall
from features.target_rates import TargetRates, rate_keys
from pipelines.card import LayerCard, StackCard
from pipelines.evidence import blend, gather_evidence, layer_answers, level3_inputs
from stacking.learners import LEARNERS, Scorer
from taxostack_core.model_folder import Parts
from taxostack_core.topk import TopK


class StackRunner:
    def __init__(self, card: StackCard, parts: Parts, memory: Memory) -> None:
        self.card, self.parts, self.memory = card, parts, memory
        self.scorer = cache(self._load)

    def _load(self, learner: str, part: str) -> Scorer:
        if learner not in LEARNERS:
            raise self.parts.damaged(f"it names an unknown learner, '{learner}'")
        return LEARNERS[learner].load(self.parts.read(part))

    @cached_property
    def rates(self) -> TargetRates:
        return TargetRates(**self.parts.arrays(self.card.rates_part))

    def layers(
        self, observed: Observed, recall: Recall, highest: str = "level3"
    ) -> dict[str, TopK]:
        """The answers of each layer that the model has, up to `highest`."""
        card = self.card
        answers = {"blend": blend(observed, card.weights).pooled(observed.offsets)}
        if highest == "blend" or not card.level2:
            return answers
        evidence = gather_evidence(observed, card.weights, card.routes, recall, self.memory)
        candidates, lower, upper = evidence.candidates, [], []
        for table in evidence.tables:
            table = table.beside(self.rates.table(rate_keys(candidates, table.values[:, 0])))
            scores = self._scores(card.level2, table)
            lower.append(np.mean(list(scores.values()), axis=0))
            if card.level3 and highest == "level3":
                inputs = level3_inputs(scores, evidence.priors, candidates)
                scores = self._scores(card.level3, inputs.beside(table))
                upper.append(
                    sum(card.level3.weights[name] * values for name, values in scores.items())
                )
        for layer, routed in (("level2", lower), ("level3", upper)):
            if routed:
                answers |= layer_answers(layer, np.array(routed), candidates, card.routes)
        return answers

    def _scores(self, layer: LayerCard, table: Table) -> dict[str, np.ndarray]:
        values = table.select(layer.columns)
        return {name: self.scorer(name, part)(values) for name, part in layer.learner_part.items()}
