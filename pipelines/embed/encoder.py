"""A fitted embedding: encode, search and evaluate."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from pipelines.embed.card import EmbedCard
from pipelines.embed.metrics import retrieval_metrics
from pipelines.embed.search import faiss_nearest
from pipelines.members.runtime import open_encoder
from taxostack_core.config import ColumnChanges, Device
from taxostack_core.data.batches import Batch, read_batches, tracked
from taxostack_core.data.catalog import Catalog
from taxostack_core.errors import UserError
from taxostack_core.numeric.vectors import Affine, nearest, unit_length
from taxostack_core.readers import Data, read_new_catalog
from taxostack_core.runtime.progress import say
from taxostack_core.store.files import digest
from taxostack_core.store.model_folder import ModelFolder

DISTILLED = "distilled"
VECTOR = pd.ArrowDtype(pa.list_(pa.float32()))


class Embedder:
    """Turns items into vectors. `taxostack.embed.fit` and `.load` return one."""

    def __init__(self, path: str | Path, device: Device = "auto") -> None:
        self.folder, card = ModelFolder.find(path).hold(EmbedCard)
        self.card = card
        # Parts are named after their checksums, and these two decide every vector.
        self.identity = digest(card.graph.weights_part, card.map_part[DISTILLED], card.side)
        self._say_once = cache(say)
        parts = card.map_part | card.untrained_map_part
        self.map = cache(lambda kind: Affine(**self.folder.arrays(parts[kind])))
        self._encoder = cache(
            lambda trained: open_encoder(
                card.graph if trained else card.untrained, self.folder, device
            )
        )

    def __repr__(self) -> str:
        return f"<Embedder {self.folder.path}: {self.card.graph.backbone.title}>"

    def vectors(self, batch: Batch, kinds: tuple[str, ...] = (DISTILLED,)) -> dict[str, np.ndarray]:
        """For each readable item, the mean of its photos' unit vectors, at unit length."""
        features = cache(lambda trained: self._encoder(trained)(batch.pixels))
        per_photo = {
            kind: unit_length(self.map(kind)(features(kind in self.card.map_part)))
            for kind in kinds
        }
        starts = batch.catalog.offsets[:-1]
        return {
            kind: unit_length(np.add.reduceat(v[batch.photo], starts))
            for kind, v in per_photo.items()
        }

    def _batches(self, catalog: Catalog) -> Iterator[Batch]:
        return tracked("Encoding", catalog, read_batches(catalog, self.card.side))

    def stream(self, catalog: Catalog) -> Iterator[pd.DataFrame]:
        for batch in self._batches(catalog):
            vectors = dict(
                zip(
                    batch.readable,
                    self.vectors(batch)[DISTILLED] if len(batch.catalog) else (),
                    strict=True,
                )
            )
            column = pa.array(
                [vectors.get(item) for item in range(len(batch.given))], VECTOR.pyarrow_dtype
            )
            yield pd.DataFrame(
                {
                    "id": batch.given.ids,
                    "vector": pd.Series(column, dtype=VECTOR),
                    "encoder": self.identity,
                }
            )

    def catalog(self, data: Data, columns: ColumnChanges = None, labelled: bool = False) -> Catalog:
        return read_new_catalog(data, self.card.columns, columns, labelled)

    def encode(self, data: Data, *, columns: ColumnChanges = None) -> pd.DataFrame:
        """A row for each item: id, vector (missing if no photo is readable) and encoder."""
        catalog = self.catalog(data, columns)
        return catalog.joined(self.stream(catalog))

    def search(
        self,
        index: Data,
        queries: Data,
        *,
        top_k: int = 5,
        faiss: bool = False,
        columns: ColumnChanges = None,
    ) -> pd.DataFrame:
        """Rows of query_id, rank, id and score. Either side may be the result of `encode`."""
        if top_k < 1:
            raise UserError("top-k must be at least 1.")
        (ids, known), (query_ids, asked) = (
            self._vectors_of(side, columns) for side in (index, queries)
        )
        rows, scores = (faiss_nearest if faiss else nearest)(asked, known, min(top_k, len(known)))
        query, rank = np.nonzero(rows >= 0)
        found = {"id": ids[rows[query, rank]], "score": scores[query, rank].astype(float).round(6)}
        return pd.DataFrame({"query_id": query_ids[query], "rank": rank + 1} | found)

    def _vectors_of(self, data: Data, columns: ColumnChanges) -> tuple[pd.Index, np.ndarray]:
        name = "The DataFrame" if isinstance(data, pd.DataFrame) else data
        rows = _stored_vectors(data)
        if rows is None:
            rows = self.encode(data, columns=columns)
        marks = rows.get("encoder", pd.Series([None]))
        if (marks.dropna() != self.identity).any():
            raise UserError(f"{name} has vectors from another encoder. Encode its items again.")
        if marks.isna().any():
            self._say_once("Vectors without an `encoder` cannot be checked against this model.")
        rows, width = rows[rows["vector"].notna()], len(self.map(DISTILLED).bias)
        try:
            vectors = pa.table({"vector": rows["vector"]})["vector"].combine_chunks()
            values = vectors.cast(pa.list_(pa.float32(), width)).flatten().to_numpy()
        except pa.ArrowException:
            values = np.empty(0)
        if not len(values):
            raise UserError(f"{name} gives no vectors of {width} dimensions.")
        return pd.Index(rows["id"]), values.reshape(-1, width)

    def evaluate(self, data: Data, *, columns: ColumnChanges = None) -> dict[str, Any]:
        """mP@5, Recall@1 and mAP@R for each kind of vector."""
        kinds = (*self.card.map_part, *self.card.untrained_map_part)
        batches = self._batches(self.catalog(data, columns, labelled=True))
        parts = [
            (batch.catalog.labels, self.vectors(batch, kinds))
            for batch in batches
            if len(batch.catalog)
        ]
        if not parts:
            raise UserError("No photo can be read.")
        labels = np.concatenate([labels for labels, _ in parts])
        scores = {
            kind: retrieval_metrics(np.vstack([part[kind] for _, part in parts]), labels)
            for kind in kinds
        }
        by_metric = {
            metric: {kind: scores[kind][metric] for kind in kinds} for metric in scores[DISTILLED]
        }
        return {"items": len(labels)} | by_metric


def _stored_vectors(data: Data) -> pd.DataFrame | None:
    needed = {"id", "vector"}
    if isinstance(data, pd.DataFrame):
        return data if needed <= set(data.columns) else None
    try:
        if Path(data).suffix.lower() == ".parquet":
            names = set(pq.read_schema(data).names) & {*needed, "encoder"}
            if needed <= names:
                table = pq.read_table(data, columns=list(names))
                # An object for each vector would take several times the memory.
                vectors = {table["vector"].type: pd.ArrowDtype(table["vector"].type)}
                return table.to_pandas(types_mapper=vectors.get, ignore_metadata=True)
    except (OSError, pa.ArrowException) as error:
        raise UserError(f"Cannot read {data}: {error}") from error
    return None
