"""Uncertainty when items come in groups that succeed or fail together."""

import numpy as np

ONE_SIDED_95 = 1.645
# How far look-alikes' errors are taken to go together until some are seen: the least of four real
# data sets, which ran from 0.1 to 0.9. A group past the usual size is a uniform class, not a burst.
LOOKALIKE_CORRELATION, MOST_LOOKALIKES = 0.1, 15
# With fewer than z**2 / 2 imagined clumps, one more error could raise a lower bound.
IMAGINED_CLUMPS = 2


def standard_error(values: np.ndarray, groups: np.ndarray) -> float:
    """Of the mean, with each group as one draw."""
    totals, count = np.bincount(groups, values - values.mean()), len(np.unique(groups))
    return float(np.sqrt((totals**2).sum() * count / max(count - 1, 1)) / len(values))


def expected_clump(products: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """How many items fail when each one does: its product's, and some of its look-alikes."""
    alike = np.bincount(groups)[groups]
    same = np.minimum(np.bincount(products)[products], alike)
    return same + LOOKALIKE_CORRELATION * np.minimum(alike - same, MOST_LOOKALIKES)


def effective_count(correct: np.ndarray, groups: np.ndarray, clump: float) -> float:
    """How many independent items would be as informative (Kish's design effect).

    A few errors cannot show whether errors come together, so the estimate starts from `clump`.
    """
    count, rate, imagined = len(correct), correct.mean(), IMAGINED_CLUMPS * clump
    grouped = (count * standard_error(correct.astype(float), groups)) ** 2 + imagined * clump
    independent = count * rate * (1 - rate) + imagined
    return float(count / max(grouped / independent, 1))


def wilson_interval(rate: float, count: float, z: float = 1.96) -> tuple[float, float]:
    centre = (rate + z**2 / (2 * count)) / (1 + z**2 / count)
    margin = z * np.sqrt(rate * (1 - rate) / count + z**2 / (4 * count**2)) / (1 + z**2 / count)
    return float(max(centre - margin, 0)), float(min(centre + margin, 1))


def chance_agreement(answers: np.ndarray, labels: np.ndarray) -> float:
    """The accuracy of these answers if they were shuffled."""
    return float(np.bincount(labels, minlength=answers.max() + 1)[answers].mean() / len(labels))


def beats(challenger: np.ndarray, holder: np.ndarray, groups: np.ndarray) -> bool:
    """Whether one set of right-or-wrong outcomes is better, with 95% certainty."""
    gain = challenger.astype(float) - holder
    # One imagined disagreement keeps a single item from deciding.
    return bool(gain.mean() > ONE_SIDED_95 * np.hypot(standard_error(gain, groups), 1 / len(gain)))
