import errno
import os
from pathlib import Path

import bson
import numpy as np
import pandas as pd
import pytest

import taxostack
from pipelines import level1, level2, level3
from pipelines.command_line.app import run_command
from pipelines.fitting.state import Level1
from stacking.learners import LEARNERS
from taxostack_core.data.catalog import Catalog
from taxostack_core.data.items import Items
from taxostack_core.numeric.onnx_runner import OnnxEncoder
from taxostack_core.numeric.vectors import Affine
from taxostack_core.photos.sources import InMemory, Photos
from taxostack_core.store.run_store import Run
from tests.support import QUICK, kinds, manifest, units, write_photo

pytestmark = pytest.mark.usefixtures("few_rounds", "no_charts")


def test_every_member_and_layer_is_scored(model, drawn):
    result = model.evaluate(drawn[1])
    layers = result["layers"]
    assert set(model.card.stack.weights) | {
        "average",
        "level2",
        "level3",
        "level3 joint",
        "level3 separate",
    } <= set(layers)
    assert len(model.card.stack.level2.learner_part) == 5
    assert layers["level3"] > layers["average"] + 0.03
    assert abs(result["accuracy"] - result["mean_confidence"]) < 0.08
    unfamiliar, familiar = model.card.summary.expected
    assert unfamiliar.accuracy < familiar.low
    assert familiar.low - 0.06 < result["accuracy"] < familiar.high + 0.06


def test_shuffled_labels_give_chance_at_every_layer(drawn, tmp_path):
    table = manifest(drawn[0]).drop_duplicates("id")
    table["label"] = np.random.default_rng(0).permutation(np.arange(len(table)) % 4)
    settings = QUICK | {"embedding": True, "evidence": {"id_prior": True, "id_window": 16}}
    card = taxostack.fit(table, tmp_path, config=settings).card
    summary = card.summary
    assert list(card.stack.level2.learner_part) == list(card.stack.level3.learner_part) != []
    assert max(max(values) for values in summary.layers.values()) < 0.32
    assert all(estimate.low < 0.27 for estimate in summary.expected)


@pytest.mark.parametrize("sizes", [(1, 1), (15, 15), (1, 1, 3, 25)], ids=str)
def test_tiny_catalogues_work(tmp_path, sizes):
    for label, size in enumerate(sizes):
        for number in range(size):
            write_photo(tmp_path / f"data/{label}/{number}.png", 100 * label + number)
    networks = [{"name": "test_resnet", "size": 32, "pretrained": False}] * (sizes != (15, 15))
    model = taxostack.fit(
        tmp_path / "data",
        tmp_path / "run",
        config=QUICK,
        networks=networks,
        training={"max_epochs": 1},
    )
    rows = model.predict(tmp_path / "data", top_k=5, precision=0.95)
    assert len(rows) == sum(sizes) and set(rows.status) == {"review"}
    assert model.card.policy.layer == "blend"
    has_trees = model.card.stack.level2 is not None
    assert has_trees == (sizes != (1, 1))
    assert has_trees != any("Level 2 was not fitted" in note for note in model.card.summary.notes)


def test_a_change_reruns_only_what_depends_on_it(small, tmp_path):
    table = manifest(small[0])

    def new_units(data=table, **settings):
        before = units(tmp_path) if (tmp_path / "units").exists() else set()
        taxostack.fit(data, tmp_path, config=QUICK, **settings)
        return kinds(units(tmp_path) - before)

    assert {"photos", "trunk", "head", "lightgbm"} <= new_units()
    assert new_units() == set()
    assert new_units(stack={"level3": ["xgboost"]}) == {"xgboost"}
    assert new_units(evidence={"hashes": False}) == {"cases", "index", "lightgbm", "level3"}
    relabelled = new_units(table.assign(label=table.label.mask(table.id == table.id[0], "other")))
    assert {"head", "cases"} <= relabelled and "trunk" not in relabelled


def test_a_new_version_of_a_unit_keeps_the_units_before_it(small, tmp_path, monkeypatch):
    raised, unit = [], Run.unit

    def new_units():
        before = units(tmp_path) if raised else set()
        taxostack.fit(small[0], tmp_path, config=QUICK, networks=[NETWORK])
        return kinds(units(tmp_path) - before)

    def with_raised_version(run, kind, *inputs, version):
        return unit(run, kind, *inputs, version=version + (kind in raised))

    monkeypatch.setattr(Run, "unit", with_raised_version)
    assert {"trunk", "network_fold"} < new_units()
    raised.append("lightgbm")
    assert new_units() == {"lightgbm"}
    raised.append("cases")
    assert new_units() == {"cases", "lightgbm", "level3"}


