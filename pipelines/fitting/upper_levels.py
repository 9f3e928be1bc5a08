"""Levels 2 and 3: trees say, for each (item, candidate), whether that is the class."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from features.columns import Column, FeatureTable
from features.table import level3_table
from pipelines.fitting.held_out import HeldOut, row_folds
from pipelines.fitting.layers import fit_layer, layer_card, write_problem
from pipelines.fitting.state import FittedLayer, Level1
from pipelines.model.card import StackCard
from pipelines.model.evidence import ITEMS_PER_CHUNK, layer_answers
from stacking.blending import mixture_weights
from stacking.cross_fit import Fitted, Problem, cross_fit
from taxostack_core.numeric import ragged
from taxostack_core.numeric.topk import TopK
from taxostack_core.runtime.clock import Deadline
from taxostack_core.store.files import read_json, write_json
from taxostack_core.store.run_store import Run

# Level 2 has the dearer learners, and level 3 is worth nothing without it.
LEVEL2_SHARE_OF_TIME = 0.65
# A handful of weights settle long before this many.
WEIGHT_ROWS = 100_000


@dataclass(frozen=True)
class Stacked:
    """The fitted trees, and every member's and layer's answer for each held-out case."""

    card: StackCard
    cases: HeldOut
    layers: dict[str, TopK]
    notes: list[str]


def fit_level2(run: Run, state: Level1, cases: HeldOut, deadline: Deadline) -> FittedLayer:
    """`state` is that of one modality, here and for level 3."""
    config, own = state.config, deadline.share(LEVEL2_SHARE_OF_TIME)
    fitted, notes = fit_layer(run, "Level 2", cases.problem, config.stack.level2, config, own)
    return FittedLayer(
        layer=layer_card(run, cases.columns, fitted) if fitted else None, notes=notes
    )


def fit_level3(
    run: Run,
    state: Level1,
    cases: HeldOut,
    below: FittedLayer,
    deadline: Deadline,
    pseudo: bool = False,
) -> Stacked:
    """It also sees level 2's predictions and the class priors. `pseudo` cases may train it."""
    config, routes = state.config, state.config.stack.routes
    stack = StackCard(**dict(cases.blend), routes=routes, rates_part=cases.rates_part)
    stack.trained_once = [member.card.name for member in state.members if not member.scores]
    answers, notes = dict(cases.answers), list(below.notes)
    if below.layer:
        learners = below.layer.learner_part
        lower = {name: cross_fit(run, cases.problem, name, config.seed, name) for name in learners}
        stack.level2 = layer_card(run, cases.columns, lower)
        scores = np.mean([learner.scores for learner in lower.values()], axis=0)
        answers |= layer_answers("level2", [(cases.candidates, scores)], routes)
        problem = _problem(run, cases, {name: lower[name].scores for name in lower}, pseudo)
        fitted, late = fit_layer(run, "Level 3", problem, config.stack.level3, config, deadline)
        notes += late
        if fitted:
            scores, weights = _weighted_mean(fitted, problem)
            answers |= layer_answers("level3", [(cases.candidates, scores)], routes)
            columns = read_json(problem.folder / "columns.json")
            stack.level3 = layer_card(run, columns, {name: fitted[name] for name in weights})
            stack.level3.weights = weights
    return Stacked(stack, cases, {n: top[: len(cases.item)] for n, top in answers.items()}, notes)


def _problem(run: Run, cases: HeldOut, lower: dict[str, np.ndarray], pseudo: bool) -> Problem:
    def chunks() -> Iterator[list[FeatureTable]]:
        for items in ragged.slices(len(cases.candidates.offsets) - 1, ITEMS_PER_CHUNK):
            candidates, rows = cases.candidates.of_items(items)
            priors = {n: Column(c.values[rows], c.monotone) for n, c in cases.priors.items()}
            tables = []
            for route, values in enumerate(cases.problem.tables()[:, rows]):
                level2 = FeatureTable(cases.columns, values)
                scores = {name: of_routes[route, rows] for name, of_routes in lower.items()}
                tables.append(level3_table(level2, scores, priors, candidates.offsets))
            yield tables

    def build(folder: Path) -> None:
        fold = row_folds(cases.candidates, cases.fold, pseudo)
        columns = write_problem(Problem(folder), chunks, cases.problem.rows()["target"], fold)
        write_json(folder / "columns.json", columns)

    return Problem(run.unit("level3", cases.problem.folder.name, lower, version=2).ensure(build))


def _weighted_mean(
    fitted: dict[str, Fitted], problem: Problem
) -> tuple[np.ndarray, dict[str, float]]:
    """Held-out scores under weights from the other folds, and the weights from all folds."""
    rows = problem.rows()
    scores = np.stack([learner.scores for learner in fitted.values()], axis=2)
    likelihoods = np.where(rows["target"][:, None] > 0, scores[0], 1 - scores[0])

    def weights(known: np.ndarray) -> np.ndarray:
        real = np.flatnonzero(known & (rows["fold"] >= 0))
        return mixture_weights(likelihoods[real[ragged.sample(len(real), WEIGHT_ROWS)]])

    mean = np.empty(scores.shape[:2], np.float32)
    for fold in np.unique(rows["fold"]):
        held = rows["fold"] == fold
        mean[:, held] = scores[:, held] @ weights(~held)
    final = weights(np.ones(len(likelihoods), bool)).tolist()
    return mean, {name: weight for name, weight in zip(fitted, final, strict=True) if weight}
