from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from taxostack_core.numeric import ragged
from taxostack_core.numeric.candidates import Candidates
from taxostack_core.numeric.probability import fit_temperature, softmax
from taxostack_core.numeric.topk import TopK, mix
from taxostack_core.numeric.vectors import nearest


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(-1, 8), st.integers(1, 9)), min_size=1))
def test_entries_are_summed_and_ranked(entries):
    top = TopK.from_entries(*np.array(entries).T, count=4)
    for row in range(4):
        sums = Counter()
        for owner, code, score in entries:
            sums[code] += score * (owner == row and code >= 0)
        expected = sorted((+sums).items(), key=lambda pair: (-pair[1], pair[0]))[:5]
        assert [
            pair for pair in zip(top.classes[row], top.scores[row], strict=True) if pair[0] >= 0
        ] == expected


def test_mixing_and_pooling_equal_the_dense_means():
    first, second = np.random.default_rng(0).dirichlet(np.ones(4), (2, 3))
    mixed = mix([TopK.from_dense(first), TopK.from_dense(second)], [3, 1]).pooled(
        np.array([0, 2, 3])
    )
    dense = 0.75 * first + 0.25 * second
    expected = TopK.from_dense(np.stack([dense[:2].mean(axis=0), dense[2]]))
    np.testing.assert_array_equal(mixed.classes, expected.classes)
    np.testing.assert_allclose(mixed.scores, expected.scores, atol=1e-6)


photos = st.lists(st.tuples(st.integers(0, 9), st.integers(-1, 9)), min_size=1, max_size=7)


@given(st.lists(photos, min_size=1, max_size=5))
def test_candidates_are_exactly_the_union_over_all_photos(items):
    offsets = ragged.offsets_of([len(item) for item in items])
    candidates = Candidates.union(
        offsets, np.hsplit(np.array([p for item in items for p in item]), 2)
    )
    for number, item in enumerate(items):
        own = candidates.classes[candidates.owner == number]
        assert own.tolist() == sorted({code for photo in item for code in photo} - {-1})
        rows = candidates.rows_of(np.full(11, number), np.arange(11))
        assert candidates.classes[rows[rows < len(candidates)]].tolist() == own.tolist()


@pytest.mark.parametrize("known", [3, 500, 40_013])
def test_nearest_is_exact(known):
    random = np.random.default_rng(0)
    queries, vectors = (
        random.normal(size=(count, 16)).astype(np.float32) for count in (600, known)
    )
    rows, _ = nearest(queries, vectors, 5)
    np.testing.assert_array_equal(rows[:, :known], np.argsort(-queries @ vectors.T)[:, :5])
    assert (rows[:, known:] == -1).all()


def test_temperature_is_recovered():
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (4000, 6))
    labels = np.array([random.choice(6, p=row) for row in softmax(logits)])
    assert fit_temperature(logits * 40, labels) == pytest.approx(40, rel=0.08)
