"""Retrains one level on confident predictions for unlabelled items.

Those items join every fold's training side and no held-out side, so no figure counts them.
"""

import sys
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from typer import Argument, Option

from features.observed import Observed
from pipelines.card import ModelCard
from pipelines.command import IdColumn, ImageColumn, RunFolder, Scores, column_options, run_command
from pipelines.held_out import write_labelled
from pipelines.members.training_set import Guessed
from pipelines.prediction.batches import Batch
from pipelines.prediction.predictor import Outside, Predictor, Request
from pipelines.report.table import summary_table
from pipelines.stages import fit_stack
from pipelines.state import Level1, Pseudo, relative
from taxostack_core import ragged
from taxostack_core.clock import Deadline
from taxostack_core.errors import UserError
from taxostack_core.progress import progress, say
from taxostack_core.readers import Data, read_new_catalog
from taxostack_core.run_store import Run, claim_run
from taxostack_core.scan import Scan, scan
from taxostack_core.storage import flatten
from taxostack_core.topk import TopK
from taxostack_core.workers import apart_from_trees

CONFIDENCE, ROUNDS = 0.8, 2


def pseudo_label(
    folder: str | Path,
    data: Data,
    level: int = 1,
    confidence: float = CONFIDENCE,
    rounds: int = ROUNDS,
    scores: tuple[Path, ...] = (),
    columns: dict[str, Any] | None = None,
) -> ModelCard:
    """Each round replaces the last round's pseudo-labels."""
    if level not in (1, 2, 3) or rounds < 1:
        raise UserError("The level must be 1, 2 or 3, and there must be at least one round.")
    with claim_run(folder) as run:
        state, predictor = Level1.of(run), Predictor(run.path)
        state.require_source_of(predictor.card)
        catalog = read_new_catalog(data, state.config.columns, columns)
        outside = predictor.outside(scores, catalog)
        scanned = scan(catalog, run, state.members.side, state.config.cache_gb)
        remembered = None
        for _ in range(rounds):
            predictor = Predictor(run.path, state.config.device)
            predictor.members.capacity = sys.maxsize
            # Trunks are frozen, so later rounds reuse their features.
            predictor.members.remembered |= remembered or {}
            remembered = {name: predictor.members.remembered[name] for name in state.members.trunks}
            items, labels, observed = _confident(predictor, scanned, outside, confidence)
            say(f"Pseudo-labelled {len(items):,} of {len(scanned.catalog):,} items")
            if level == 1:
                hashes = pd.unique(scanned.hashes)
                features = {
                    name: np.stack([remembered[name][key][: trunk.width] for key in hashes])
                    for name, trunk in state.members.trunks.items()
                }
                offsets, rows = ragged.select(scanned.catalog.offsets, items)
                guessed = Guessed(
                    scanned.pixels,
                    features,
                    scanned.photo[rows],
                    np.repeat(labels, np.diff(offsets)),
                )
                state = apart_from_trees(_refit, run, state, guessed)
                state.pseudo = None
            else:
                state.pseudo = Pseudo(level=level, cases=_store_cases(run, observed, labels))
            state.notes = [note for note in state.notes if not note.startswith("Retrained")]
            state.notes.append(
                f"Retrained at level {level} with {len(items):,} pseudo-labels, which no "
                "figure counts."
            )
            run.record("level1", state)
            card = fit_stack(run, state, Deadline())
        return card


def _confident(
    predictor: Predictor, scanned: Scan, outside: Outside, confidence: float
) -> tuple[np.ndarray, np.ndarray, Observed]:
    """The confident items, their predicted classes, and what the members say of them."""
    catalog, tops, parts = scanned.catalog, [], []
    with progress("Predicting", len(catalog)) as advance:
        for batch in Batch.of_scan(scanned):
            everything, card = np.arange(len(batch.catalog)), predictor.card
            parts.append(
                predictor.members.observe(
                    batch, everything, card.members.names, predictor.memory.banks, outside
                )
            )
            decided = predictor.decide(batch, Request(cascade=False), outside)
            decided.top.scores[decided.is_novel] = 0
            tops.append(decided.top)
            advance(len(everything))
    top = TopK.concatenate(tops)
    items = np.flatnonzero(top.scores[:, 0] >= max(confidence, 1e-6))
    if not len(items):
        raise UserError(
            f"No item reached a confidence of {confidence:g}, so the model is unchanged."
        )
    return items, top.best[items], Observed.concatenate(parts).take(items)


def _store_cases(run: Run, observed: Observed, labels: np.ndarray) -> str:
    unit = run.unit("pseudo", flatten(observed), labels)
    folder = unit.ensure(lambda aside: write_labelled(aside / "cases", observed, labels))
    return relative(run, folder / "cases")


def _refit(run: Run, state: Level1, guessed: Guessed) -> Level1:
    from pipelines.members.fitting import refit_members

    return refit_members(run, state, guessed)


def main(
    run_folder: RunFolder,
    data: Annotated[
        Path, Argument(metavar="UNLABELLED_DATA", help="Any labels in it are not read.")
    ],
    level: Annotated[int, Option(help="The level to retrain: 1, 2 or 3.")] = 1,
    confidence: Annotated[
        float, Option(help="The least confidence of a pseudo-label.")
    ] = CONFIDENCE,
    rounds: Annotated[int, Option(help="How often to predict and retrain.")] = ROUNDS,
    scores: Scores = None,
    image_column: ImageColumn = None,
    id_column: IdColumn = None,
) -> None:
    """Retrain on confident predictions for unlabelled items, and update the run."""
    names = column_options(image_column, id=id_column)
    print(
        summary_table(
            pseudo_label(run_folder, data, level, confidence, rounds, tuple(scores or ()), names)
        )
    )


if __name__ == "__main__":
    run_command(main)
