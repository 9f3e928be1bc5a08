from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import taxostack
from pipelines.fitting.backbones import (
    CDISCOUNT_BACKBONES,
    CONVNEXT,
    DINO_BASE,
    DINO_SMALL,
    MOBILENET,
    RESNET18,
    Step,
)
from pipelines.fitting.planner import Planner
from taxostack_core.config import load_config
from taxostack_core.data.catalog import Catalog
from taxostack_core.runtime.clock import Deadline
from tests.support import QUICK, manifest

pytestmark = pytest.mark.usefixtures("few_rounds", "no_charts")


class TimedRunner:
    """Seconds a 224-pixel photo on an imagined machine, which cannot download SigLIP."""

    seconds = 0

    def __init__(self, spec):
        if "siglip" in spec.name:
            raise taxostack.UserError("no route")
        self.spec = spec

    def seconds_per_photo(self):
        seconds = {MOBILENET: 0.003, CONVNEXT: 0.016, DINO_SMALL: 0.02}.get(self.spec.name, 0.07)
        return seconds * (0.1 + 0.9 * (self.spec.size / 224) ** 2)


def plan_for(photos=2640, side=224, on_gpu=False, are_vits_good=True, **settings):
    config = load_config(**settings)
    deadline = Deadline.after(config.time_limit)
    with pytest.MonkeyPatch.context() as patch:
        for module in ("costs", "planner"):
            for pace in ("core_pace", "matrix_pace"):
                patch.setattr(f"pipelines.fitting.{module}.{pace}", lambda: 0.6)
        patch.setattr("pipelines.fitting.planner.seconds_per_gigaflop", lambda: 1e-3)
        catalog = replace(Catalog.of_uploads([[]] * photos), labels=np.arange(photos) % 40)
        planner = Planner(config, catalog, photos, side, on_gpu, deadline, TimedRunner)
        plan = planner.plan()
        planner.deadline = deadline.less(sum(plan.trunk_seconds))
        return planner.extended(plan, are_vits_good) if plan.is_open else plan


def test_plans_fit_the_limit_and_grow_with_it():
    plans = {limit: plan_for(time_limit=limit) for limit in (12, 50, 600, 6000)}
    assert all(sum(p.trunk_seconds) + p.stack_seconds <= limit for limit, p in plans.items())
    names = {limit: [trunk.name for trunk in plan.trunks] for limit, plan in plans.items()}
    assert names[12] == [MOBILENET] and names[50] == [CONVNEXT]
    assert names[600] == names[6000] == [MOBILENET, CONVNEXT, DINO_SMALL, CONVNEXT, DINO_BASE]
    assert [trunk.crop < 1 for trunk in plans[600].trunks] == [False, False, False, True, False]
    assert [len(plan.networks) for plan in plans.values()] == [0, 0, 0, 1]
    assert "siglip" in plans[6000].notes[0]
    without_vits = plan_for(time_limit=600, are_vits_good=False)
    assert len(without_vits.trunks) == 4 and "far behind" in without_vits.notes[0]


def test_a_plan_grows_by_the_time_that_its_trunks_really_took(monkeypatch):
    assert not plan_for(time_limit=600).networks
    monkeypatch.setattr(TimedRunner, "seconds", 5)
    assert plan_for(time_limit=600).networks


def test_short_of_time_large_classes_are_thinned_before_photos_shrink():
    plan = plan_for(time_limit=50)
    assert plan.trunks[0].size == 224 and 0.25 <= plan.kept_share < 1
    assert plan_for(time_limit=600).kept_share == 1


def test_one_stalled_timing_thins_no_class(monkeypatch):
    steady, stalls = TimedRunner.seconds_per_photo, [20]
    expected = plan_for(time_limit=600)
    monkeypatch.setattr(
        TimedRunner, "seconds_per_photo", lambda r: steady(r) * (stalls.pop() if stalls else 1)
    )
    plan = plan_for(time_limit=600)
    assert not stalls and (plan.kept_share, plan.trunks) == (1, expected.trunks)


def test_a_thinned_fit_keeps_small_classes_and_what_was_taught(small, tmp_path, monkeypatch):
    table, out = manifest(small[0]).drop_duplicates("image").drop(columns="id"), tmp_path / "run"
    table.loc[table.index[:2], "label"] = "Rare"
    taxostack.fit(table, out, config=QUICK)
    taxostack.add(out, table[-20:].assign(label=table.label.iloc[-1]))
    planned = Planner.plan
    monkeypatch.setattr(
        Planner, "plan", lambda p: planned(p).model_copy(update={"kept_share": 0.3})
    )
    model = taxostack.fit(table, out, config=QUICK, time_limit=600)
    assert 0.3 * len(table) <= model.card.summary.items <= 0.3 * len(table) + 21
    assert model.index.class_counts[model.taxonomy.labels.index("Rare")] == 2
    assert not model.card.added_items and "were thinned" in "".join(model.card.summary.notes)


@pytest.mark.parametrize(
    ("side", "name"),
    [(28, RESNET18), (64, RESNET18), (65, RESNET18), (80, RESNET18), (112, MOBILENET)],
)
def test_many_small_photos_of_any_size_get_a_network(side, name):
    (network,) = plan_for(35_000, side, time_limit=1200).networks
    assert (network.name, network.mode) == (name, "holdout") and network.size >= side


@pytest.mark.parametrize(("limit", "name"), [(120, MOBILENET), (600, MOBILENET), (1200, RESNET18)])
def test_many_thumbnails_get_the_network_that_the_time_can_train(limit, name):
    assert [network.name for network in plan_for(60_000, 28, time_limit=limit).networks] == [name]


def test_a_fit_stops_when_a_trial_leaves_nothing_to_gain(tmp_path, monkeypatch):
    for number in range(40):
        colour = (200 * (number % 2) + number, 0, 0)
        (folder := tmp_path / f"data/{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (16, 16), colour).save(folder / f"{number}.png")
    monkeypatch.setattr("pipelines.fitting.planner.MAIN", Step("test_resnet", 0, least=1))
    monkeypatch.setattr("pipelines.fitting.planner.QUICK", Step("test_resnet", 1e9))
    monkeypatch.setattr("pipelines.fitting.planner.FURTHER", [Step("test_convnext", 0, least=1)])
    settings = QUICK | {"trunks": None, "pretrained": False, "image_size": 32, "time_limit": 900}
    card = taxostack.fit(tmp_path / "data", tmp_path / "run", config=settings).card
    assert list(card.trunks) == ["test_resnet@32"] and len(card.members) == 2
    assert "Stopped early: no held-out photo is wrong." in card.summary.notes


def test_presets():
    assert not plan_for(preset="fast", time_limit=6000).networks
    assert [network.mode for network in plan_for(preset="finetune", time_limit=30).networks] == [
        "kfold"
    ]
    assert plan_for(photos=100, on_gpu=True, time_limit=600).networks[0].frozen == 0
    published = plan_for(preset="cdiscount")
    assert [(n.name, n.mode, n.frozen) for n in published.networks] == [
        (name, "once" if n else "kfold", 0) for n, name in enumerate(CDISCOUNT_BACKBONES)
    ]
