import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from stacking.blending import mixture_weights, route_weights
from stacking.cross_fit import Problem, cross_fit
from stacking.heads.discriminant import Moments
from stacking.learners import LEARNERS
from stacking.tree_graphs import as_graph, of_catboost, of_treelite, open_graph
from stacking.tree_rows import TreeRows
from taxostack_core.data.folds import NEVER_TRAINED_ON
from taxostack_core.numeric.probability import softmax
from taxostack_core.numeric.topk import TopK
from taxostack_core.numeric.vectors import Affine, top_of_softmax
from taxostack_core.store.files import read_json
from taxostack_core.store.run_store import Run


@pytest.mark.parametrize("name", LEARNERS)
def test_a_learner_corrects_the_layer_below_and_keeps_what_it_knew(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    table = random.random((6000, 3), np.float32)
    table[:, 1] = table[:, 1] > 0.8
    chance = np.where(table[:, 1], 1, table[:, 0])
    target = (random.random(6000) < chance).astype(np.float32)
    learner = LEARNERS[name]
    score = learner.load(learner.fit(TreeRows(table[:5000], target[:5000], np.array([0, 1, 0]), 0)))
    assert np.abs(score(table[5000:]) - chance[5000:]).mean() < 0.07
    assert score(table[table[:, 1] > 0]).mean() > 0.9
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", LEARNERS)
def test_sampling_the_easy_rows_of_a_large_table_leaves_probabilities_true(name):
    """Without their weights, the rows that are kept would give the rare answer 31%."""
    random = np.random.default_rng(0)
    is_rare = np.arange(220_000) % 2
    table = np.column_stack([np.where(is_rare, 0.02, 0.5), is_rare]).astype(np.float32)
    target = (random.random(len(table)) < np.where(is_rare, 0.1, 0.5)).astype(np.float32)
    examples = TreeRows.of(table, target, np.ones(len(table), bool), np.zeros(2, int), seed=1)
    assert len(examples.table) < 0.7 * len(table)
    score = LEARNERS[name].load(LEARNERS[name].fit(examples))
    assert score(table[:2]).tolist() == pytest.approx([0.5, 0.1], abs=0.015)


def test_graphs_score_as_the_libraries_do_also_at_thresholds(tmp_path):
    import catboost
    import lightgbm
    import treelite
    import xgboost

    random = np.random.default_rng(0)
    table = (random.integers(-9, 9, size=(3000, 4)) / 10).astype(np.float32)
    target = (table @ [1, -2, 3, 0] + random.normal(size=3000) > 0).astype(float)
    light = lightgbm.train(
        {"num_iterations": 5, "verbosity": -1}, lightgbm.Dataset(table, target - 0.5)
    )
    extreme = xgboost.train({"base_score": 0}, xgboost.DMatrix(table, target), 5)
    cat = catboost.CatBoost(
        {"iterations": 5, "loss_function": "Logloss", "allow_writing_files": False}
    )
    cat.fit(table, target, silent=True).save_model(tmp_path / "cat", "json")
    new = (random.integers(-18, 18, size=(3000, 4)) / 20).astype(np.float32)
    for trees, expected in (
        (of_treelite(treelite.frontend.from_lightgbm(light)), light.predict(new)),
        (of_treelite(treelite.frontend.from_xgboost(extreme), True), extreme.inplace_predict(new)),
        (of_catboost(read_json(tmp_path / "cat")), cat.predict(new, "RawFormulaVal")),
    ):
        np.testing.assert_allclose(open_graph(as_graph(list(trees)))(new), expected, atol=1e-5)


def test_rows_held_out_of_a_large_table_are_never_examples():
    table = np.column_stack([np.full(300_000, 0.01), np.arange(300_000)])
    known = np.arange(300_000) % 5 > 0
    examples = TreeRows.of(table, np.zeros(300_000), known, np.zeros(2), 0)
    assert known[examples.table[:, 1].astype(int)].all()
    assert examples.weight.sum() == pytest.approx(known.sum(), rel=0.02)


def problem_with(tmp_path, target, fold):
    problem = Problem(tmp_path)
    table = np.column_stack([np.full(len(target), 0.5), np.arange(len(target)) % 2])
    problem.write([table[None]], np.array(target), np.array(fold), np.zeros(2))
    return problem


def test_no_fold_is_scored_by_a_model_that_saw_it(tmp_path):
    """Each fold follows the opposite rule to the other, so honest scores are all wrong."""
    fold, is_odd = np.repeat([0, 1, NEVER_TRAINED_ON], 200), np.arange(600) % 2 == 1
    target = is_odd == (fold == 1)
    scores = cross_fit(
        Run(tmp_path), problem_with(tmp_path, target, fold), "lightgbm", 0, ""
    ).scores[0]
    assert np.abs(scores - target)[fold >= 0].min() > 0.9


def test_a_target_of_one_kind_cannot_be_fitted(tmp_path):
    fold = np.arange(40) % 2
    assert not problem_with(tmp_path, np.ones(40), fold).can_be_fitted()
    assert problem_with(tmp_path, np.arange(40) < 20, fold).can_be_fitted()


def test_mixture_weights_find_the_mixture_and_drop_the_useless():
    likelihoods = np.array([[0.9, 0.001, 0.001]] * 70 + [[0.001, 0.9, 0.001]] * 30)
    assert mixture_weights(likelihoods).tolist() == pytest.approx([0.7, 0.3, 0], abs=0.01)


@pytest.mark.parametrize("classes", [2, 5270])
def test_sparse_head_scores_are_the_top_of_the_softmax(classes):
    random = np.random.default_rng(0)
    head = Affine(
        random.normal(size=(8, classes)).astype(np.float32), np.full(classes, -200, np.float32)
    )
    features = random.normal(size=(30, 8))
    quick, plain = top_of_softmax(head(features)), TopK.from_dense(softmax(head(features)))
    np.testing.assert_array_equal(quick.classes, plain.classes)
    np.testing.assert_allclose(quick.scores, plain.scores, atol=1e-6)


def test_routes():
    scores = np.array([[0.8], [0.1], [0.3]])
    assert [
        route_weights(r, 3) @ scores[:, 0] for r in ("joint", "separate", "both")
    ] == pytest.approx([0.8, 0.2, 0.5])


def test_a_folds_head_from_subtracted_moments_is_scikit_learns_discriminant():
    random = np.random.default_rng(0)
    labels = np.arange(400) % 4
    features = (random.normal(size=(4, 6))[labels] + random.normal(size=(400, 6))).astype(
        np.float32
    )
    rows = np.arange(400)
    known = Moments.of(features, rows, labels, 5).without(
        Moments.of(features, rows[:100], labels[:100], 5)
    )
    head = known.classes.head(known.factor(0))
    reference = LinearDiscriminantAnalysis("lsqr").fit(features[100:], labels[100:])
    np.testing.assert_allclose(head.weight.T[:4], reference.coef_, atol=1e-3)
    np.testing.assert_array_equal(head(features).argmax(1), reference.predict(features))


@pytest.mark.parametrize("name", LEARNERS)
def test_no_learner_inverts_a_monotone_column(name):
    table = np.column_stack([np.full(2000, 0.5), np.arange(2000) % 2]).astype(np.float32)

    def gain(monotone):
        examples = TreeRows(table, 1 - table[:, 1], np.array([1, monotone]), 0)
        return np.diff(LEARNERS[name].load(LEARNERS[name].fit(examples))(table[:2])).item()

    assert gain(-1) < -0.5 and gain(1) > -1e-6
