"""Weighted means of probabilities."""

import numpy as np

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


def route_weights(routes: Routes, sources: int) -> np.ndarray:
    """The first source is the members' blend, and the others are one member each."""
    joint = {"joint": 1, "separate": 0, "both": 0.5}[routes]
    return np.array([joint, *np.full(sources - 1, (1 - joint) / max(sources - 1, 1))], np.float32)
