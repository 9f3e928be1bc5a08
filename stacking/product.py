"""A weighted product of probabilities, for members that go by unlike evidence.

In a mean, a member cannot speak against a class. In a product (a logarithmic opinion pool), a
photo can rule out what the title leaves open. The members' mean gives three more factors: for the
class, for its parent and for its top-level category.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from taxostack_core.data.taxonomy import Taxonomy
from taxostack_core.numeric.probability import softmax
from taxostack_core.numeric.topk import TOP, TopK, mix

# The probability that stands in for a class outside a member's five. Set on held-out listings.
FLOOR = 0.003
RIVALS = 12  # The classes that are weighed, by the members' mean.
PENALTY = 2.0  # On the exponents, by judgement.


@dataclass(frozen=True)
class Product:
    """A member's exponent is `power` times its weight. `unlisted` is the other classes' logit."""

    power: float
    of_mean: tuple[float, ...]
    unlisted: float

    def __call__(self, parts: Sequence[TopK], weights: Sequence[float], taxonomy: Taxonomy) -> TopK:
        classes, factors = _log_factors(parts, taxonomy)
        exponents = np.append(self.power * np.array(weights), self.of_mean).astype(np.float32)
        chances = _chances(factors @ exponents, classes, self.unlisted)[:, :-1]
        rows = np.arange(len(classes))[:, None]
        return TopK.from_entries(rows, classes, chances, len(classes), TOP)


def fit_product(
    parts: Sequence[TopK], labels: np.ndarray, taxonomy: Taxonomy
) -> tuple[Product, np.ndarray]:
    """With the weights under which the labels are likeliest: a conditional logit."""
    from scipy.optimize import minimize

    classes, factors = _log_factors(parts, taxonomy)
    factors, is_true = factors.reshape(classes.size, -1).astype(float), classes == labels[:, None]
    truth = np.column_stack([is_true, ~is_true.any(axis=1)])

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        chances = _chances((factors @ values[:-1]).reshape(classes.shape), classes, values[-1])
        excess = chances - truth
        slopes = np.append(excess[:, :-1].ravel() @ factors, excess[:, -1].sum())
        total = -np.log(chances[truth]).sum() + PENALTY * values @ values / 2
        return total / len(labels), (slopes + PENALTY * values) / len(labels)

    count = factors.shape[1]
    start, bounds = np.append(np.full(count, 1 / count), 2), [(1e-6, None)] * count + [(None, None)]
    found = minimize(loss, start, jac=True, bounds=bounds, tol=1e-5).x
    exponents, (*of_mean, unlisted) = found[: len(parts)], found[len(parts) :].tolist()
    return Product(float(exponents.sum()), tuple(of_mean), unlisted), exponents / exponents.sum()


def _log_factors(parts: Sequence[TopK], taxonomy: Taxonomy) -> tuple[np.ndarray, np.ndarray]:
    """Each row's rival classes, and rows x rivals x factors."""
    mean = mix(parts, width=RIVALS)
    factors = [np.column_stack([*map(part.score_of, mean.classes.T)]) for part in parts]
    factors.append(mean.scores)
    for codes in taxonomy.families[:, mean.classes]:
        factors.append(np.einsum("rij,rj->ri", codes[:, :, None] == codes[:, None], mean.scores))
    return mean.classes, np.log1p(np.stack(factors, axis=2) / np.float32(FLOOR))


def _chances(logits: np.ndarray, classes: np.ndarray, unlisted: float) -> np.ndarray:
    listed = np.where(classes >= 0, logits, -np.inf)
    return softmax(np.pad(listed, ((0, 0), (0, 1)), constant_values=unlisted))
