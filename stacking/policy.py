"""Which layer answers, when a cheap member may answer instead, and with what confidence."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from stacking.calibration import calibrated, fit_calibration
from stacking.statistics import (
    ONE_SIDED_95,
    beats,
    chance_agreement,
    effective_count,
    wilson_interval,
)
from taxostack_core.numeric.topk import TopK

LAYERS = ("blend", "level2", "level3")
EXIT_THRESHOLDS = (
    0.999, 0.997, 0.995, 0.99, 0.98, 0.97, 0.96, 0.95, 0.93, 0.9, 0.87, 0.84, 0.8,
    0.75, 0.7, 0.6, 0.5, 0,
)  # fmt: skip
# What early exits may take from held-out accuracy in either view, and add to mean confidence: the
# surest of several members tends to be too sure. A change of scene multiplies the loss.
CASCADE_LOSS, CASCADE_BOAST = 0.001, 0.003
FEWEST_GROUPS_FOR_CASCADE = 200  # Fewer could not show a loss of that size.
IN_DOUBT = 0.8  # Below this confidence.


@dataclass(frozen=True)
class Answer:
    """A layer's or member's best classes for each item, ready to be calibrated."""

    top: TopK
    inputs: np.ndarray
    hash_disagrees: np.ndarray

    def __getitem__(self, items: np.ndarray) -> Answer:
        return Answer(self.top[items], self.inputs[items], self.hash_disagrees[items])


@dataclass(frozen=True)
class Truth:
    """A row for each held-out item in each view. `clump` is how many may fail with it."""

    labels: np.ndarray
    view: np.ndarray
    groups: np.ndarray
    clump: np.ndarray

    @staticmethod
    def stored(arrays: dict[str, np.ndarray]) -> Truth:
        """Format 1 has no clumps, so each of its groups counts as one."""
        groups, views = arrays["groups"], arrays["view"].max() + 1
        return Truth(**{"clump": np.bincount(groups)[groups] / views} | arrays)

    def __getitem__(self, items: np.ndarray) -> Truth:
        return Truth(*(values[items] for values in vars(self).values()))

    def effective_count(self, correct: np.ndarray) -> float:
        return effective_count(correct, self.groups, float(self.clump.mean()))

    def beats_chance(self, answers: np.ndarray) -> bool:
        """On noise the blend can fall below chance, and then mere guessing would beat it."""
        correct = answers == self.labels
        low, _ = wilson_interval(correct.mean(), self.effective_count(correct), ONE_SIDED_95)
        return low > chance_agreement(answers, self.labels)


class Policy(BaseModel):
    """The layer in use, the cascade's early exits, and a calibration for each."""

    layer: str
    calibrations: dict[str, list[float]]
    # In the order that they are asked, each with the confidence from which it answers.
    exits: dict[str, float] = {}

    def decide(self, answers: dict[str, Answer], cascade: bool) -> TopK:
        """When every answer is at hand."""
        return self.decide_lazily(
            lambda name, items: answers[name][items], len(answers[self.layer].top), cascade
        )

    def decide_lazily(
        self, answer: Callable[[str, np.ndarray], Answer], count: int, cascade: bool
    ) -> TopK:
        """Asks each stage only about the items that earlier ones left in doubt."""
        final, waiting = TopK.empty(count), np.arange(count)
        for name in (*(self.exits if cascade else ()), self.layer):
            if not len(waiting):
                break
            given = answer(name, waiting)
            final[waiting] = calibrated(given.top, given.inputs, self.calibrations[name])
            is_unsure = final.scores[waiting, 0] < self.exits.get(name, 0)
            waiting = waiting[is_unsure | given.hash_disagrees]
        return final


