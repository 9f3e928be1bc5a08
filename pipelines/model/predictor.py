"""The one predictor behind the Python API, the command line and the server."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from pipelines.model.evaluation import evaluate
from pipelines.model.keeping_up import catch_up
from pipelines.model.loaded import LoadedModel, Outside, Request
from pipelines.model.rows import Decided
from pipelines.model.shards import answer_on_cluster
from taxostack_core.config import ColumnChanges, ColumnNames, Device
from taxostack_core.data.batches import tracked
from taxostack_core.data.catalog import Catalog
from taxostack_core.errors import UserError
from taxostack_core.readers import Data
from taxostack_core.readers.scores import read_outside_scores


class Predictor(LoadedModel):
    """Answers whole catalogues. `taxostack.fit` and `taxostack.load` return one."""

    def __init__(self, path: str | Path, device: Device = "auto") -> None:
        catch_up(path)
        super().__init__(path, device)

    def predict(
        self,
        data: Data,
        *,
        top_k: int = 1,
        precision: float | None = None,
        cascade: bool = True,
        student: bool = False,
        scores: Sequence[str | Path] = (),
        columns: ColumnChanges = None,
        keep: str | Sequence[str] = (),
    ) -> pd.DataFrame:
        """A row for each item, in order: id, label, confidence, status and columns to `keep`."""
        request = Request(top_k, precision, cascade, student)
        keep = ColumnNames().changed(keep=keep).keep
        catalog = self.read(data, {**(columns or {}), "keep": keep})
        frames = self.stream(catalog, request, self.outside(scores, catalog), keep=keep)
        return catalog.joined(frames)

    def evaluate(
        self,
        data: Data,
        *,
        precision: float | None = None,
        cascade: bool = True,
        student: bool = False,
        scores: Sequence[str | Path] = (),
        columns: ColumnChanges = None,
        report: str | Path | None = None,
    ) -> dict[str, Any]:
        """Accuracy and confidence on labelled items, with the accuracy of each member and layer."""
        catalog = self.read(data, columns, labelled=True)
        request = Request(1, precision, cascade, student)
        return evaluate(
            self, catalog, request, self.outside(scores, catalog), Path(report) if report else None
        )

    def outside(self, files: Sequence[str | Path], catalog: Catalog) -> Outside:
        """Score files in the order that the fit had them."""
        names = self.card.outside_names
        if len(files) != len(names):
            wanted = ", ".join(names) or "none"
            raise UserError(
                f"This model takes {len(names)} files of --scores, in this order: {wanted}."
            )
        stems = [f"outside {Path(file).stem}" for file in files]
        return {
            name: read_outside_scores(
                Path(file), catalog, self.card.taxonomy, with_folds=False
            ).scores
            for name, file in zip(stems if set(stems) == set(names) else names, files, strict=True)
        }

    def stream(
        self,
        catalog: Catalog,
        request: Request,
        outside: Outside,
        cluster: str | None = None,
        keep: Sequence[str] = (),
    ) -> Iterator[pd.DataFrame]:
        self.check(request, catalog)
        answered = self.answer(catalog, request, outside)
        if cluster:
            answered = answer_on_cluster(self, catalog, request, outside, cluster)
        parts: Iterable[Decided] = (
            part.result for part in tracked("Predicting", catalog, answered)
        )
        start = 0
        for decided in [Decided.concatenate(list(parts))] if request.precision else parts:
            items, start = slice(start, start + len(decided.top)), start + len(decided.top)
            rows = self.rows(catalog.ids[items], decided, request)
            for name in keep:
                rows[f"input {name}" if name in rows else name] = catalog.columns[name].array[items]
            yield rows
