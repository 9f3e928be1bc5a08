"""Uncertainty when items come in groups that succeed or fail together."""

import numpy as np


def standard_error(values: np.ndarray, groups: np.ndarray) -> float:
    """Of the mean, with each group as one draw."""
    totals = np.bincount(groups, values - values.mean())
    return float(np.sqrt((totals**2).sum()) / len(values))


def effective_count(correct: np.ndarray, groups: np.ndarray) -> float:
    """How many independent items would be as informative (Kish's design effect)."""
    rate, error = correct.mean(), standard_error(correct.astype(float), groups)
    if error == 0:
        sizes = np.bincount(groups)
        return float(len(correct) ** 2 / (sizes**2).sum())
    return float(min(len(correct), rate * (1 - rate) / error**2))


def wilson_interval(rate: float, count: float, z: float = 1.96) -> tuple[float, float]:
    centre = (rate + z**2 / (2 * count)) / (1 + z**2 / count)
    margin = z * np.sqrt(rate * (1 - rate) / count + z**2 / (4 * count**2)) / (1 + z**2 / count)
    return float(max(centre - margin, 0)), float(min(centre + margin, 1))


def beats(challenger: np.ndarray, holder: np.ndarray, groups: np.ndarray) -> bool:
    """Whether one set of right-or-wrong outcomes is better by more than its standard error."""
    gain = challenger.astype(float) - holder
    # One imagined disagreement keeps a single item from deciding.
    return bool(gain.mean() > np.hypot(standard_error(gain, groups), 1 / len(gain)))