def test_a_sorted_manifest_is_as_good_as_a_shuffled_one(drawn, tmp_path):
    table = manifest(drawn[0])
    ordered = table.sort_values("label", kind="stable")
    ordered = ordered.assign(id=pd.factorize(ordered.id)[0])
    results = [
        taxostack.fit(t, tmp_path / name, config=QUICK)
        for name, t in (("a", table), ("b", ordered))
    ]
    assert abs(np.diff([m.card.summary.expected[1].accuracy for m in results])) < 0.05
    assert abs(np.diff([m.evaluate(drawn[1])["accuracy"] for m in results])) < 0.05


def test_after_a_full_disk_anywhere_the_old_model_stands_and_the_fit_resumes(
    small, tmp_path, monkeypatch
):
    new = QUICK | {"seed": 1}
    expected = taxostack.fit(small[0], tmp_path / "whole", config=new).predict(small[1])
    old = taxostack.fit(small[0], tmp_path / "run", config=QUICK).predict(small[1])
    fsync, failed = os.fsync, 0

    def fails_at_third(descriptor):
        if next(countdown) == 0:
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", fails_at_third)
    for allowed in range(2, 40):
        countdown = iter(range(allowed, -999, -1))
        try:
            taxostack.fit(small[0], tmp_path / "run", config=new)
            break
        except OSError:
            failed += 1
            now = taxostack.load(tmp_path / "run").predict(small[1])
            assert now.equals(old) or now.equals(expected)
    assert failed >= 3 and not old.equals(expected)
    pd.testing.assert_frame_equal(taxostack.load(tmp_path / "run").predict(small[1]), expected)


def test_stage_commands_on_bson_end_in_a_submission(small, tmp_path, cli):
    def write(name, table, labelled):
        codes = {
            label: 1_000_010_653 + n
            for n, label in enumerate(sorted(set(manifest(small[0]).label)))
        }
        with (tmp_path / name).open("wb") as file:
            for item, rows in table.groupby("id"):
                record = {
                    "_id": int(item),
                    "imgs": [{"picture": (small[0].parent / p).read_bytes()} for p in rows.image],
                }
                file.write(
                    bson.encode(
                        record | ({"category_id": codes[rows.label.iloc[0]]} if labelled else {})
                    )
                )
        return tmp_path / name

    train, test = (write(f"{n}.bson", manifest(path), n == 0) for n, path in enumerate(small))
    (tmp_path / "c.toml").write_text(
        "pretrained = false\n[folds]\ncount = 2\n[training]\nmax_epochs = 1\n[stack]\nlevel2 "
        "= ['xgboost']\nlevel3 = ['xgboost']"
    )
    run, options = (
        tmp_path / "run",
        ["--preset", "cdiscount", "--backbone", "test_resnet", "--backbone", "test_convnext"],
    )
    assert (
        cli(
            train,
            "--out",
            run,
            "--config",
            tmp_path / "c.toml",
            *options,
            entry=lambda: run_command(level1.main),
        )[0]
        == 0
    )
    code, _, message = cli(run, entry=lambda: run_command(level3.main))
    assert code == 2 and "pipelines.level2" in message
    assert cli(run, entry=lambda: run_command(level2.main))[0] == 0
    assert "level3 separate" in cli(run, entry=lambda: run_command(level3.main))[1]
    assert cli("predict", run, test, "--out", tmp_path / "s.csv", "--submission")[0] == 0
    submission = pd.read_csv(tmp_path / "s.csv")
    assert list(submission) == ["_id", "category_id"]
    assert submission._id.tolist() == sorted(set(manifest(small[1]).id.astype(int)))
    assert submission.category_id.between(1_000_010_653, 1_000_010_664).all()


@pytest.mark.parametrize("level", [1, 2, 3])
def test_pseudo_labels_train_their_level_and_change_only_doubtful_answers(
    small, tmp_path, level, pseudo_labels_gain
):
    before = taxostack.fit(small[0], tmp_path, config=QUICK)
    unlabelled = manifest(small[1]).assign(label="never read")
    after = taxostack.pseudo_label(tmp_path, unlabelled, level=level, confidence=0.2, rounds=1)
    old, new = before.card.stack, after.card.self_trained.stack
    kept = [
        list(old.weights) == list(new.weights),
        old.level2 == new.level2,
        old.level3 == new.level3,
    ]
    assert kept[:level] == [True] * (level - 1) + [False]
    assert (after.card.stack, after.card.index_part) == (old, before.card.index_part)
    rows, changed = (model.predict(small[1]) for model in (before, after))
    is_sure = rows.confidence >= 0.8
    assert is_sure.any() and changed[is_sure].equals(rows[is_sure])
    accuracy = after.evaluate(small[1])["layers"]["self-trained"]
    assert accuracy > 0.5


