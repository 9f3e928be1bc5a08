"""Tree learners behind one protocol.

Column 0 of every table is the probability given by the layer below, and a learner fits only a
correction to it. On a table too small to learn from, it therefore repeats that layer.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

import numpy as np

from stacking.examples import Examples
from taxostack_core.topk import logit, sigmoid
from taxostack_core.workers import cores

Scorer = Callable[[np.ndarray], np.ndarray]
FOREST_SAMPLE_ROWS = 60_000


class Learner(Protocol):
    @property
    def cost(self) -> float:
        """Time to fit, relative to the plain LightGBM."""

    def fit(self, examples: Examples) -> bytes: ...
    def load(self, model: bytes) -> Scorer: ...


def _start(table: np.ndarray) -> np.ndarray:
    # Bounded, so that strong evidence can overturn the layer below within the rounds allowed.
    return np.clip(logit(table[:, 0]), -6, 6)


def _treelite_margin(model: bytes) -> Scorer:
    """treelite imports in a fraction of the time that the training libraries take."""
    import treelite

    trees = treelite.Model.deserialize_bytes(model)

    def margin(table: np.ndarray) -> np.ndarray:
        threads = cores() if len(table) > 2000 else 1
        return treelite.gtil.predict(trees, table, nthread=threads, pred_margin=True).ravel()

    return margin


def _boosted(margin: Scorer) -> Scorer:
    return lambda table: sigmoid(_start(table) + margin(table))


@dataclass(frozen=True)
class LightGBM:
    depth: int = 4
    rounds: int = 80
    random_splits: bool = False
    cost: float = 1

    def fit(self, examples: Examples) -> bytes:
        import lightgbm
        import treelite

        settings = {
            "objective": "binary",
            "learning_rate": 0.1,
            "num_leaves": 2 ** (self.depth + examples.extra_depth) - 1,
            "min_data_in_leaf": 10,
            "min_sum_hessian_in_leaf": 0.3,
            "lambda_l2": 10,
            "feature_fraction": 0.6,
            "extra_trees": self.random_splits,
            "max_bin": 63,
            "monotone_constraints": examples.rising.tolist(),
            "feature_pre_filter": False,
            "deterministic": True,
            "force_col_wise": True,
            "num_threads": cores(),
            "seed": examples.seed,
            "verbosity": -1,
        }
        data = lightgbm.Dataset(
            examples.table,
            examples.target,
            weight=examples.weight,
            init_score=_start(examples.table),
        )
        booster = lightgbm.train(settings, data, self.rounds)
        return treelite.frontend.from_lightgbm(booster).serialize_bytes()

    def load(self, model: bytes) -> Scorer:
        return _boosted(_treelite_margin(model))


@dataclass(frozen=True)
class XGBoost:
    cost: float = 1.2

    def fit(self, examples: Examples) -> bytes:
        import treelite
        import xgboost

        settings = {
            "objective": "binary:logistic",
            "eta": 0.12,
            "max_depth": 4 + examples.extra_depth,
            "min_child_weight": 0.3,
            "lambda": 10,
            "subsample": 0.8,
            "colsample_bytree": 0.6,
            "max_bin": 64,
            "monotone_constraints": tuple(examples.rising.tolist()),
            # Training ignores this beside a base margin, but the saved model would add it.
            "base_score": 0.5,
            "nthread": cores(),
            "seed": examples.seed,
        }
        data = xgboost.QuantileDMatrix(
            examples.table,
            examples.target,
            weight=examples.weight,
            base_margin=_start(examples.table),
            max_bin=64,
        )
        return treelite.frontend.from_xgboost(xgboost.train(settings, data, 70)).serialize_bytes()

    def load(self, model: bytes) -> Scorer:
        return _boosted(_treelite_margin(model))


@dataclass(frozen=True)
class CatBoost:
    cost: float = 3

    def fit(self, examples: Examples) -> bytes:
        import catboost

        model = catboost.CatBoost(
            {
                "loss_function": "Logloss",
                "iterations": 60,
                "learning_rate": 0.15,
                "depth": 5 + examples.extra_depth,
                "l2_leaf_reg": 10,
                "border_count": 32,
                "leaf_estimation_iterations": 1,
                "thread_count": cores(),
                "random_seed": examples.seed,
                "allow_writing_files": False,
                "logging_level": "Silent",
            }
        )
        data = catboost.Pool(
            examples.table, examples.target, weight=examples.weight, baseline=_start(examples.table)
        )
        model.fit(data)
        with TemporaryDirectory() as folder:
            model.save_model(f"{folder}/model")
            return Path(folder, "model").read_bytes()

    def load(self, model: bytes) -> Scorer:
        import catboost

        trees = catboost.CatBoost().load_model(blob=model)
        return _boosted(lambda table: trees.predict(table, "RawFormulaVal", thread_count=cores()))


@dataclass(frozen=True)
class Forest:
    random_splits: bool
    cost: float

    def fit(self, examples: Examples) -> bytes:
        import treelite
        from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor

        forest = (ExtraTreesRegressor if self.random_splits else RandomForestRegressor)(
            n_estimators=32,
            max_depth=10 + examples.extra_depth,
            min_samples_leaf=8,
            max_features=0.25,
            bootstrap=True,
            max_samples=min(len(examples.table) // 2 + 1, FOREST_SAMPLE_ROWS),
            n_jobs=cores(),
            random_state=examples.seed,
        )
        forest.fit(examples.table, examples.target - examples.table[:, 0], examples.weight)
        return treelite.sklearn.import_model(forest).serialize_bytes()

    def load(self, model: bytes) -> Scorer:
        correction = _treelite_margin(model)
        return lambda table: np.clip(table[:, 0] + correction(table), 0, 1)


LEARNERS: dict[str, Learner] = {
    "lightgbm": LightGBM(),
    "lightgbm_deep": LightGBM(depth=6, rounds=50, cost=1.3),
    "lightgbm_random": LightGBM(random_splits=True),
    "xgboost": XGBoost(),
    "catboost": CatBoost(),
    "random_forest": Forest(random_splits=False, cost=3),
    "extra_trees": Forest(random_splits=True, cost=1.5),
}
