"""Accepts a batch's surest answers, for as long as their mean chance of error meets a target.

That is the Bayesian rule for a false discovery rate. A hard batch gets a higher threshold than an
easy one, and an item on its own must meet the target by itself. Held-out items check the rule.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stacking.policy import Truth
from stacking.statistics import ONE_SIDED_95, wilson_interval
from stacking.strangers import SURELY_KNOWN, chance_known
from taxostack_core.data.taxonomy import Taxonomy
from taxostack_core.numeric.topk import TopK

NOTHING = -1.0
# Whatever the others make up for, no answer is accepted that is more likely wrong than right.
LEAST_CHANCE = 0.5
# Held-out items must show, with 95% certainty, a precision within this of the target.
LARGEST_SHORTFALL = 0.01


@dataclass(frozen=True)
class Answers:
    """`known_odds` are the log odds of `strangers.py`. A novel item is unlike all in training."""

    top: TopK
    known_odds: np.ndarray
    is_novel: np.ndarray

    @staticmethod
    def of_known(top: TopK) -> Answers:
        return Answers(top, np.full(len(top), SURELY_KNOWN), np.zeros(len(top), bool))

    @cached_property
    def known(self) -> np.ndarray:
        """Each item's chance of having one of the model's classes, in this batch."""
        return np.where(self.is_novel, 0, chance_known(self.known_odds))

    def __getitem__(self, items: np.ndarray) -> Answers:
        return Answers(self.top[items], self.known_odds[items], self.is_novel[items])


class Allowance(NamedTuple):
    """The mean chance of error that accepted classes, and then categories, may have."""

    target: float
    of_class: float
    of_category: float


class Verdicts(NamedTuple):
    """`category` is -1, and `gathered` of no meaning, unless the answer is a broader one."""

    is_ok: np.ndarray
    category: np.ndarray
    gathered: np.ndarray
    is_strange: np.ndarray


def judge(answers: Answers, taxonomy: Taxonomy, allowance: Allowance) -> Verdicts:
    known = answers.known
    is_ok = _surest(answers.top.scores[:, 0] * known, allowance.of_class)
    category, gathered = best_categories(answers.top, taxonomy, allowance.target)
    is_broader = _surest(gathered * known * ~is_ok, allowance.of_category)
    return Verdicts(is_ok, np.where(is_broader, category, -1), gathered, known < LEAST_CHANCE)


def _surest(chances: np.ndarray, mean_risk: float) -> np.ndarray:
    """Items of equal chance are accepted together, or not at all."""
    values, counts = np.unique(-chances[chances >= LEAST_CHANCE].astype(float), return_counts=True)
    meets = np.cumsum((1 + values) * counts) <= mean_risk * np.cumsum(counts)
    return chances >= -values[meets].max(initial=-np.inf)


def best_categories(top: TopK, taxonomy: Taxonomy, least: float) -> tuple[np.ndarray, np.ndarray]:
    """The best class's deepest ancestor that gathers `least` probability, or else its first.

    With how much that gathers. A class at the top of the tree has the ancestor -1.
    """
    ancestors = taxonomy.categories[1][top.classes]
    category, confidence = np.full(len(top), -1), np.zeros(len(top), np.float32)
    for depth in range(ancestors.shape[2]):
        leader = ancestors[:, 0, depth]
        gathered = top.scores.sum(axis=1, where=ancestors[:, :, depth] == leader[:, None])
        enough = (leader >= 0) & ((gathered >= least) | (depth == 0))
        category[enough], confidence[enough] = leader[enough], gathered[enough]
    return category, confidence


def is_under(labels: np.ndarray, category: np.ndarray, taxonomy: Taxonomy) -> np.ndarray:
    return (taxonomy.categories[1][labels] == category[:, None]).any(axis=1) & (category >= 0)


@dataclass(frozen=True)
class HeldOutAnswers:
    """Each view is judged as a batch."""

    answers: Answers
    truth: Truth
    taxonomy: Taxonomy

    @cached_property
    def _views(self) -> list[tuple[Answers, Truth]]:
        views = (self.truth.view == view for view in np.unique(self.truth.view))
        return [(self.answers[cases], self.truth[cases]) for cases in views]

    def allowance(self, target: float) -> Allowance:
        """The largest that every view supports, up to what the target itself allows."""
        of_class = self._class_risk(target)
        of_category = self._largest(target, lambda risk: Allowance(target, of_class, risk))
        return Allowance(target, of_class, of_category)

    def _class_risk(self, target: float) -> float:
        return self._largest(target, lambda risk: Allowance(target, risk, NOTHING))

    def _largest(self, target: float, allowing: Callable[[float], Allowance]) -> float:
        risks = (1 - target) * np.linspace(1, 0.1, 10)
        return float(next((risk for risk in risks if self._holds(allowing(risk))), NOTHING))

    def _holds(self, allowance: Allowance) -> bool:
        for answers, truth in self._views:
            is_ok, category, *_ = judge(answers, self.taxonomy, allowance)
            is_broader = category >= 0
            right = np.where(
                is_broader,
                is_under(truth.labels, category, self.taxonomy),
                answers.top.best == truth.labels,
            )
            own = is_ok if allowance.of_category == NOTHING else is_broader
            # The few doubtful items of a good model could not show a margin by themselves.
            accepted = is_ok | is_broader
            if right[own].sum() < allowance.target * own.sum() or not _is_sure(
                right[accepted], truth[accepted], allowance.target
            ):
                return False
        return True

    def shares(self, target: float) -> list[tuple[float, float]]:
        """For each view, the shares accepted as a class and as a category."""
        allowance = self.allowance(target)
        verdicts = (judge(answers, self.taxonomy, allowance) for answers, _ in self._views)
        return [(float(v.is_ok.mean()), float((v.category >= 0).mean())) for v in verdicts]

    def out_of_reach(self, target: float) -> str:
        """Why no class is accepted at this target, and which one is within reach."""
        answers, truth = self._views[0]
        is_ok = judge(answers, self.taxonomy, Allowance(target, 1 - target, NOTHING)).is_ok
        right = answers.top.best == truth.labels
        seems_met = is_ok.any() and right[is_ok].mean() >= target
        if seems_met or not _is_sure(np.ones(len(right), bool), truth, target):
            cause = f"{len(right):,} held-out items are too few, or too alike, to show it"
        else:
            cause = "too few held-out answers are both sure and right"
        lower = (t for t in (0.98, 0.95, 0.9, 0.85, 0.8, 0.7, 0.6, 0.5) if t < target)
        reach = next((t for t in lower if self._class_risk(t) != NOTHING), None)
        advice = f"{reach:g} is within reach" if reach else "More labelled items are needed"
        return f"A precision of {target:g} is out of reach: {cause}. {advice}."


def _is_sure(right: np.ndarray, truth: Truth, target: float) -> bool:
    if not len(right):
        return False
    low = wilson_interval(float(right.mean()), truth.effective_count(right), ONE_SIDED_95)[0]
    return low >= target - min(LARGEST_SHORTFALL, (1 - target) / 5)
