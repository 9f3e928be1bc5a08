"""Labels that say nothing must not look as if they did."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw

import taxostack
from stacking.policy import LAYERS
from tests.support import QUICK, manifest, write_photo

ALL_KINDS_OF_TREES = {"level2": ["lightgbm", "catboost", "extra_trees"], "level3": ["xgboost"]}


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    monkeypatch.setattr("pipelines.fitting.publish.write_report", lambda *_: None)


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    """Photos of three kinds in turn, each kind a tight cluster."""
    folder, random = tmp_path_factory.mktemp("shapes"), np.random.default_rng(0)
    for number in range(240):
        image = Image.new("RGB", (32, 32), tuple(random.integers(205, 255, 3).tolist()))
        fill = tuple((random.integers(20, 80, 3) + 150 * np.eye(3, dtype=int)[number % 3]).tolist())
        circle = *random.integers(12, 20, 2).tolist(), int(random.integers(6, 12))
        ImageDraw.Draw(image).regular_polygon(circle, (3, 4, 24)[number % 3], 0, fill)
        image.save(folder / f"{number}.png")
    return np.array([str(folder / f"{number}.png") for number in range(240)])


def fitted(folder, photos, labels, **settings):
    table = pd.DataFrame({"id": range(len(photos)), "image": photos, "label": labels})
    return taxostack.fit(table, folder, config=QUICK, **settings).card


def holds(card, chance):
    return [estimate.low <= chance <= estimate.high for estimate in card.summary.expected]


def test_intervals_hold_chance_and_trees_are_seldom_chosen(shapes, tmp_path):
    held, layers = [], []
    for size, classes, seeds in ((12, 2, 4), (30, 2, 10), (60, 4, 5), (240, 4, 3)):
        for seed in range(seeds):
            # Labels in turn balance out within each cluster, which is the hardest case.
            labels = np.arange(size) % classes
            labels = np.random.default_rng(seed).permutation(labels) if seed % 3 == 2 else labels
            photos = np.roll(shapes, -21 * seed)[:size]
            card = fitted(tmp_path, photos, labels, seed=seed, folds={"count": 5})
            held += holds(card, 1 / classes)
            layers.append(card.policy.layer)
            assert max(estimate.low for estimate in card.summary.expected) < 1 / classes + 0.08
    assert np.mean(held) >= 0.9
    # Each of two levels passes its test by luck one time in twenty.
    assert layers.count("blend") >= 0.9 * len(layers)


@pytest.mark.parametrize(("distinct", "copies"), [(1, 30), (40, 2)])
def test_photos_under_two_labels_teach_no_tree_to_invert(shapes, tmp_path, distinct, copies):
    photos = np.tile(shapes[:distinct], copies)
    labels = np.arange(len(photos)) * 2 // len(photos)
    card = fitted(tmp_path, photos, labels, stack=ALL_KINDS_OF_TREES)
    assert all(holds(card, 0.5)) and card.policy.layer == "blend"
    assert max(max(card.summary.layers[layer]) for layer in LAYERS) < 0.62


@pytest.mark.parametrize("level", [1, 2])
def test_pseudo_labels_on_the_training_photos_raise_nothing(pseudo_labels_gain, tmp_path, level):
    photos = [write_photo(tmp_path / f"train/{n % 4}/{n}.png", n) for n in range(120)]
    # Half come again byte for byte, and half in another format.
    for number, photo in enumerate(photos):
        (tmp_path / "new").mkdir(exist_ok=True)
        Image.open(photo).save(tmp_path / f"new/{number}.{'png' if number % 2 else 'bmp'}")
    before = taxostack.fit(tmp_path / "train", tmp_path / "run", config=QUICK)
    after = taxostack.pseudo_label(tmp_path / "run", tmp_path / "new", level=level, confidence=0.01)
    assert after.card.self_trained and "with 60 pseudo-labels" in after.card.summary.notes[-1]
    assert all(holds(after.card, 0.25))
    for old, new in zip(before.card.summary.expected, after.card.summary.expected, strict=True):
        assert new.accuracy <= old.accuracy
    assert (after.card.policy, after.card.held_out_part) == (
        before.card.policy,
        before.card.held_out_part,
    )
    old, new = (model.predict(tmp_path / "new").confidence for model in (before, after))
    assert (new <= old).all()


def test_a_placeholder_is_named_and_counts_as_absent(small, tmp_path, capsys):
    table, blank = manifest(small[0]), str(write_photo(tmp_path / "no-image.png"))
    items = table.drop_duplicates("id")
    second, alone = items[::2].assign(image=blank), items[:20].assign(image=blank)
    padded = pd.concat([table, second, alone.assign(id="9" + alone.id)])
    clean = taxostack.fit(table, tmp_path / "clean", config=QUICK)
    model = taxostack.fit(padded, tmp_path / "padded", config=QUICK)
    assert capsys.readouterr().err.count("no-image.png appears") == 1
    assert model.card.summary == clean.card.summary
    rows = model.predict(padded, precision=0.6).reset_index(drop=True)
    expected = clean.predict(table, precision=0.6).reset_index(drop=True)
    pd.testing.assert_frame_equal(rows[:-20], expected, atol=1e-3)
    assert set(rows.status[-20:]) == {"unreadable"}


def test_a_spotless_catalogue_is_accepted_as_one_with_a_wrong_label_is(shapes, tmp_path):
    labels, new = np.arange(210) % 3, pd.DataFrame({"image": shapes[210:]})
    for wrong in (0, 1):
        labels[0] = wrong
        card = fitted(tmp_path, shapes[:210], labels, folds={"count": 5})
        assert card.summary.expected[0].accuracy == pytest.approx(1 - wrong / 210)
        assert (taxostack.load(tmp_path).predict(new, precision=0.95).status == "ok").mean() > 0.8
