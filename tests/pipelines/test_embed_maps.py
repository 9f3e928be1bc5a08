"""The closed-form steps of an embedding, on simulated features."""

from dataclasses import replace

import numpy as np

from pipelines.embed.card import EmbedCard
from pipelines.embed.choice import TEXT_WEIGHTS, choose
from pipelines.embed.metrics import retrieval_metrics
from pipelines.embed.projection import Features, Projection, principal_student, whitened_axes
from taxostack_core.data.catalog import NO_LABEL

WIDTH, HELD_OUT = 160, np.arange(0, 100, 5)


def simulated(noise=1.0, nuisance=0.0):
    """100 classes of 6 items. `nuisance` lies on four axes, as lighting would."""
    random, labels = np.random.default_rng(0), np.arange(100).repeat(6)
    photos = random.normal(size=(100, WIDTH))[labels] + noise * random.normal(size=(600, WIDTH))
    photos[:, :4] += nuisance * random.normal(size=(600, 4))
    return Features(
        photos.astype(np.float32), np.zeros((600, 0), np.float32), labels, np.arange(600)
    )


def score(fitted_on, asked):
    student = principal_student(Projection(whitened_axes(fitted_on, 0, 0.5)), fitted_on)
    return retrieval_metrics(student.of_rows(asked), asked.labels)["map_at_r"]


def rows(features, kept):
    return Features(*(values[kept] for values in vars(features).values()))


def test_unlabelled_photos_bring_the_axes_of_their_classes():
    features = simulated(noise=1.5)
    is_seen = features.labels < 70
    is_asked = ~is_seen & (features.item % 2 == 0)
    given = replace(features, labels=np.where(is_seen, features.labels, NO_LABEL))
    asked = rows(features, is_asked)
    assert score(rows(given, ~is_asked), asked) > score(rows(given, is_seen), asked) + 0.15


def test_an_items_own_photos_show_what_to_ignore(monkeypatch):
    monkeypatch.setattr("pipelines.embed.projection.NEIGHBOUR_WEIGHT", 0)
    features = simulated(nuisance=10)
    alone = replace(features, labels=np.full(600, NO_LABEL))
    assert score(replace(alone, item=alone.item // 2), features) > score(alone, features) + 0.3


def test_fine_tuning_is_kept_only_if_it_helps_held_out_classes():
    frozen, better = simulated(noise=2), simulated(noise=1)
    # It has learnt its own classes perfectly, and lost the others.
    is_held = np.isin(frozen.labels, HELD_OUT)[:, None]
    photos = np.where(is_held, simulated(noise=3).photos, simulated(noise=0.1).photos)
    assert not choose(frozen, replace(frozen, photos=photos), HELD_OUT).is_tuned
    assert choose(frozen, better, HELD_OUT).is_tuned


def test_text_that_says_nothing_counts_least():
    noise = np.random.default_rng(1).normal(size=(600, 16)).astype(np.float32)
    features = replace(simulated(noise=1.5), sentences=noise)
    assert choose(features, features, HELD_OUT).text_weight == min(TEXT_WEIGHTS)


def test_the_migration_leaves_no_field_to_todays_default():
    released = "kind side columns graph map_part untrained untrained_map_part photos classes epochs"
    assert set(EmbedCard.migrations[1](dict.fromkeys(released.split()))) == set(
        EmbedCard.model_fields
    )
