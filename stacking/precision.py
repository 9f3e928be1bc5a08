"""Accept a prediction only so far as held-out items support a precision target."""

from dataclasses import dataclass

import numpy as np

from stacking.policy import Truth
from stacking.statistics import ONE_SIDED_95, wilson_interval
from taxostack_core.data.taxonomy import Taxonomy
from taxostack_core.numeric.topk import TopK

NEVER = np.inf


@dataclass(frozen=True)
class Acceptance:
    """The least confidence at which a class, and failing that a category, is accepted.

    Each is one for all items, or one for each.
    """

    of_class: float | np.ndarray
    of_category: float | np.ndarray


def best_categories(
    top: TopK, taxonomy: Taxonomy, least: float | np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The best class's deepest ancestor that gathers `least` probability (or -1), and how much."""
    ancestors = taxonomy.categories[1][top.classes]
    category, confidence = np.full(len(top), -1), np.zeros(len(top), np.float32)
    for depth in range(ancestors.shape[2]):
        leader = ancestors[:, 0, depth]
        gathered = top.scores.sum(axis=1, where=ancestors[:, :, depth] == leader[:, None])
        enough = (leader >= 0) & (gathered >= least)
        category[enough], confidence[enough] = leader[enough], gathered[enough]
    return category, confidence


def is_under(labels: np.ndarray, category: np.ndarray, taxonomy: Taxonomy) -> np.ndarray:
    return (taxonomy.categories[1][labels] == category[:, None]).any(axis=1) & (category >= 0)


def supported_acceptance(top: TopK, truth: Truth, taxonomy: Taxonomy, target: float) -> Acceptance:
    """The loosest thresholds whose precision is above `target` with a margin, in every view."""

    def is_supported(accepted: np.ndarray, correct: np.ndarray) -> bool:
        for view in np.unique(truth.view):
            rows = accepted & (truth.view == view)
            if not rows.any():
                return False
            count = truth[rows].effective_count(correct[rows])
            if wilson_interval(float(correct[rows].mean()), count, ONE_SIDED_95)[0] < target:
                return False
        return True

    confidence, correct = top.scores[:, 0], top.best == truth.labels
    # An average holds only for the held-out mix of easy and hard items. New data often has more
    # hard ones, so no item may carry more than twice the risk that the target allows.
    floor = max(1 - 2 * (1 - target), min(target, 0.5))
    steps = np.maximum(np.quantile(confidence, np.linspace(0, 0.95, 96)), floor)
    of_class = next((t for t in steps if is_supported(confidence >= t, correct)), NEVER)
    if of_class == NEVER:
        return Acceptance(NEVER, NEVER)
    accepted = confidence >= of_class
    for least in 1 - np.geomspace(1 - floor, (1 - floor) / 100, 40):
        category, _ = best_categories(top, taxonomy, least)
        broader = ~accepted & (category >= 0)
        right = np.where(accepted, correct, is_under(truth.labels, category, taxonomy))
        # Broader answers must reach the target by themselves, and keep the margin of the whole.
        if (
            broader.any()
            and right[broader].mean() >= target
            and is_supported(accepted | broader, right)
        ):
            return Acceptance(float(of_class), float(least))
    return Acceptance(float(of_class), NEVER)
