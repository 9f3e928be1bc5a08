"""Between logits and probabilities."""

import numpy as np

# This floor keeps probabilities out of the subnormal range, where arithmetic is very slow.
LEAST_LOGIT = -60


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(np.maximum(logits - logits.max(axis=1, keepdims=True), LEAST_LOGIT))
    return powers / powers.sum(axis=1, keepdims=True)


def logit(probability: np.ndarray) -> np.ndarray:
    clipped = np.clip(probability, 1e-5, 1 - 1e-5)
    return np.log(clipped / (1 - clipped))


def sigmoid(margin: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.clip(margin, -30, 30)))


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """The divisor under which the labels are likeliest.

    A little of each label is spread over the other classes, as if a few were wrong, so that a
    spotless sample does not call for certainty.
    """
    from scipy.optimize import minimize_scalar

    doubt = 1 / (len(labels) + 2)

    def loss(log_temperature: float) -> float:
        chance = softmax(logits / np.float32(np.exp(log_temperature)))[
            np.arange(len(labels)), labels
        ]
        return float(-np.mean((1 - doubt) * np.log(chance + 1e-3) + doubt * np.log(1.001 - chance)))

    # The loss is flat at both ends, so a coarse search comes first.
    start = min(np.arange(-3.0, 9.0), key=loss)
    found = minimize_scalar(loss, bounds=(start - 1, start + 1), options={"xatol": 0.02})
    return float(np.exp(found.x))
