"""Weighted means of probabilities."""

import numpy as np

from taxostack_core.config import Routes

SMALLEST_WEIGHT = 0.04  # By judgement.


def mixture_weights(likelihoods: np.ndarray) -> np.ndarray:
    """The weights under which the truth is likeliest, by expectation-maximisation.

    `likelihoods` is cases x members: the probability that each member gave to what was true.
    It is NaN where a member had nothing to say, and the others shared its weight. A member that
    earns very little gets nothing, so that prediction can skip it, unless others may be silent.
    """
    likelihoods = likelihoods[~np.isnan(likelihoods).all(axis=1)].astype(np.float64) + 1e-3
    speaks, likelihoods = (~np.isnan(likelihoods)).astype(float), np.nan_to_num(likelihoods)
    weights = np.full(likelihoods.shape[1], 1 / likelihoods.shape[1])
    for _ in range(100 if len(likelihoods) else 0):
        chances = (1 / (speaks @ weights)) @ speaks
        weights *= (1 / (likelihoods @ weights)) @ likelihoods / np.maximum(chances, 1e-12)
    weights /= weights.sum()
    if speaks.all():
        weights[weights < min(SMALLEST_WEIGHT, weights.max())] = 0
    return weights / weights.sum()


def route_weights(routes: Routes, sources: int) -> np.ndarray:
    """The first source is the members' blend, and the others are one member each."""
    joint = {"joint": 1, "separate": 0, "both": 0.5}[routes]
    return np.array([joint, *np.full(sources - 1, (1 - joint) / max(sources - 1, 1))], np.float32)
