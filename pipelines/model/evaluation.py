"""Scores a model on labelled items. An unreadable item, or one of an unknown class, is an error."""

from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pipelines.model.loaded import LoadedModel, Outside, Request
from pipelines.model.rows import Decided
from pipelines.report.by_class import accuracy_by_level, class_figures
from pipelines.report.findings import Findings
from pipelines.report.page import require_harmless_report, write_report
from pipelines.report.summary import TARGETS, USUAL_TARGET, Coverage, Summary, estimate
from stacking.precision import is_under
from taxostack_core.data.batches import tracked
from taxostack_core.data.catalog import Catalog
from taxostack_core.data.taxonomy import Taxonomy
from taxostack_core.errors import UserError
from taxostack_core.runtime.progress import say


def evaluate(
    model: LoadedModel, catalog: Catalog, request: Request, outside: Outside, report: Path | None
) -> dict[str, Any]:
    model.check(request, catalog)
    if report:
        require_harmless_report(report, [catalog.source], f"{report.stem}-")
    known = len(model.taxonomy)
    catalog = catalog.coded_as(model.taxonomy.extended(catalog.taxonomy))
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
    parts, skipped, target = [], [], request.precision or USUAL_TARGET
    reported = replace(request, precision=target)
    right: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(catalog), bool))
    hashes, kept = np.zeros(len(catalog.photos), np.int64), np.zeros(len(catalog.photos), bool)
    start = 0
    for batch in tracked("Evaluating", catalog, model.batches(catalog)):
        parts.append(model.decide(batch, reported if report else request, outside))
        if len(batch.catalog) and not request.student:
            for items, answers in model.every_layer(batch, outside):
                for name, top in answers.items():
                    right[name][start + items] = top.best == batch.given.labels[items]
        skipped += batch.skipped
        hashes[batch.rows], kept[batch.rows] = batch.hashes[batch.photo], True
        start += len(batch)
    decided = Decided.concatenate(parts)
    top, rows = decided.top, model.rows(catalog.ids, decided, request)
    answered = Counter(filter(None, decided.answered_by))
    correct = top.best == catalog.labels
    is_seen = kept & (model.index.hash_table.uses(hashes) > 0)
    seen = np.isin(np.arange(len(catalog)), catalog.items_with(is_seen))
    decider = model.card.deciders.get(
        max(answered, key=answered.__getitem__, default=""), model.card
    )

    def figures(items: np.ndarray) -> dict[str, Any]:
        layers = {name: float(is_right[items].mean()) for name, is_right in right.items()}
        answers = top.best[items], catalog.labels[items], catalog.taxonomy
        by_class = class_figures(*answers)
        result = {
            "items": int(items.sum()),
            "accuracy": float(correct[items].mean()),
            "accuracy_by_level": accuracy_by_level(*answers),
            "macro_f1": float(by_class.f1.mean()),
            "mean_confidence": float(top.scores[items, 0].mean()),
            "unreadable": int((top.best[items] < 0).sum()),
            "unknown_class": int((catalog.labels[items] >= known).sum()),
            "layers": layers,
            "classes": by_class.to_dict("index"),
        }
        if request.precision:
            labels = catalog.labels[items]
            result |= _acceptance_figures(rows[items], correct[items], labels, catalog.taxonomy)
        return result

    result: dict[str, Any] = figures(np.ones(len(catalog), bool)) | {
        "layer_used": "student" if request.student else decider.policy.layer,
        "answered_by": dict(answered),
        "photos": int(kept.sum()),
        "seen_photos": int(is_seen.sum()),
    }
    views, notes = {"test set": ~seen}, []
    if seen.any():
        views = {name: items for name, items in (("unseen", ~seen), ("seen", seen)) if items.any()}
        result |= {name: figures(items) for name, items in views.items()}
        notes = [
            f"The model was trained on {is_seen.sum():,} of these {kept.sum():,} photos. The "
            f"{seen.sum():,} items that have one are scored apart, as seen."
        ]
        say(notes[0])

    def coverage(precision: float) -> Coverage:
        status = model.rows(catalog.ids, decided, replace(request, precision=precision)).status
        shares = [
            ((status[v] == "ok").mean(), (status[v] == "broader").mean()) for v in views.values()
        ]
        return Coverage(target=precision, shares=shares)

    if report:
        readable, items = catalog.with_photos(kept)
        summary = Summary(
            items=len(catalog),
            views=list(views),
            layers={name: [right[name][v].mean() for v in views.values()] for name in right},
            expected=[estimate(correct[v].mean(), int(v.sum())) for v in views.values()],
            coverage=[coverage(precision) for precision in sorted({*TARGETS, target})],
            notes=notes,
        )
        findings = Findings(
            title="Test results",
            summary=summary,
            layer=result["layer_used"],
            weights=decider.stack.weights,
            catalog=readable,
            hashes=hashes[kept],
            skipped=skipped,
            curves={},
            item=np.arange(len(items)),
            view=np.argmax(list(views.values()), axis=0)[items],
            decided=top[items],
            by_members=top[items],
            judged=readable.labels < known,
            target=target,
        )
        write_report(report, findings, f"{report.stem}-")
    return result


def _acceptance_figures(
    rows: pd.DataFrame, correct: np.ndarray, labels: np.ndarray, taxonomy: Taxonomy
) -> dict[str, float | None]:
    is_ok, is_broader = ((rows.status == status).to_numpy() for status in ("ok", "broader"))
    category = pd.Index(taxonomy.categories[0], dtype=str).get_indexer(pd.Index(rows.label))
    right = np.where(is_broader, is_under(labels, category, taxonomy), correct)
    figures: dict[str, float | None] = {}
    for suffix, accepted in (("", is_ok), ("_with_broader", is_ok | is_broader)):
        figures[f"precision{suffix}"] = float(right[accepted].mean()) if accepted.any() else None
        figures[f"coverage{suffix}"] = float(accepted.mean())
    return figures
