"""What a person teaches with `add` wins, and no later command loses it."""

import shutil

import numpy as np
import pandas as pd
import pytest

import taxostack
from pipelines import level3
from pipelines.command_line.app import run_command
from pipelines.fitting import student_training
from tests.support import QUICK, manifest, write_photo

pytestmark = pytest.mark.usefixtures("no_charts")

SETTINGS = QUICK | {"pretrained": False}
NOTHING = {"items": 0, "classes": 0}


@pytest.fixture(scope="module")
def with_student(small, tmp_path_factory):
    out = tmp_path_factory.mktemp("student")
    taxostack.fit(small[0], out, config=SETTINGS)
    return taxostack.distil(out, backbone="test_resnet", size=32).folder.path.parent


@pytest.fixture
def run(with_student, tmp_path):
    return shutil.copytree(with_student, tmp_path / "run")


@pytest.fixture
def noise(tmp_path):
    """Five photos of a new class, and seven more of it."""
    for number in range(12):
        write_photo(tmp_path / f"{'new' if number < 5 else 'later'}/Noise/{number}.png", number)
    return tmp_path / "new", tmp_path / "later"


@pytest.fixture
def rerun_level3(run, cli):
    def call():
        code, _, message = cli(run, entry=lambda: run_command(level3.main))
        assert code == 0, message
        return taxostack.load(run)

    return call


def relabelled(small):
    """An item that shares its several photos with no other, under another class."""
    table = manifest(small[0])
    alone = table[~table.image.duplicated(keep=False) & table.id.duplicated(keep=False)]
    item = alone[alone.id == alone.id.iloc[0]]
    return item.assign(label=min(set(table.label) - set(item.label)))


def test_a_new_label_for_a_known_item_wins_from_then_on(run, small, rerun_level3):
    item, before = relabelled(small), taxostack.load(run)
    asked = pd.concat([item, item.assign(id=[f"photo {n}" for n in range(len(item))])])
    assert item.label.iloc[0] not in set(before.predict(item).label)
    assert taxostack.add(run, item) == {"items": 1, "classes": 0}
    assert taxostack.add(run, item) == NOTHING
    added = taxostack.load(run)
    assert added.predict(item, student=True).label.item() == item.label.iloc[0]
    for model in (added, rerun_level3(), taxostack.fit(small[0], run, config=SETTINGS)):
        rows = model.predict(asked, precision=0.999)
        assert set(zip(rows.label, rows.status, strict=True)) == {(item.label.iloc[0], "ok")}
    # Held out beside a copy of itself, the item would be easy.
    assert model.card.summary.items == before.card.summary.items


def test_taking_a_label_back_restores_the_heads(run, small):
    item, table = relabelled(small), manifest(small[0])

    def head():
        model = taxostack.load(run)
        return model.folder.arrays(model.card.member("test_resnet@32").part)["weight"]

    before = head()
    taxostack.add(run, item)
    assert np.abs(head() - before).max() > 0.02 * np.abs(before).max()
    assert taxostack.add(run, table[table.id == item.id.iloc[0]])["items"] == 1
    np.testing.assert_allclose(head(), before, atol=1e-3 * np.abs(before).max())
    assert taxostack.load(run).predict(item).label.item() != item.label.iloc[0]


def test_a_shared_photo_does_not_carry_a_label_to_other_items(run, small, tmp_path):
    table = manifest(small[0])
    sharing = table[table.id == relabelled(small).id.iloc[0]]
    photos = [str(write_photo(tmp_path / "own.png")), sharing.image.iloc[0]]
    taxostack.add(run, new := pd.DataFrame({"id": "new", "image": photos, "label": "Noise"}))
    labels = taxostack.load(run).predict(pd.concat([new, sharing])).label
    assert labels.tolist() == ["Noise", sharing.label.iloc[0]]


def test_added_classes_outlive_every_refit_and_their_files(run, small, noise, rerun_level3):
    items = taxostack.load(run).card.summary.items
    assert taxostack.add(run, noise[0]) == {"items": 5, "classes": 1}
    shutil.rmtree(noise[0])
    assert rerun_level3().evaluate(noise[1])["accuracy"] > 0.7
    shutil.rmtree(run / "units")
    shutil.rmtree(run / "model")
    model = taxostack.fit(small[0], run, config=SETTINGS)
    assert model.evaluate(noise[1])["accuracy"] > 0.7
    assert (model.card.summary.items, model.card.added_items) == (items + 5, 0)


@pytest.mark.parametrize("hashes", [True, False])
def test_a_repeated_add_counts_nothing_again(small, tmp_path, hashes):
    run = tmp_path / "run"
    classes = taxostack.fit(small[0], run, config=QUICK, evidence={"hashes": hashes}).card.labels
    photos = [str(write_photo(tmp_path / f"{number}.png", number)) for number in range(2)]
    rows = [(label, photos[0], label) for label in classes[:7]] + [("x", photos[1], classes[0])]
    table = pd.DataFrame(rows, columns=["id", "image", "label"])
    assert taxostack.add(run, table)["items"] > 0
    once = taxostack.load(run).card, (run / "taught/items.jsonl").read_text()
    assert taxostack.add(run, table) == NOTHING
    assert (taxostack.load(run).card, (run / "taught/items.jsonl").read_text()) == once


def test_a_student_stays_while_it_is_valid(run, small, rerun_level3, capsys):
    student = taxostack.load(run).card.student
    assert rerun_level3().card.student == student
    assert taxostack.pseudo_label(run, small[1], confidence=0.2, rounds=1).card.student == student
    model = taxostack.fit(small[0], run, config=SETTINGS, seed=1)
    assert model.card.student == student and len(model.predict(small[1], student=True))
    table, item = manifest(small[0]), relabelled(small)
    table.loc[item.index, "label"] = item.label
    assert taxostack.fit(table, run, config=SETTINGS).card.student is None
    assert "student was removed: labels that it learnt have changed" in capsys.readouterr().err


def test_a_student_is_scored_on_photos_that_it_did_not_learn(tmp_path, monkeypatch):
    for number in range(16):
        write_photo(tmp_path / f"data/{number // 2}/{number}.png", number)
    taxostack.fit(tmp_path / "data", tmp_path / "run", config=SETTINGS, training={"max_epochs": 1})

    jobs, train = [], student_training.train_classifier
    monkeypatch.setattr(
        student_training, "train_classifier", lambda job: jobs.append(job) or train(job)
    )
    model = taxostack.distil(tmp_path / "run", backbone="test_resnet", size=32)
    scored = model.folder.arrays(model.card.student.held_out_part)["truth/labels"]
    lessons, validation = jobs[0].samples, jobs[0].validation
    assert len(scored) == len(validation) == 16 - len(lessons) > 0
    assert not set(lessons.rows) & set(validation.rows)
    assert set(lessons.rows // 2) == set(range(8))
