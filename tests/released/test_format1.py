"""What format 1's release stored, and what it answered. Never write the archive again.

`student` is a run with two trunks, their heads, the embedding member, a K-fold network, a student
and items from `add`. `added` is that run after `add` of a new class, which in format 1 removed the
student. `recipe` is a model folder with outside scores, a network trained once and both routes, and
`encoder` one from `embed fit`. Photos are synthetic. Weights are random, and mostly zero.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import taxostack
from pipelines import level2, level3
from pipelines.command_line.app import run_command
from pipelines.fitting.state import Level1
from pipelines.model.card import ModelCard
from taxostack_core.config import EvidenceSettings
from taxostack_core.photos import resizing
from tests.support import QUICK, kinds, manifest, units


@pytest.fixture
def released(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("format1.tar.xz"), tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("name", "run", "options"),
    [
        ("student", "student", {}),
        ("student-alone", "student", {"student": True}),
        ("added", "added", {}),
        ("recipe", "recipe", {"scores": ["data/text-test.parquet"]}),
    ],
)
def test_a_classifier_answers_as_it_did(released, name, run, options, monkeypatch):
    expected = pd.read_csv(f"answers/{name}.csv", dtype={"id": str}, keep_default_na=False)
    # The release resized with Pillow. SIMD rounds a few pixels apart, which can tip a tree's split.
    best = taxostack.load(run, "cpu").predict("data/test.csv", **options)
    pd.testing.assert_frame_equal(best, expected[best.columns], atol=0.025)
    monkeypatch.setattr(resizing, "HAS_SIMD", False)
    model = taxostack.load(run, "cpu")
    rows = model.predict("data/test.csv", top_k=3, **options)
    pd.testing.assert_frame_equal(rows, expected, atol=5e-3)
    layers = json.loads(Path(f"answers/{name}.json").read_text())
    assert model.evaluate("data/test.csv", **options)["layers"] == pytest.approx(layers)


def test_an_encoder_answers_as_it_did(released):
    rows = taxostack.embed.load("encoder", "cpu").encode("data/test.csv")
    expected = pq.read_table("answers/vectors.parquet").to_pandas(ignore_metadata=True)
    assert rows.id.tolist() == expected.id.tolist()
    np.testing.assert_allclose(np.stack(rows.vector), np.stack(expected.vector), atol=1e-3)


@pytest.mark.parametrize(
    ("stored", "file"), [(ModelCard, "student/model/model.json"), (Level1, "student/level1.json")]
)
def test_a_migration_leaves_no_field_to_todays_default(released, stored, file):
    old = json.loads(Path(file).read_text())
    new = stored.migrations[1](old.get("card", old))
    assert set(stored.model_fields) <= set(new)
    assert set(EvidenceSettings.model_fields) == set(new["evidence"]["settings"])


SETTINGS = QUICK | {"image_size": 16}


def test_later_commands_take_up_a_released_run(released, cli):
    taxostack.add("student", "data/more.csv")
    before = taxostack.load("student")
    for stage in (level3, level2, level3):
        assert cli("student", entry=lambda stage=stage: run_command(stage.main))[0] == 0
    after = taxostack.load("student")
    assert after.card.student == before.card.student
    assert list(after.card.stack.weights) == list(before.card.stack.weights)
    assert after.evaluate("data/more.csv")["accuracy"] == 1
    assert after.evaluate("data/test.csv")["accuracy"] > 0.6


def test_additions_without_a_record_stop_a_refit_until_they_are_safe(released, cli):
    stored, before = Path("added/model/model.json").read_text(), units(Path("added"))
    with pytest.raises(taxostack.UserError, match=r"would lose .* photos from `add`"):
        taxostack.fit("data/train.csv", "added", config=SETTINGS)
    code, _, message = cli("added", entry=lambda: run_command(level3.main))
    assert code == 2 and "would lose" in message
    assert Path("added/model/model.json").read_text() == stored
    assert kinds(units(Path("added")) - before) <= {"photos"}
    # One file is added again, and the other joins DATA, as format 1's manual advised.
    assert taxostack.add("added", "data/new-class.csv") == {"items": 0, "classes": 0}
    data = pd.concat([manifest("data/train.csv"), manifest("data/more.csv")])
    assert "Noise" in taxostack.fit(data, "added", config=SETTINGS).card.labels
