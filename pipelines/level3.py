"""Level 3: a second layer of trees, which also sees class priors. It ends with the model."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from features.columns import Table
from pipelines.card import StackCard
from pipelines.command import RunFolder, run_command
from pipelines.evidence import layer_answers, level3_inputs
from pipelines.held_out import HeldOut, held_out_cases
from pipelines.items import Items
from pipelines.layer import fit_layer, layer_card
from pipelines.problem import write_problem
from pipelines.publish import Stacked, publish
from pipelines.report.page import require_harmless_report
from pipelines.report.table import summary_table
from pipelines.state import Level1, Level2
from pipelines.succession import current_model, require_additions_kept
from stacking.blending import mixture_weights
from stacking.cross_fit import Fitted, Problem, cross_fit
from taxostack_core import ragged
from taxostack_core.clock import Deadline
from taxostack_core.errors import UserError
from taxostack_core.run_store import Run, claim_run
from taxostack_core.storage import digest, read_json, write_json

WEIGHT_ROWS = 100_000
ROWS_PER_CHUNK = 50_000


def level3(run: Run, state: Level1, below: Level2, items: Items, deadline: Deadline) -> Stacked:
    config, routes = state.config, state.config.stack.routes
    cases = held_out_cases(run, state, items)
    stack = StackCard(
        weights=cases.weights,
        routes=routes,
        rates_part=cases.rates_part,
        trained_once=[name for name in state.members.names if name not in state.scores],
    )
    answers, notes = dict(cases.answers), [*state.notes, *below.notes]
    if below.layer:
        lower = {
            n: cross_fit(run, cases.problem, n, config.seed, n) for n in below.layer.learner_part
        }
        stack.level2 = layer_card(run, cases.columns, lower)
        scores = np.mean([learner.scores for learner in lower.values()], axis=0)
        answers |= layer_answers("level2", [(cases.candidates, scores)], routes)
        problem = _problem(run, state, cases, {name: lower[name].scores for name in lower})
        fitted, more_notes = fit_layer(
            run, "Level 3", problem, config.stack.level3, config, deadline
        )
        notes += more_notes
        if fitted:
            scores, weights = _weighted_mean(fitted, problem)
            answers |= layer_answers("level3", [(cases.candidates, scores)], routes)
            columns = read_json(problem.folder / "columns.json")
            stack.level3 = layer_card(run, columns, {name: fitted[name] for name in weights})
            stack.level3.weights = weights
    real = {name: top[: len(cases.item)] for name, top in answers.items()}
    return Stacked(stack, cases, real, notes)


def _problem(run: Run, state: Level1, cases: HeldOut, lower: dict[str, np.ndarray]) -> Problem:
    def build(folder: Path) -> None:
        inputs = [
            level3_inputs(dict(zip(lower, scores, strict=True)), cases.priors, cases.candidates)
            for scores in zip(*lower.values(), strict=True)
        ]

        def chunks() -> Iterator[list[Table]]:
            for rows in ragged.slices(len(cases.candidates), ROWS_PER_CHUNK):
                pairs = zip(inputs, cases.problem.tables()[:, rows], strict=True)
                yield [upper[rows].beside(Table(cases.columns, below)) for upper, below in pairs]

        fold = cases.row_folds(bool(state.pseudo and state.pseudo.level == 3))
        kept = write_problem(Problem(folder), chunks, cases.problem.rows()["target"], fold)
        write_json(folder / "columns.json", kept)

    unit = run.unit("level3", cases.problem.folder.name, lower)
    return Problem(unit.ensure(build))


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


def main(run_folder: RunFolder) -> None:
    """Fit level 3 on the run's level 2, and write the model and the report."""
    with claim_run(run_folder) as run:
        state = Level1.of(run)
        below = Level2.model_validate(run.recorded("level2", "python -m pipelines.level2"))
        if below.level1 != digest(run.recorded("level1", "")):
            raise UserError("Level 1 has changed. Run `python -m pipelines.level2` again first.")
        require_harmless_report(run.path / "report.html", [])
        items, old = Items.load(run, state.items), current_model(run)
        if old and old.memory_part != state.includes:
            require_additions_kept(run, items.scan, state.placeholders)
        card = publish(run, state, items, level3(run, state, below, items, Deadline()))
        print(summary_table(card))


if __name__ == "__main__":
    run_command(main)
