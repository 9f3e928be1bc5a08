"""The chance that the best class is right, given its lead and the item's familiarity."""

import warnings

import numpy as np

from taxostack_core.numeric.probability import logit, sigmoid
from taxostack_core.numeric.topk import TopK

PENALTY = 2.0  # On standardised inputs, by judgement.
# The way that each of the first inputs must point, as with the trees' columns: the best two scores,
# closeness, the nearest neighbour's and all neighbours' agreement, a known hash and its agreement.
MONOTONE = (1, -1, 0, 1, 1, 0, 1)
SCORE_INPUTS = 3  # A constant and the two scores come before the familiarity.
# The best two scores of an answer that is as likely wrong as right.
EVEN_SCORES = logit(np.array([0.5, 0.25]))
# Enough that a wrong label or two among the sure answers cannot flatten the slope.
RARE_SHARE, IMAGINED_DOUBTFUL = 0.05, 16
# Coefficients that leave the best score as it is.
UNCALIBRATED = [0.0, 1.0, *[0.0] * len(MONOTONE)]


def calibration_inputs(answer: TopK, familiarity: np.ndarray) -> np.ndarray:
    best, second = np.clip(logit(answer.scores[:, :2]), -9, 9).T
    return np.column_stack([np.ones(len(best)), best, second, familiarity]).astype(np.float64)


def fit_calibration(inputs: np.ndarray, correct: np.ndarray, weights: np.ndarray) -> list[float]:
    """Logistic regression that is pulled towards a constant, and so is safe on few items."""
    from sklearn.linear_model import LogisticRegression

    inputs = inputs[:, 1:]
    mean, spread = inputs.mean(axis=0), np.maximum(inputs.std(axis=0), 0.1)
    # One imagined success and failure keep a spotless record from giving certainty.
    standard = np.pad((inputs - mean) / spread, ((0, 2), (0, 0)))
    correct, weights = np.append(correct, [True, False]), np.append(weights, [1, 1])
    if np.quantile(inputs[:, 0], RARE_SHARE) > EVEN_SCORES[0]:
        # A record without doubtful answers cannot show that those fail. So some are imagined.
        doubtful = np.zeros((2, len(mean)))
        doubtful[:, :2] = (EVEN_SCORES - mean[:2]) / spread[:2]
        standard = np.vstack([standard, doubtful])
        correct = np.append(correct, [True, False])
        weights = np.append(weights, [IMAGINED_DOUBTFUL / 2] * 2)
    monotone = np.pad(MONOTONE, (0, len(mean)))[: len(mean)]
    model = LogisticRegression(alpha=PENALTY, solver="newton-cholesky")
    # With nothing to learn, the solver starts at the optimum and warns that it found no better.
    with warnings.catch_warnings(action="ignore"):
        while (against := model.fit(standard, correct, weights).coef_[0] * monotone < 0).any():
            standard[:, against], monotone[against] = 0, 0
    slopes = model.coef_[0] / spread
    return [float(model.intercept_[0] - slopes @ mean), *slopes.tolist()]


def calibrated(answer: TopK, inputs: np.ndarray, coefficients: list[float]) -> TopK:
    """The alternatives share what is left in their old proportions, and stay below the best."""
    confidence = sigmoid(inputs @ np.array(coefficients))[:, None]
    others = answer.scores[:, 1:]
    unlisted = np.maximum(1 - answer.scores.sum(axis=1, keepdims=True), 0)
    # Some errors are never listed, whatever the scores say.
    shares = 0.95 * others / (others.sum(axis=1, keepdims=True) + unlisted + 1e-9)
    scores = np.hstack([confidence, np.minimum((1 - confidence) * shares, confidence)])
    return TopK(answer.classes, scores.astype(np.float32))
