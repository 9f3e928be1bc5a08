"""Tree learners behind one protocol.

Column 0 of every table is the probability given by the layer below, and a learner fits only a
correction to it. On a table too small to learn from, it therefore repeats that layer.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol

import numpy as np

from stacking.tree_graphs import Scorer, as_graph, is_graph, of_catboost, of_treelite, open_graph
from stacking.tree_rows import TreeRows
from taxostack_core.numeric.probability import logit, sigmoid
from taxostack_core.runtime.openmp import require_openmp
from taxostack_core.runtime.threads import cores


class Learner(Protocol):
    """Fits trees as bytes, and loads those as a function from rows to probabilities."""

    @property
    def settings(self) -> dict[str, Any]:
        """All that decides the fit besides its rows, so that a change refits it."""

    @property
    def cost(self) -> float:
        """Time to fit, relative to the plain LightGBM."""

    def fit(self, rows: TreeRows) -> bytes: ...
    def load(self, model: bytes) -> Scorer: ...


def _start(table: np.ndarray) -> np.ndarray:
    # Bounded, so that strong evidence can overturn the layer below within the rounds allowed.
    return np.clip(logit(table[:, 0]), -6, 6)


def _treelite_margin(model: bytes) -> Scorer:
    """treelite imports in a fraction of the time that the training libraries take."""
    try:
        import treelite
    except OSError:
        require_openmp("treelite")
        raise

    trees = treelite.Model.deserialize_bytes(model)

    def margin(table: np.ndarray) -> np.ndarray:
        # -1 is all that OpenMP allows. treelite refuses more, and torchrun allows one.
        threads = -1 if len(table) > 2000 else 1
        return treelite.gtil.predict(trees, table, nthread=threads, pred_margin=True).ravel()

    return margin


def _margin(model: bytes) -> Scorer:
    return open_graph(model) if is_graph(model) else _treelite_margin(model)


def _boosted(margin: Scorer) -> Scorer:
    return lambda table: sigmoid(_start(table) + margin(table))


def _deepened(settings: dict[str, Any], rows: TreeRows) -> dict[str, Any]:
    return settings | {"max_depth": settings["max_depth"] + rows.extra_depth}


@dataclass(frozen=True)
class LightGBM:
    """Boosted trees that grow leaf by leaf."""

    settings: dict[str, Any]
    cost: float

    def fit(self, rows: TreeRows) -> bytes:
        import lightgbm
        import treelite

        settings = _deepened(self.settings, rows)
        # LightGBM grows leaf by leaf, so depth only sets the number of leaves.
        settings["num_leaves"] = 2 ** settings.pop("max_depth") - 1
        settings |= {
            "objective": "binary",
            "monotone_constraints": rows.monotone.tolist(),
            "feature_pre_filter": False,
            "deterministic": True,
            "force_col_wise": True,
            "num_threads": cores(),
            "seed": rows.seed,
            "verbosity": -1,
        }
        data = lightgbm.Dataset(
            rows.table, rows.target, weight=rows.weight, init_score=_start(rows.table)
        )
        trees = treelite.frontend.from_lightgbm(lightgbm.train(settings, data))
        return as_graph(list(of_treelite(trees)))

    def load(self, model: bytes) -> Scorer:
        return _boosted(_margin(model))


@dataclass(frozen=True)
class XGBoost:
    """Boosted trees that grow level by level."""

    settings: dict[str, Any]
    cost: float

    def fit(self, rows: TreeRows) -> bytes:
        import treelite
        import xgboost

        settings = _deepened(self.settings, rows) | {
            "objective": "binary:logistic",
            "monotone_constraints": tuple(rows.monotone.tolist()),
            # Training ignores this beside a base margin, but the saved model would add it.
            "base_score": 0.5,
            "nthread": cores(),
            "seed": rows.seed,
        }
        data = xgboost.QuantileDMatrix(
            rows.table,
            rows.target,
            weight=rows.weight,
            base_margin=_start(rows.table),
            max_bin=settings["max_bin"],
        )
        rounds = settings.pop("rounds")
        trees = treelite.frontend.from_xgboost(xgboost.train(settings, data, rounds))
        return as_graph(list(of_treelite(trees, is_strict=True)))

    def load(self, model: bytes) -> Scorer:
        return _boosted(_margin(model))


@dataclass(frozen=True)
class CatBoost:
    """Boosted trees with one split a level."""

    settings: dict[str, Any]
    cost: float

    def fit(self, rows: TreeRows) -> bytes:
        import catboost

        settings = _deepened(self.settings, rows) | {
            "loss_function": "Logloss",
            "monotone_constraints": rows.monotone.tolist(),
            # Constraints otherwise turn on shrinkage, which CatBoost refuses beside a baseline.
            "model_shrink_rate": 0,
            "thread_count": cores(),
            "random_seed": rows.seed,
            "allow_writing_files": False,
            "logging_level": "Silent",
        }
        data = catboost.Pool(
            rows.table, rows.target, weight=rows.weight, baseline=_start(rows.table)
        )
        with TemporaryDirectory() as folder:
            catboost.CatBoost(settings).fit(data).save_model(f"{folder}/model", "json")
            return as_graph(list(of_catboost(json.loads(Path(folder, "model").read_bytes()))))

    def load(self, model: bytes) -> Scorer:
        if is_graph(model):
            return _boosted(open_graph(model))
        import catboost

        trees = catboost.CatBoost().load_model(blob=model)
        return _boosted(lambda table: trees.predict(table, "RawFormulaVal", thread_count=cores()))


@dataclass(frozen=True)
class Forest:
    """A random forest, or extra trees, on what the layer below gets wrong."""

    settings: dict[str, Any]
    cost: float
    random_splits: bool

    def fit(self, rows: TreeRows) -> bytes:
        import treelite
        from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor

        settings = _deepened(self.settings, rows)
        settings["max_samples"] = min(len(rows.table) // 2 + 1, settings["max_samples"])
        forest = (ExtraTreesRegressor if self.random_splits else RandomForestRegressor)(
            **settings,
            bootstrap=True,
            monotonic_cst=rows.monotone,
            n_jobs=cores(),
            random_state=rows.seed,
        )
        forest.fit(rows.table, rows.target - rows.table[:, 0], rows.weight)
        trees = treelite.sklearn.import_model(forest)
        return as_graph(list(of_treelite(trees, scale=1 / trees.num_tree)))

    def load(self, model: bytes) -> Scorer:
        correction = _margin(model)
        return lambda table: np.clip(table[:, 0] + correction(table), 0, 1)


# Small, well-regularised trees for a fixed number of rounds, so that no rows are spent on stopping.
_LIGHTGBM = {
    "num_iterations": 80, "max_depth": 4, "learning_rate": 0.1, "lambda_l2": 10, "max_bin": 63,
    "min_data_in_leaf": 10, "min_sum_hessian_in_leaf": 0.3, "feature_fraction": 0.6,
}  # fmt: skip
_XGBOOST = {
    "rounds": 70, "max_depth": 4, "eta": 0.12, "lambda": 10, "max_bin": 64,
    "min_child_weight": 0.3, "subsample": 0.8, "colsample_bytree": 0.6,
}  # fmt: skip
_CATBOOST = {
    "iterations": 60, "max_depth": 5, "learning_rate": 0.15, "l2_leaf_reg": 10,
    "border_count": 32, "leaf_estimation_iterations": 1,
}  # fmt: skip
_FOREST = {
    "n_estimators": 32, "max_depth": 10, "min_samples_leaf": 8, "max_features": 0.25,
    "max_samples": 30_000,
}  # fmt: skip

LEARNERS: dict[str, Learner] = {
    "lightgbm": LightGBM(_LIGHTGBM, cost=1),
    "lightgbm_deep": LightGBM(_LIGHTGBM | {"max_depth": 6, "num_iterations": 50}, cost=1.3),
    "lightgbm_random": LightGBM(_LIGHTGBM | {"extra_trees": True}, cost=1),
    "xgboost": XGBoost(_XGBOOST, cost=1.2),
    "catboost": CatBoost(_CATBOOST, cost=3),
    "random_forest": Forest(_FOREST, cost=3, random_splits=False),
    "extra_trees": Forest(_FOREST, cost=1.5, random_splits=True),
}
