"""Runs the stored levels 2 and 3 on new items."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, cached_property

import numpy as np

from features.columns import FeatureTable
from features.index import LabelIndex
from features.lookup import Lookup
from features.observed import Observed
from features.table import level3_table
from features.target_rates import TargetRates, with_rates
from pipelines.model.card import Blend, LayerCard, StackCard
from pipelines.model.evidence import Evidence, blend, gather_evidence, layer_answers
from stacking.learners import LEARNERS, Scorer
from taxostack_core.numeric.candidates import Candidates
from taxostack_core.numeric.topk import TopK
from taxostack_core.store.model_folder import Parts


class StackRunner:
    """Loads each learner when it is first needed."""

    def __init__(self, card: StackCard, parts: Parts, index: LabelIndex) -> None:
        self.card, self.parts, self.index = card, parts, index
        self.scorer = cache(self._load)

    def _load(self, learner: str, part: str) -> Scorer:
        if learner not in LEARNERS:
            raise self.parts.damaged(f"it names an unknown learner, '{learner}'")
        return LEARNERS[learner].load(self.parts.read(part))

    @cached_property
    def rates(self) -> TargetRates:
        assert self.card.rates_part
        return TargetRates(**self.parts.arrays(self.card.rates_part))

    def layers(
        self, observed: Observed, lookup: Lookup, highest: str = "level3"
    ) -> dict[str, TopK]:
        """The answers of each layer that the model has, up to `highest`."""
        card = self.card
        answers = {"blend": blend(observed, card, self.index.taxonomy).pooled(observed.offsets)}
        if highest == "blend" or not card.level2:
            return answers
        parts: dict[str, list[tuple[Candidates, np.ndarray]]] = {}
        for panel, how, tables in self._panels(observed):
            evidence = gather_evidence(panel, how, card.routes, lookup, self.index)
            scored = [self._stacked(table, evidence, highest) for table in evidence.tables[tables]]
            for layer in scored[0]:
                scores = np.array([of_table[layer] for of_table in scored])
                parts.setdefault(layer, []).append((evidence.candidates, scores))
        for layer, routed in parts.items():
            answers |= layer_answers(layer, routed, card.routes)
        return answers

    def _panels(self, observed: Observed) -> Iterator[tuple[Observed, Blend, slice]]:
        """The members as the trees knew them, with their blend and which tables to score.

        Further members would change the candidates, and the columns on agreement. So one that was
        trained once takes the seat of the weightiest: in a blend with it, and then by itself.
        """
        card, once = self.card, self.card.trained_once
        if not once:
            yield observed, card, slice(None)
            return
        weights = {name: weight for name, weight in card.weights.items() if name not in once}
        seat = max(weights, key=weights.__getitem__)

        def seated(scores: TopK) -> Observed:
            return replace(observed, scores=observed.scores | {seat: scores})

        sharing = {name: card.weights[name] for name in (seat, *once)}
        together = Blend(weights=weights | {seat: sum(sharing.values())})
        shared = blend(observed, Blend(weights=sharing), self.index.taxonomy)
        yield seated(shared), together, slice(1)
        if card.routes != "joint":
            yield observed, Blend(weights=weights), slice(1, None)
            place = 1 + list(weights).index(seat)
            for name in once:
                yield seated(observed.scores[name]), Blend(weights=weights), slice(place, place + 1)

    def _stacked(
        self, table: FeatureTable, evidence: Evidence, highest: str
    ) -> dict[str, np.ndarray]:
        card, candidates = self.card, evidence.candidates
        assert card.level2
        table = with_rates(table, candidates, self.rates)
        scores = self._scores(card.level2, table)
        layers = {"level2": np.mean(list(scores.values()), axis=0)}
        if card.level3 and highest == "level3":
            table = level3_table(table, scores, evidence.priors, candidates.offsets)
            scores = self._scores(card.level3, table)
            layers["level3"] = sum(card.level3.weights[name] * s for name, s in scores.items())
        return layers

    def _scores(self, layer: LayerCard, table: FeatureTable) -> dict[str, np.ndarray]:
        values = table.select(layer.columns)
        return {name: self.scorer(name, part)(values) for name, part in layer.learner_part.items()}
