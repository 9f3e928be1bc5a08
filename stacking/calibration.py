"""The chance that the best class is right, given its lead and the item's familiarity."""

import numpy as np

from taxostack_core.topk import TopK, logit, sigmoid

PENALTY = 2.0


def calibration_inputs(answer: TopK, familiarity: np.ndarray) -> np.ndarray:
    best, second = np.clip(logit(answer.scores[:, :2]), -9, 9).T
    return np.column_stack([np.ones(len(best)), best, second, familiarity]).astype(np.float64)


def fit_calibration(inputs: np.ndarray, correct: np.ndarray, weights: np.ndarray) -> list[float]:
    """Logistic regression that is pulled towards a constant, and so is safe on few items."""
    mean, spread = inputs.mean(axis=0), np.maximum(inputs.std(axis=0), 0.1)
    mean[0], spread[0] = 0, 1
    standard = (inputs - mean) / spread
    # One imagined success and failure keep a spotless record from giving certainty.
    target = (correct * weights.sum() + 1) / (weights.sum() + 2)
    penalty = np.diag([1e-6] + [PENALTY] * (inputs.shape[1] - 1))
    slopes = np.zeros(inputs.shape[1])
    for _ in range(50):
        chance = sigmoid(standard @ slopes)
        gradient = standard.T @ (weights * (chance - target)) + penalty @ slopes
        curvature = (standard.T * (weights * chance * (1 - chance))) @ standard + penalty
        step = np.linalg.solve(curvature, gradient)
        slopes -= step / max(1, np.abs(step).max())
        if np.abs(step).max() < 1e-6:
            break
    slopes /= spread
    slopes[0] -= slopes @ mean
    return list(slopes.tolist())


def calibrated(answer: TopK, inputs: np.ndarray, coefficients: list[float]) -> TopK:
    """The alternatives share what is left in their old proportions, and stay below the best."""
    confidence = sigmoid(inputs @ np.array(coefficients))[:, None]
    others = answer.scores[:, 1:]
    unlisted = np.maximum(1 - answer.scores.sum(axis=1, keepdims=True), 0)
    # Some errors are never listed, whatever the scores say.
    shares = 0.95 * others / (others.sum(axis=1, keepdims=True) + unlisted + 1e-9)
    scores = np.hstack([confidence, np.minimum((1 - confidence) * shares, confidence)])
    return TopK(answer.classes, scores.astype(np.float32))
