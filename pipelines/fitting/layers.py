"""One layer of trees: stores its rows, and fits its learners in turn as far as time allows."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress

import numpy as np

from features.columns import FeatureTable
from pipelines.model.card import LayerCard
from stacking.cross_fit import Fitted, Problem, cross_fit, is_fitted
from stacking.learners import LEARNERS
from taxostack_core.config import Config
from taxostack_core.runtime.clock import Deadline
from taxostack_core.store.run_store import Run

# A first guess for one fit of the plain LightGBM; the measured time then replaces it.
SECONDS_PER_CELL = 1.2e-7
IMPORT_SECONDS = 1.2  # Of a tree library, on two cores.


def fit_layer(
    run: Run,
    title: str,
    problem: Problem,
    learners: Sequence[str],
    config: Config,
    deadline: Deadline,
) -> tuple[dict[str, Fitted], list[str]]:
    """The fitted learners, and notes on what could not be fitted."""
    if learners and not problem.can_be_fitted():
        return {}, [
            f"{title} was not fitted: there are too few right or wrong candidates to learn from."
        ]
    seconds_per_cost = problem.tables()[0].size * (len(problem.folds()) + 1) * SECONDS_PER_CELL
    fitted = {}
    for name in dict.fromkeys(learners):
        is_cached, cost = is_fitted(run, problem, name, config.seed), LEARNERS[name].cost
        if is_cached or seconds_per_cost * cost + IMPORT_SECONDS < deadline.left:
            started = time.time()
            fitted[name] = cross_fit(
                run, problem, name, config.seed, f"{title}: {name}", config.cluster
            )
            seconds_per_cost = seconds_per_cost if is_cached else (time.time() - started) / cost
    left_out = [name for name in learners if name not in fitted]
    return fitted, [f"{title} had no time for {', '.join(left_out)}."] if left_out else []


def layer_card(run: Run, columns: Iterable[str], fitted: dict[str, Fitted]) -> LayerCard:
    parts = {name: run.parts.put(learner.model, "trees") for name, learner in fitted.items()}
    return LayerCard(columns=list(columns), learner_part=parts)


def write_problem(
    problem: Problem,
    chunks: Callable[[], Iterator[list[FeatureTable]]],
    target: np.ndarray,
    fold: np.ndarray,
) -> dict[str, int]:
    """A chunk has some rows of each table. Returns the columns kept, as FeatureTable.monotone.

    Most columns are constant when items have one photo and no repeats, and those are dropped.
    """
    first = next(chunks())[0]
    varies = np.any([(chunk[0].values != first.values[0]).any(axis=0) for chunk in chunks()], 0)
    varies[0] = True
    kept = {name: first.monotone[name] for name in compress(first.names, varies)}
    selected = (np.stack([table.select(list(kept)) for table in chunk]) for chunk in chunks())
    problem.write(selected, target, fold, np.array(list(kept.values())))
    return kept
