"""A new kind is one class and one line in a registry."""

import shutil

import pandas as pd
import pytest

import taxostack
from features.sources import SOURCES
from pipelines import level2, level3
from pipelines.command_line.app import run_command
from pipelines.members import MEMBERS
from stacking.heads import HEADS
from tests.pipelines.plug_ins import BrandMember, NearestMean, ShelfEvidence
from tests.support import QUICK, manifest

pytestmark = pytest.mark.usefixtures("no_charts")


def with_columns(path):
    """Half of the items have a brand, which gives the class away. So does every item's shelf."""
    table = manifest(path)
    brand = table.label.where(table.id.astype(int) % 2 == 0, "")
    shelf = table.label.map(lambda label: sum(label.encode()))
    return table.assign(brand=brand, shelf=shelf)


def fitted_and_moved(path, folder):
    taxostack.fit(with_columns(path), folder / "run", config=QUICK)
    return taxostack.load(shutil.move(folder / "run/model", folder / "elsewhere"))


def test_a_member_of_whole_items_that_may_abstain(drawn, tmp_path, monkeypatch):
    monkeypatch.setitem(MEMBERS, "brand", BrandMember)
    model, test = fitted_and_moved(drawn[0], tmp_path), with_columns(drawn[1])
    assert isinstance(model.card.member("brand"), BrandMember)
    items = test.drop_duplicates("id")
    is_right = model.predict(test).label == items.label
    assert is_right[items.brand != ""].all() and 0.6 < is_right[items.brand == ""].mean() < 1
    assert model.evaluate(test)["layers"]["brand"] == pytest.approx((items.brand != "").mean())
    monkeypatch.delitem(MEMBERS, "brand")
    with pytest.raises(taxostack.UserError, match="no valid 'members'"):
        taxostack.load(tmp_path / "elsewhere")


def test_a_head(drawn, tmp_path, monkeypatch):
    monkeypatch.setitem(HEADS, "means", NearestMean())
    model, name = fitted_and_moved(drawn[0], tmp_path), "means on test_resnet@32"
    layers = model.evaluate(drawn[1])["layers"]
    assert layers[name] == pytest.approx(model.card.summary.layers[name][-1], abs=0.1)
    assert 3 / 12 < layers[name] != layers["test_resnet@32"]


def test_an_evidence_source(drawn, tmp_path, monkeypatch):
    monkeypatch.setitem(SOURCES, "shelf", ShelfEvidence)
    model, test = fitted_and_moved(drawn[0], tmp_path), with_columns(drawn[1])
    assert "on_shelf" in model.card.stack.level2.columns
    shelved, moved = (model.evaluate(t)["accuracy"] for t in (test, test.assign(shelf=0)))
    assert shelved > max(0.95, moved + 0.02)


def test_later_kinds_stay_off_in_an_older_run(run, model, drawn, monkeypatch, cli):
    monkeypatch.setitem(MEMBERS, "brand", BrandMember)
    monkeypatch.setitem(HEADS, "means", NearestMean())
    monkeypatch.setitem(SOURCES, "shelf", ShelfEvidence)
    pd.testing.assert_frame_equal(taxostack.load(run).predict(drawn[1]), model.predict(drawn[1]))
    for stage in (level2, level3):
        assert cli(run, entry=lambda stage=stage: run_command(stage.main))[0] == 0
    assert taxostack.load(run).card == model.card