def test_pseudo_labels_that_gain_nothing_leave_the_model(small, tmp_path, capsys):
    """Labels follow nothing in the photos, so a model can only repeat its guesses."""
    table = manifest(small[0]).drop_duplicates("id").drop_duplicates("image")
    table["label"] = np.random.default_rng(0).permutation(np.arange(len(table)) % 2)
    before = taxostack.fit(table, tmp_path, config=QUICK).card
    assert taxostack.pseudo_label(tmp_path, small[1], confidence=0.5).card == before
    assert "treated as unlabelled" in capsys.readouterr().err


def test_torch_work_can_run_in_a_child_as_on_macos(small, tmp_path, python):
    script = f"""
import sys, taxostack, taxostack_core.runtime.processes as processes
from types import SimpleNamespace
processes.sys = SimpleNamespace(platform="darwin")
model = taxostack.fit({str(small[0])!r}, "run", config={QUICK!r})
print(len(model.predict({str(small[1])!r})) > 0, "torch" in sys.modules, "lightgbm" in sys.modules)
"""
    (tmp_path / "script.py").write_text(script)
    assert python("script.py", cwd=tmp_path).stdout.split() == ["True", "False", "True"]
    assert {file.name for file in tmp_path.iterdir()} == {"script.py", "run"}


def test_missing_weights_stop_a_fit_before_any_training(small, tmp_path):
    networks = [
        {"name": "test_resnet", "size": 32, "pretrained": False},
        {"name": "test_convnext", "size": 32, "from_head": False},
    ]
    with pytest.raises(taxostack.UserError, match="pretrained weights of 'test_convnext'"):
        taxostack.fit(small[0], tmp_path, config=QUICK, networks=networks)
    assert not {"trunk", "network"} & kinds(units(tmp_path))


def test_auto_prints_its_plan_and_a_limit_stops_the_training(small, tmp_path, capsys):
    settings = QUICK | {
        "trunks": None,
        "pretrained": False,
        "training": {"max_epochs": 10**5, "patience": 10**5},
    }
    taxostack.fit(
        small[0],
        tmp_path,
        config=settings,
        preset="finetune",
        backbones="test_resnet",
        time_limit=50,
        unlabelled=small[1],
    )
    assert "Plan for 50s" in capsys.readouterr().err
    (curve,) = (member.curve for member in Level1.of(Run(tmp_path)).members if member.curve)
    assert 0 < curve[-1]["epoch"] < 10**4


NETWORK = {"name": "test_resnet", "size": 32, "pretrained": False, "from_head": False}


def test_a_network_without_time_is_left_out_and_not_cached(small, tmp_path):
    card = taxostack.fit(small[0], tmp_path, config=QUICK, networks=[NETWORK], time_limit=0.1).card
    assert [member.name for member in card.members] == ["test_resnet@32"]
    assert "tuned test_resnet@32 had no time to train, and was left out." in card.summary.notes
    finished = kinds(name for name in units(tmp_path) if "partial" not in name)
    assert not {"network", "network_fold"} & finished


def test_the_only_member_trains_though_its_time_has_gone(small, tmp_path):
    taxostack.fit(small[0], tmp_path, config=QUICK, trunks=[], networks=[NETWORK], time_limit=0.1)
    (member,) = Level1.of(Run(tmp_path)).members
    assert [("training" in point) for point in member.curve] == [False, True]


def test_a_plan_that_a_download_shrank_is_not_kept(small, tmp_path, monkeypatch):
    def plans(seconds):
        monkeypatch.setattr("pipelines.fitting.first_level.seconds_of", lambda _: seconds)
        taxostack.fit(small[0], tmp_path, config=QUICK, time_limit=600)
        return Level1.of(Run(tmp_path)).plan.seconds, "plan" in kinds(units(tmp_path))

    assert plans(100)[0] < 600 and not plans(100)[1]
    assert plans(0) == (600, True)


