"""Levels 2 and 3 on simulated level-1 output."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.scale import class_sizes
from benchmarks.simulation import record_level1, shape_of, simulate
from features.target_rates import RATE_COLUMNS
from pipelines.fitting.held_out import held_out_cases
from pipelines.fitting.stages import fit_stack
from pipelines.fitting.state import FittedMember, Level1
from pipelines.members.outside import OutsideMember
from pipelines.model.evidence import member_answers
from pipelines.model.predictor import Predictor
from stacking.cross_fit import Problem
from taxostack_core.config import load_config
from taxostack_core.data.items import Items
from taxostack_core.numeric.topk import mix
from taxostack_core.numeric.vectors import unit_length
from taxostack_core.runtime.clock import Deadline
from taxostack_core.store.run_store import Run

pytestmark = pytest.mark.usefixtures("no_charts")

CLASSES = 20
SETTINGS = {
    "folds": {"count": 3},
    "evidence": {"id_prior": True, "id_window": 60},
    "stack": {"level2": ["lightgbm"], "level3": ["lightgbm"]},
}


@pytest.fixture(scope="module")
def planted():
    data = simulate(9000, 0.75 ** np.arange(CLASSES), run_length=150)
    is_test = np.arange(9000) % 3 == 0
    return data.take(np.flatnonzero(~is_test)), data.take(np.flatnonzero(is_test))


def cases_of(folder, train, **settings):
    run = Run(folder)
    state = record_level1(run, train, CLASSES, load_config(SETTINGS, **settings))
    return held_out_cases(run, state, Items.load(run, state.items))


def test_the_simulation_has_the_shape_of_cdiscount():
    data = simulate(50_000, class_sizes(None), run_length=700)
    shape = shape_of(data)
    assert shape["photos"] / shape["items"] == pytest.approx(1.75, abs=0.02)
    assert shape["repeats"] == pytest.approx(0.37, abs=0.01)
    assert shape["conflicting_hashes"] == pytest.approx(0.015, abs=0.002)
    for answer in member_answers(data.observed).values():
        assert (answer.best == data.labels).mean() == pytest.approx(0.75, abs=0.02)


def accuracies(folder, train, test, classes=CLASSES, **settings):
    run, config = Run(folder), load_config(SETTINGS, **settings)
    fit_stack(run, record_level1(run, train, classes, config), Deadline())
    model = Predictor(folder)
    layers = model.stack.layers(test.observed, model.index.look_up(test.observed))
    return {name: (top.best == test.labels).mean() for name, top in layers.items()}


def test_the_stack_beats_the_average_and_hashes_and_ids_each_add(planted, tmp_path):
    full = accuracies(tmp_path, *planted)
    assert full["level3"] > full["level2"] > full["blend"] + 0.03
    for without in ("hashes", "id_prior"):
        fewer = accuracies(tmp_path, *planted, evidence={without: False})
        assert full["level3"] > fewer["level3"] + 0.01


def test_class_frequency_counts_the_items_that_the_learners_do_not_sample(tmp_path):
    data = simulate(60_000, class_sizes(None)[:2400], run_length=150, knows_sizes=False)
    parts = [data.take(items) for items in np.split(np.arange(60_000), [50_000])]
    without, counted = (
        accuracies(
            tmp_path,
            *parts,
            classes=2400,
            stack={"max_items": 3_000},
            evidence={"hashes": False, "id_prior": False, "frequency": frequency},
        )["level3"]
        for frequency in (False, True)
    )
    assert counted > without + 0.005


@pytest.mark.parametrize("proposing", [True, False])
def test_an_items_label_never_reaches_its_own_features(planted, tmp_path, monkeypatch, proposing):
    """Target rates are counted from the other folds' rows. Those rows' candidates and blend
    weights may stem from this fold, so the rates are checked with one member and no proposals."""
    train, settings = planted[0].take(np.arange(600)), {}
    if not proposing:
        scores = dict([next(iter(train.observed.scores.items()))])
        train = replace(train, observed=replace(train.observed, scores=scores))
        settings = {"evidence": {"hashes": False, "neighbours": False}}
    vectors = np.random.default_rng(0).normal(size=(20_000, 8)).astype(np.float32)
    monkeypatch.setattr(
        "pipelines.fitting.held_out._Builder._vectors", lambda *_: {"looks": unit_length(vectors)}
    )
    monkeypatch.setattr(
        "benchmarks.simulation.assign_folds",
        lambda labels, *_: np.arange(len(labels), dtype=np.int16) % 3,
    )
    changed = np.arange(600) % 3 == 0
    relabelled = replace(
        train, labels=np.where(changed, (train.labels + 1) % CLASSES, train.labels)
    )
    before, after = (cases_of(tmp_path, data, **settings) for data in (train, relabelled))
    # Which constant columns are dropped depends on every fold.
    names = set(before.columns) & set(after.columns) - (set(RATE_COLUMNS) if proposing else set())

    def features(cases, items):
        rows = items[cases.item][cases.candidates.owner]
        table = dict(zip(cases.columns, cases.problem.tables()[0][rows].T, strict=True))
        priors = {name: column.values[rows] for name, column in cases.priors.items()}
        return {n: table[n] for n in names} | priors | {"classes": cases.candidates.classes[rows]}

    np.testing.assert_equal(features(before, changed), features(after, changed))
    for name in ("hash_total", "looks_votes", "id_share") if proposing else RATE_COLUMNS:
        assert not np.array_equal(features(before, ~changed)[name], features(after, ~changed)[name])


def test_an_item_whose_class_is_no_candidate_is_an_error(planted, tmp_path):
    train = planted[0].take(np.arange(1000))
    # No network proposes the extra class, and no photo repeats.
    unique = replace(train.observed, hashes=np.arange(len(train.observed.hashes)))
    hopeless = replace(
        train,
        observed=unique,
        labels=np.where(np.arange(1000) % 2, CLASSES, train.labels).astype(np.int32),
    )
    run = Run(tmp_path)
    summary = fit_stack(
        run, record_level1(run, hopeless, CLASSES + 1, load_config(SETTINGS)), Deadline()
    ).summary
    assert {"level2", "level3"} <= set(summary.layers)
    assert all(0.3 < values[0] <= 0.5 for values in summary.layers.values())
    assert summary.expected[0].accuracy <= 0.5


def test_no_time_for_the_trees_is_said_and_the_blend_answers(planted, tmp_path):
    run = Run(tmp_path)
    card = fit_stack(
        run, record_level1(run, planted[0], CLASSES, load_config(SETTINGS)), Deadline.after(0)
    )
    assert card.policy.layer == "blend"
    assert "Level 2 had no time for lightgbm." in card.summary.notes


def test_members_trained_once_reach_the_trees_as_the_one_that_they_learnt(planted, tmp_path):
    train, test = planted
    (first, one), (second, other) = test.observed.scores.items()
    alone = replace(
        train, observed=replace(train.observed, scores={first: train.observed.scores[first]})
    )
    run, config = Run(tmp_path), load_config(SETTINGS, stack={"routes": "both"})
    state = record_level1(run, alone, CLASSES, config)
    state.members.append(FittedMember(card=OutsideMember(name=second)))
    fit_stack(run, state, Deadline())
    model = Predictor(tmp_path)
    lookup = model.index.look_up(test.observed)
    together = model.stack.layers(test.observed, lookup)
    model.stack.card.weights, model.stack.card.trained_once = {first: 1}, []

    def stacked(scores):
        observed = replace(test.observed, scores={first: scores})
        return model.stack.layers(observed, lookup)["level3 joint"]

    expected = {
        "joint": stacked(mix([one, other])),
        "separate": mix([stacked(one), stacked(other)]),
    }
    for route, top in expected.items():
        np.testing.assert_allclose(
            together[f"level3 {route}"].scores[:, 0], top.scores[:, 0], atol=0.02
        )


def test_every_column_that_tells_candidates_apart_is_monotone(fitted_run):
    state = Level1.of(run := Run(fitted_run))
    cases = held_out_cases(run, state, Items.load(run, state.items))
    problems = [Problem(folder) for folder in run.units.glob("level3-*")]
    for problem in (cases.problem, *problems):
        table, monotone = problem.tables()[0], problem.rows()["monotone"]
        differs = (table != table[cases.candidates.offsets[cases.candidates.owner]]).any(axis=0)
        assert differs.sum() > 30 and monotone[differs].all()
    assert problems
