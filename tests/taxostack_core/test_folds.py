import tracemalloc

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from taxostack_core.data.folds import assign_folds
from taxostack_core.data.lookalikes import lookalike_folds
from taxostack_core.numeric.vectors import unit_length


@given(
    st.lists(st.tuples(st.integers(0, 6), st.integers(0, 25)), min_size=1, max_size=80),
    st.integers(2, 6),
)
def test_groups_stay_whole_and_no_fold_is_needlessly_empty(pairs, count):
    labels, groups = np.array(pairs).T
    fold = assign_folds(labels, groups, count, 0)
    assert len(set(zip(groups, fold, strict=True))) == len(set(groups))
    assert len(set(fold)) == min(count, len(set(groups)))


@given(st.lists(st.integers(0, 6), min_size=1, max_size=80), st.integers(2, 6))
def test_each_class_is_spread_evenly(labels, count):
    labels = np.array(labels)
    fold = assign_folds(labels, np.arange(len(labels)), count, 0)
    assert all(
        np.ptp(np.bincount(fold[labels == label], minlength=count)) <= 1 for label in set(labels)
    )


def test_memory_is_not_groups_times_classes():
    labels = np.random.default_rng(0).integers(5270, size=200_000)
    tracemalloc.start()
    assign_folds(labels, np.arange(len(labels)), 5, 0)
    assert tracemalloc.get_traced_memory()[1] < 250 * len(labels)
    tracemalloc.stop()


def bursts(random, classes=4, per_class=6, size=8, blur=0.5):
    burst = np.repeat(np.arange(classes * per_class), size)
    centres = random.normal(size=(burst.max() + 1, 64))
    return (
        burst,
        burst // per_class,
        unit_length(centres[burst] + blur * random.normal(size=(len(burst), 64))),
    )


def folds_of(labels, vectors, photo=None, **options):
    items = np.arange(len(labels))
    photo = items if photo is None else photo
    return lookalike_folds(
        labels, items, np.arange(len(labels) + 1), photo, vectors, 3, 0, **options
    )


def folds_per(groups, fold):
    return len(set(zip(groups, fold, strict=True))) / len(set(groups))


def test_bursts_share_a_fold_in_one_view_and_not_in_the_other():
    burst, labels, vectors = bursts(np.random.default_rng(0))
    unfamiliar, familiar = folds_of(labels, vectors).assignment
    assert folds_per(burst, unfamiliar) == 1
    assert folds_per(burst, familiar) > 2


def test_repeats_share_a_fold_even_under_different_labels():
    random = np.random.default_rng(0)
    photo = random.integers(150, size=300)
    labels = np.where(random.random(300) < 0.05, 0, photo % 3)
    assert (
        folds_per(
            photo, folds_of(labels, unit_length(random.normal(size=(150, 64))), photo).assignment[0]
        )
        == 1
    )


def test_a_placeholder_photo_does_not_swallow_the_catalogue():
    random = np.random.default_rng(0)
    items, vectors = np.arange(300), unit_length(random.normal(size=(301, 64)))
    photo = np.column_stack([items, np.full(300, 300)]).ravel()
    folds = lookalike_folds(items % 5, items, np.arange(301) * 2, photo, vectors, 3, 0)
    assert np.bincount(folds.assignment[0]).min() > 50
    assert len(set(folds.groups)) < 100


def test_unlabelled_photos_set_how_coarse_the_groups_are():
    random = np.random.default_rng(0)
    burst, labels, vectors = bursts(random, size=12)
    alike = unit_length(vectors + 0.08 * random.normal(size=vectors.shape))
    unlike = unit_length(random.normal(size=vectors.shape))
    assert folds_per(burst, folds_of(labels, vectors, unlabelled=alike).assignment[0]) > 2
    assert folds_per(burst, folds_of(labels, vectors, unlabelled=unlike).assignment[0]) < 1.4


def test_no_cut_follows_labels():
    """Three bursts, in each of which two labels alternate. Five folds need further cuts."""
    burst, _, vectors = bursts(np.random.default_rng(0), 1, 3, size=40, blur=0.1)
    items = np.arange(len(burst))
    groups = lookalike_folds(items % 2, items, np.arange(121), items, vectors, 5, 0).groups
    assert all(len(set(groups[items % 2 == label])) >= 5 for label in (0, 1))
    assert (np.bincount(groups, items % 2) / np.bincount(groups))[groups].std() < 0.2
