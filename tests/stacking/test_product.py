import numpy as np
import pytest

from stacking.product import FLOOR, Product, fit_product
from taxostack_core.data.taxonomy import Taxonomy
from taxostack_core.numeric.probability import softmax
from taxostack_core.numeric.topk import TopK, mix


def test_the_product_follows_its_formula():
    first, second = np.array([0.6, 0.3, 0.1]), np.array([0.02, 0.5, 0.48])
    parts = [TopK.from_dense(scores[None]) for scores in (first, second)]
    taxonomy = Taxonomy.of(["a > b > c", "a > d > e", "f"])
    pooled = Product(2, (0.1, 0.2, 0.3), -1)(parts, [0.75, 0.25], taxonomy)
    mean, top_level = np.array([0.31, 0.4, 0.29]), np.array([0.71, 0.71, 0.29])
    factors = 1 + np.array([first, second, mean, mean, top_level]).T / FLOOR
    terms = (factors ** [1.5, 0.5, 0.1, 0.2, 0.3]).prod(axis=1)
    assert pooled.classes.tolist() == [[1, 0, 2, -1, -1]]
    expected = terms[[1, 0, 2]] / (terms.sum() + np.exp(-1))
    assert pooled.scores[0, :3] == pytest.approx(expected, 1e-4)


def test_independent_members_are_multiplied_and_noise_earns_nothing():
    random, taxonomy = np.random.default_rng(0), Taxonomy.of("abcde")
    labels = random.integers(5, size=5_000)
    parts = [
        TopK.from_dense(softmax(1.5 * (random.normal(size=(5_000, 5)) + lead * np.eye(5)[labels])))
        for lead in (1.5, 1.5, 0)
    ]
    product, weights = fit_product(parts, labels, taxonomy)
    assert product.power * weights == pytest.approx([1, 1, 0], abs=0.15)
    multiplied, averaged = product(parts, weights, taxonomy), mix(parts[:2])
    assert (multiplied.best == labels).mean() > (averaged.best == labels).mean()