def fit_policy(answers: dict[str, Answer], exits: list[str], truth: Truth) -> Policy:
    correct = {name: answer.top.best == truth.labels for name, answer in answers.items()}
    layer = LAYERS[0]
    for higher in LAYERS[1:]:
        if (
            higher in answers
            and beats(correct[higher], correct[layer], truth.groups)
            and truth.beats_chance(answers[higher].top.best)
        ):
            layer = higher
    # An item appears once in each view, but is only one piece of evidence.
    weights = np.full(len(truth.labels), 1 / (truth.view.max() + 1))
    calibrations = {
        name: fit_calibration(answers[name].inputs, correct[name], weights)
        for name in (layer, *exits)
    }
    policy = Policy(layer=layer, calibrations=calibrations)
    whole = policy.decide(answers, False)
    # The last exit spares the most, so it has the first claim on half of what may be lost.
    for name in reversed(exits):
        later, share = policy.exits, 1 if name == exits[0] else 0.5

        def early(threshold: float, name: str = name, later: dict = later) -> TopK:
            bolder = policy.model_copy(update={"exits": {name: threshold} | later})
            return bolder.decide(answers, True)

        if (threshold := lowest_threshold(early, whole, truth, share)) is not None:
            policy.exits = {name: threshold} | later
    return policy


def lowest_threshold(
    early: Callable[[float], TopK], whole: TopK, truth: Truth, share: float = 1
) -> float | None:
    """At which `early` answers lose little. With 0, what comes later is not worth its cost."""
    if len(np.unique(truth.groups)) < FEWEST_GROUPS_FOR_CASCADE:
        return None
    sizes = np.maximum(np.bincount(truth.view), 1)

    def loses_little(threshold: float) -> bool:
        top = early(threshold)
        loss = (whole.best == truth.labels).astype(float) - (top.best == truth.labels)
        boast = (top.scores - whole.scores)[:, 0].mean()
        worst = (np.bincount(truth.view, loss) / sizes).max()
        return bool(worst <= share * CASCADE_LOSS and boast <= share * CASCADE_BOAST)

    # From the lowest up, since the boast can be larger at a high threshold than at a low one.
    return next(filter(loses_little, reversed(EXIT_THRESHOLDS)), None)


def nested_exits(
    first: TopK, whole: TopK, truth: Truth, fold: np.ndarray
) -> tuple[float | None, np.ndarray]:
    """The threshold from which `first` may answer, and where it does by the other folds' own."""

    def threshold_on(cases: np.ndarray) -> float | None:
        def early(threshold: float) -> TopK:
            top, is_sure = whole[cases], first.scores[cases, 0] >= threshold
            top[is_sure] = first[cases][is_sure]
            return top

        return lowest_threshold(early, whole[cases], truth[cases]) if cases.any() else None

    is_asked, exits = first.best >= 0, np.zeros(len(fold), bool)
    for held in (fold == number for number in np.unique(fold)):
        if (threshold := threshold_on(is_asked & ~held)) is not None:
            exits |= held & is_asked & (first.scores[:, 0] >= threshold)
    return threshold_on(is_asked), exits


def nested_decisions(
    answers: dict[str, Answer], exits: list[str], truth: Truth, fold: np.ndarray
) -> dict[str, TopK]:
    """With and without the cascade, each fold decided by a policy fitted on the other folds."""
    decisions = {mode: TopK.empty(len(fold)) for mode in ("cascade", "full")}
    for held in (fold == number for number in np.unique(fold)):
        known = ~held if not held.all() else held
        policy = fit_policy({name: a[known] for name, a in answers.items()}, exits, truth[known])
        for mode, decided in decisions.items():
            decided[held] = policy.decide(
                {name: a[held] for name, a in answers.items()}, mode == "cascade"
            )
    return decisions


def overruled(decided: TopK, rival: np.ndarray) -> TopK:
    """Where the answer is in doubt, `rival` leads, with the confidence that `decided` gave it.

    A model that was trained on its own guesses is sure of them, right or wrong. It may therefore
    choose the class, but never raise a confidence.
    """
    rows = np.flatnonzero((decided.scores[:, 0] < IN_DOUBT) & (decided.best != rival))
    result, old, rival = TopK.concatenate([decided]), decided[rows], rival[rows]
    others = np.argsort(old.classes == rival[:, None], axis=1, kind="stable")[:, :-1]
    confidence = old.score_of(rival)[:, None]
    scores = np.minimum(np.take_along_axis(old.scores, others, axis=1), confidence)
    classes = np.column_stack([rival, np.take_along_axis(old.classes, others, axis=1)])
    result[rows] = TopK(classes, np.hstack([confidence, scores]))
    return result
