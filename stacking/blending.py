"""Weighted means of probabilities."""

import numpy as np

from taxostack_core import ragged
from taxostack_core.config import Routes

SMALLEST_WEIGHT = 0.04


def mixture_weights(likelihoods: np.ndarray) -> np.ndarray:
    """The weights under which the truth is likeliest, by expectation-maximisation.

    `likelihoods` is cases x members: the probability that each member gave to what was true.
    A member that earns very little gets nothing, so that prediction can skip it.
    """
    likelihoods = likelihoods.astype(np.float64) + 1e-3
    weights = np.full(likelihoods.shape[1], 1 / likelihoods.shape[1])
    if not len(likelihoods):
        return weights
    for _ in range(100):
        weights *= (1 / (likelihoods @ weights)) @ likelihoods / len(likelihoods)
    weights[weights < min(SMALLEST_WEIGHT, weights.max())] = 0
    return weights / weights.sum()


def combine_routes(scores: np.ndarray, routes: Routes) -> np.ndarray:
    """`scores[0]` came from the members' blend; the other rows came from one member each."""
    if routes == "joint":
        return scores[0]
    separate = scores[1:].mean(axis=0)
    return separate if routes == "separate" else (scores[0] + separate) / 2


def level2_summary(scores: dict[str, np.ndarray], offsets: np.ndarray) -> dict[str, np.ndarray]:
    """Level 2's predictions and their statistics over each item's candidates, mean first."""
    stacked = np.stack(list(scores.values()))
    mean = stacked.mean(axis=0)
    best, total = (ragged.spread(reduce, mean, offsets) for reduce in (np.maximum, np.add))
    count = np.repeat(np.diff(offsets), np.diff(offsets))
    square = ragged.spread(np.add, mean**2, offsets) / count
    return {
        "level2": mean,
        "level2_disagreement": stacked.std(axis=0),
        "level2_best": best,
        "level2_behind_best": best - mean,
        "level2_total": total,
        "level2_share": mean / np.maximum(total, 1e-6),
        "level2_spread": np.sqrt(np.maximum(square - (total / count) ** 2, 0)),
        "level2_rank": ragged.ranks(mean, offsets),
    } | {f"level2_{name}": values for name, values in scores.items()}
