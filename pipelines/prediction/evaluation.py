"""Scores a model on labelled items. An unreadable item, or one of an unknown class, is an error."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pipelines.card import Summary
from pipelines.prediction.batches import read_batches, tracked
from pipelines.publish import estimate
from pipelines.report.findings import Findings
from pipelines.report.page import write_report
from stacking.precision import is_under
from taxostack_core.catalog import Catalog
from taxostack_core.errors import UserError
from taxostack_core.output import require_harmless
from taxostack_core.progress import say
from taxostack_core.topk import TopK

if TYPE_CHECKING:
    from pipelines.prediction.predictor import Outside, Predictor, Request


def evaluate(
    predictor: "Predictor",
    catalog: Catalog,
    request: "Request",
    outside: "Outside",
    report: Path | None,
) -> dict[str, Any]:
    predictor.check(request)
    if report:
        require_harmless(report, (".html",), [catalog])
    known = len(predictor.taxonomy)
    catalog = catalog.coded_as(predictor.taxonomy.extended(catalog.taxonomy))
    if (catalog.labels >= known).all():
        raise UserError(
            f"No label in {catalog.source} is a class of this model: it has "
            f"'{catalog.taxonomy.labels[known]}', and the model has '{catalog.taxonomy.labels[0]}'."
        )
    if strangers := catalog.taxonomy.labels[known:]:
        say(
            f"Classes that the model lacks count as errors ({len(strangers):,}): "
            f"{', '.join(strangers[:3])}"
        )
    tops, frames, skipped, hashes = [], [], [], []
    right: dict[str, int] = {}
    kept = np.zeros(len(catalog.photos), bool)
    batches = read_batches(catalog, predictor.card.members.side)
    for batch in tracked("Evaluating", catalog, batches):
        decided = predictor.decide(batch, request, outside)
        tops.append(decided.top)
        frames.append(predictor.rows(batch, decided, request))
        if len(batch.catalog) and not request.student:
            for name, top in predictor.every_layer(batch, outside).items():
                right[name] = right.get(name, 0) + int((top.best == batch.catalog.labels).sum())
        skipped += batch.skipped
        hashes.append(batch.hashes[batch.photo])
        kept[batch.rows] = True
    top, rows = TopK.concatenate(tops), pd.concat(frames, ignore_index=True)
    correct = top.best == catalog.labels
    layers = {name: count / len(catalog) for name, count in right.items()}
    result: dict[str, Any] = {
        "items": len(catalog),
        "accuracy": float(correct.mean()),
        "mean_confidence": float(top.scores[:, 0].mean()),
        "unreadable": int((top.best < 0).sum()),
        "unknown_class": int((catalog.labels >= known).sum()),
        "layer_used": "student" if request.student else predictor.card.policy.layer,
        # A level that could not be fitted answers with the one below.
        "layers": dict(layers),
    }
    for level, below in (("level2", "blend"), ("level3", "level2")) if layers else ():
        result["layers"].setdefault(level, result["layers"][below])
    if request.precision:
        result |= _acceptance_figures(rows, correct, catalog)
    if report:
        readable, items = catalog.with_photos(kept)
        summary = Summary(
            items=len(catalog),
            views=["test set"],
            layers={name: [value] for name, value in layers.items()},
            expected=[estimate(correct, np.arange(len(correct)))],
            notes=[],
        )
        findings = Findings(
            title="Test results",
            summary=summary,
            layer=result["layer_used"],
            weights=predictor.card.stack.weights,
            catalog=readable,
            hashes=np.concatenate(hashes),
            skipped=skipped,
            curves={},
            item=np.arange(len(items)),
            view=np.zeros(len(items), int),
            decided=top[items],
            by_members=top[items],
        )
        write_report(report, findings, f"{report.stem}-")
    return result


def _acceptance_figures(
    rows: pd.DataFrame, correct: np.ndarray, catalog: Catalog
) -> dict[str, float | None]:
    is_ok, is_broader = ((rows.status == status).to_numpy() for status in ("ok", "broader"))
    category = pd.Index(catalog.taxonomy.categories[0], dtype=str).get_indexer(pd.Index(rows.label))
    right = np.where(is_broader, is_under(catalog.labels, category, catalog.taxonomy), correct)
    figures: dict[str, float | None] = {}
    for suffix, accepted in (("", is_ok), ("_with_broader", is_ok | is_broader)):
        figures[f"precision{suffix}"] = float(right[accepted].mean()) if accepted.any() else None
        figures[f"coverage{suffix}"] = float(accepted.mean())
    return figures