def test_two_networks_of_one_backbone_and_size_are_two_members(small, tmp_path):
    networks = [NETWORK, NETWORK | {"mode": "holdout"}, NETWORK]
    model = taxostack.fit(small[0], tmp_path, config=QUICK, networks=networks)
    names = ["tuned test_resnet@32", "tuned test_resnet@32 (2)"]
    assert [model.card.member(name).graph.copies for name in names] == [3, 1]
    assert set(names) < set(model.card.summary.layers)
    # The holdout network scores a fifth of the items, in whole groups. The stack has only those.
    stacked = len(set(model.folder.arrays(model.card.held_out_part)["item"]))
    assert 0.2 * model.card.summary.items - 1 <= stacked < 0.5 * model.card.summary.items


def test_a_learners_settings_are_in_its_key(small, tmp_path, monkeypatch):
    taxostack.fit(small[0], tmp_path, config=QUICK)
    before = units(tmp_path)
    monkeypatch.setitem(LEARNERS["lightgbm"].settings, "learning_rate", 0.05)
    taxostack.fit(small[0], tmp_path, config=QUICK)
    assert kinds(units(tmp_path) - before) == {"lightgbm", "level3"}


def test_photos_are_decoded_for_the_largest_backbone(small, tmp_path):
    trunks = [QUICK["trunks"][0] | {"size": 48}]
    model = taxostack.fit(small[0], tmp_path, config=QUICK, trunks=trunks, image_size=32)
    assert model.card.side == 48


def test_thin_classes_are_named_once_and_not_suspected(small, tmp_path, cli):
    photo = str(write_photo(tmp_path / "only.png"))
    extra = pd.DataFrame({"id": ["a", "b"], "image": [photo, "gone.png"], "label": ["One", "Lost"]})
    pd.concat([manifest(small[0]), extra]).to_csv(data := tmp_path / "m.csv", index=False)
    notes = taxostack.fit(data, tmp_path / "run", config=QUICK).card.summary.notes
    assert "No usable item, so never predicted: Lost." in notes
    assert sum(note.startswith("Too few items to check") and "One" in note for note in notes) == 1
    assert "One" not in set(pd.read_csv(tmp_path / "run/suspects.csv").label)


def test_a_fit_goes_on_without_its_pixel_cache(small, tmp_path):
    taxostack.fit(small[0], tmp_path / "run", config=QUICK)
    next(tmp_path.glob("run/units/photos-*/pixels")).unlink()
    models = [taxostack.fit(small[0], tmp_path / run, config=QUICK, seed=1) for run in ("run", "b")]
    assert models[0].card == models[1].card


@pytest.mark.parametrize("least_cosine", [0.5, 1.1])
def test_heads_learn_the_features_of_the_graph_that_predicts(
    small, tmp_path, monkeypatch, least_cosine
):
    monkeypatch.setattr("cnn.quantise.LEAST_COSINE", least_cosine)
    model = taxostack.fit(small[0], tmp_path, config=QUICK, int8=True, device="cpu")
    ((name, trunk),) = model.card.trunks.items()
    assert trunk.graph.int8 == (least_cosine < 1)
    state = Level1.of(run := Run(tmp_path))
    pixels = Items.load(run, state.items).scan.pixels[np.arange(20)]
    raw = OnnxEncoder.of(trunk.graph, model.folder)(pixels)
    predicted = Affine(**model.folder.arrays(trunk.projection_part))(raw)[:, : trunk.width]
    learnt = state.trunks[name].read(run, "features")[:20]
    np.testing.assert_allclose(predicted, learnt, atol=2e-3)


def test_photos_in_memory_fit_as_their_files_do(small, tmp_path, monkeypatch):
    table = manifest(small[0])
    items = table.groupby("id", sort=False)
    photos = Photos.of([InMemory(Path(path).read_bytes()) for path in table.image])
    ids, sizes, labels = list(items.groups), items.size().to_numpy(), items.label.first().tolist()
    catalog = Catalog.build("memory", ids, sizes, photos, labels)
    models = [taxostack.fit(table, tmp_path / "files", config=QUICK)]
    monkeypatch.setattr("pipelines.fitting.stages.read_catalog", lambda *_, **__: catalog)
    models.append(taxostack.fit(table, tmp_path / "memory", config=QUICK))
    pd.testing.assert_frame_equal(*(model.predict(small[1]) for model in models))
    stored = Items.load(run := Run(tmp_path / "memory"), Level1.of(run).items)
    assert stored.catalog.photos.read(3) == photos.read(3)
