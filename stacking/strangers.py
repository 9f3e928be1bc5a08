"""Strangers are items of classes that training lacks. Confidence alone does not allow for them."""

import numpy as np

from stacking.calibration import fit_calibration
from taxostack_core.numeric.probability import logit, sigmoid
from taxostack_core.numeric.topk import TopK

# The share of strangers that is assumed, and the number of items that the assumption counts as.
PRIOR_SHARE, PRIOR_ITEMS = 0.1, 20
# A change of scene makes up to this share seem strangers, as on Grocery's validation split.
SHARE_FROM_SHIFT = 0.3
# The log odds of an item that is surely of a known class.
SURELY_KNOWN = 20.0


def without_class(top: TopK, classes: np.ndarray) -> TopK:
    """The probabilities of a softmax that had no such class, for each row."""
    is_hidden = top.classes == classes[:, None]
    left = np.where(is_hidden, 0, top.scores).sum(axis=1) + np.maximum(
        1 - top.scores.sum(axis=1), 0
    )
    rows, shares = np.arange(len(top))[:, None], top.scores / np.maximum(left, 1e-30)[:, None]
    return TopK.from_entries(rows, np.where(is_hidden, -1, top.classes), shares, len(top))


def fit_known_class(known: np.ndarray, strangers: np.ndarray) -> list[float]:
    """From calibration inputs, to the log of how much likelier they are for a known class."""
    is_known = np.arange(len(known) + len(strangers)) < len(known)
    weights = np.where(is_known, len(strangers) / len(known), 1)
    return fit_calibration(np.vstack([known, strangers]), is_known, weights)


def chance_known(odds: np.ndarray) -> np.ndarray:
    """For one batch, whose share of strangers is estimated from all its items' log `odds`."""
    low, high = 0.0, 1.0
    for _ in range(12):  # The likeliest share equals the mean chance that it leads to.
        share = (low + high) / 2
        low, high = (share, high) if 1 - _given(share, odds).mean() > share else (low, share)
    beyond_shift = max(share - SHARE_FROM_SHIFT, 0) / (1 - SHARE_FROM_SHIFT)
    share = (beyond_shift * len(odds) + PRIOR_SHARE * PRIOR_ITEMS) / (len(odds) + PRIOR_ITEMS)
    return _given(share, odds)


def _given(share: float, odds: np.ndarray) -> np.ndarray:
    return sigmoid(odds - logit(np.array(share)))
