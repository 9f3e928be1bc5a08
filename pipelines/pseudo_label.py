"""Retrains one level on confident predictions for unlabelled items.

The model as fitted stays, and gives every confidence. What is retrained stands beside it, and only
chooses the class of items in doubt. So no pseudo-label can reach a calibration or a threshold.
"""

import sys
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from typer import Argument, Option

from features.observed import Observed
from pipelines.card import SELF_TRAINED, ModelCard, SelfTrained
from pipelines.command import (
    Encoding,
    IdColumn,
    ImageColumn,
    RunFolder,
    Scores,
    column_options,
    run_command,
)
from pipelines.evidence import with_familiarity
from pipelines.held_out import held_out_cases, write_labelled
from pipelines.items import Items
from pipelines.level2 import level2
from pipelines.level3 import level3
from pipelines.members.training_set import Guessed
from pipelines.prediction.batches import Batch
from pipelines.prediction.predictor import Outside, Predictor
from pipelines.publish import expected_accuracy, report_held_out
from pipelines.report.page import require_harmless_report
from pipelines.report.table import summary_table
from pipelines.state import Level1, Pseudo, relative
from stacking.policy import LAYERS, overruled
from taxostack_core import ragged
from taxostack_core.clock import Deadline
from taxostack_core.errors import UserError
from taxostack_core.progress import progress, say
from taxostack_core.readers import Data, read_new_catalog
from taxostack_core.run_store import Run, claim_run
from taxostack_core.scan import Scan, scan
from taxostack_core.storage import flatten, nest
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
        require_harmless_report(run.path / "report.html", [catalog.source])
        outside = predictor.outside(scores, catalog)
        scanned = scan(catalog, run, state.members.side, state.config.cache_gb)
        # A training photo has a real label already.
        is_new = predictor.memory.hash_table.uses(scanned.hashes) == 0
        is_new &= ~np.isin(scanned.hashes, predictor.card.placeholders)
        if not is_new.any():
            say(f"Every photo in {catalog.source} was trained on, so the model is unchanged.")
            return predictor.card
        scanned = scanned.with_photos(is_new)
        items, remembered = Items.load(run, state.items), None
        for _ in range(rounds):
            predictor = Predictor(run.path, state.config.device)
            predictor.members.capacity = sys.maxsize
            # Trunks are frozen, so later rounds reuse their features.
            predictor.members.remembered |= remembered or {}
            remembered = {name: predictor.members.remembered[name] for name in state.members.trunks}
            chosen, labels, observed = _confident(predictor, scanned, outside, confidence)
            say(f"Pseudo-labelled {len(chosen):,} of {len(scanned.catalog):,} items")
            retrained = state.model_copy(deep=True, update={"pseudo": None})
            if level == 1:
                hashes = pd.unique(scanned.hashes)
                features = {
                    name: np.stack([remembered[name][key][: trunk.width] for key in hashes])
                    for name, trunk in state.members.trunks.items()
                }
                offsets, rows = ragged.select(scanned.catalog.offsets, chosen)
                guessed = Guessed(
                    scanned.pixels,
                    features,
                    scanned.photo[rows],
                    np.repeat(labels, np.diff(offsets)),
                )
                retrained = apart_from_trees(_refit, run, retrained, guessed)
            else:
                retrained.pseudo = Pseudo(level=level, cases=_store_cases(run, observed, labels))
            note = (
                f"Retrained at level {level} with {len(chosen):,} pseudo-labels. They may change "
                "answers that are in doubt, and raise no confidence or figure."
            )
            card = _with_self_trained(run, predictor.card, state, retrained, items, level, note)
        return card


def _with_self_trained(
    run: Run, card: ModelCard, state: Level1, retrained: Level1, items: Items, level: int, note: str
) -> ModelCard:
    layer = max(card.policy.layer, LAYERS[level - 1], key=LAYERS.index)
    unused = dict.fromkeys(LAYERS[LAYERS.index(layer) + 1 :], ())
    retrained.config = retrained.config.changed(stack=unused)
    stacked = level3(run, retrained, level2(run, retrained, items, Deadline()), items, Deadline())
    if layer not in stacked.layers:
        raise UserError(f"There are too few items, or no learners, to retrain {layer}.")
    card.members, names = card.members.as_fitted(), {}
    for kind in ("heads", "networks"):
        own = getattr(card.members, kind)
        for name, member in getattr(retrained.members, kind).items():
            if member != own.get(name):
                names[name] = f"{name}, {SELF_TRAINED}"
                own[names[name]] = member
    stack = stacked.card
    stack.weights = {names.get(name, name): weight for name, weight in stack.weights.items()}
    stack.trained_once = [names.get(name, name) for name in stack.trained_once]
    card.self_trained = SelfTrained(stack=stack, layer=layer)
    # The pseudo-labels came from a model that saw every fold. So held-out items can show a
    # loss, but a gain may be a leak.
    cases = held_out_cases(run, state, items)
    before = TopK(**nest(run.model.arrays(card.held_out_part))["cascade"])
    after = overruled(before, stacked.layers[layer].best)
    estimates = zip(*(expected_accuracy(top, cases.truth) for top in (before, after)), strict=True)
    card.summary.expected = [min(pair, key=lambda e: e.accuracy) for pair in estimates]
    card.summary.notes = [*(n for n in card.summary.notes if not n.startswith("Retrained")), note]
    run.model.publish(card, run.parts)
    report_held_out(run, card, state, items, cases, before)
    return card


def _confident(
    predictor: Predictor, scanned: Scan, outside: Outside, confidence: float
) -> tuple[np.ndarray, np.ndarray, Observed]:
    """The confident items, their predicted classes, and what the members say of them."""
    catalog, card, tops, parts = scanned.catalog, predictor.card, [], []
    stack, policy = predictor.self_trained or predictor.stack, card.policy
    layer = (card.self_trained or policy).layer
    with progress("Predicting", len(catalog)) as advance:
        for batch in Batch.of_scan(scanned):
            everything = np.arange(len(batch.catalog))
            observed = predictor.members.observe(
                batch, everything, card.members.names, predictor.memory.banks, outside
            )
            recall = predictor.memory.recall(observed)
            answer = with_familiarity(stack.layers(observed, recall, layer)[layer], recall)
            top = policy.decide({policy.layer: answer}, cascade=False)
            top.scores[recall.closeness() < card.least_closeness] = 0
            tops.append(top)
            parts.append(observed)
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
    encoding: Encoding = None,
) -> None:
    """Retrain on confident predictions for unlabelled items, and update the run."""
    names = column_options(image_column, id=id_column, encoding=encoding)
    print(
        summary_table(
            pseudo_label(run_folder, data, level, confidence, rounds, tuple(scores or ()), names)
        )
    )


if __name__ == "__main__":
    run_command(main)
