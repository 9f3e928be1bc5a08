"""A fitted embedding: encode, search and evaluate."""

from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from pipelines.embed.card import DISTILLED
from pipelines.embed.metrics import retrieval_metrics
from pipelines.embed.search import faiss_nearest, own_rows
from pipelines.embed.space import open_space
from pipelines.members.runtime import Runtime
from taxostack_core.config import ColumnChanges, Device
from taxostack_core.data.batches import Batch, read_batches, tracked
from taxostack_core.data.catalog import Catalog
from taxostack_core.errors import UserError
from taxostack_core.numeric import ragged
from taxostack_core.numeric.sentence_encoder import SentenceEncoder
from taxostack_core.numeric.vectors import nearest
from taxostack_core.readers import Data, read_new_catalog
from taxostack_core.runtime.progress import say
from taxostack_core.store.graph import Graph

VECTOR = pd.ArrowDtype(pa.list_(pa.float32()))


class Embedder:
    """Turns items into vectors. `taxostack.embed.fit` and `.load` return one."""

    def __init__(
        self, path: str | Path, device: Device = "auto", warm: Runtime | None = None
    ) -> None:
        """`path` is the run of an embedding, or of a classifier."""
        self.space = space = open_space(path)
        self.runtime = Runtime({}, None, space.folder, device, warm)
        self._say_once = cache(say)

    def __repr__(self) -> str:
        return f"<Embedder {self.space.folder.path}: {self.space.width} dimensions>"

    @cached_property
    def _text_encoder(self) -> SentenceEncoder | None:
        card = self.space.text_encoder
        return SentenceEncoder(card, self.space.folder) if card else None

    def vectors(self, batch: Batch, kinds: tuple[str, ...] = (DISTILLED,)) -> dict[str, np.ndarray]:
        """A unit vector for each readable item."""
        details, owner = batch.catalog.details, ragged.owners(batch.catalog.offsets)
        sentences = np.zeros((len(details), 0), np.float32)
        if self._text_encoder and details.has_text.any():
            spoken = self._text_encoder(details.texts[details.has_text])
            sentences = np.zeros((len(details), spoken.shape[1]), np.float32)
            sentences[details.has_text] = spoken

        @cache
        def features(graph: Graph | None) -> np.ndarray:
            if not graph or not len(owner):
                return np.empty(0)
            return self.runtime.outputs(graph, np.asarray, batch.hashes, batch.pixels, batch.photo)

        return {
            kind: self.space.projection(kind)(features(self.space.graphs[kind]), owner, sentences)
            for kind in kinds
        }

    def _batches(self, catalog: Catalog) -> Iterator[Batch]:
        batches = read_batches(catalog, self.space.side, self.space.placeholders)
        return tracked("Encoding", catalog, batches)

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
                    "encoder": self.space.identity,
                }
            )

    def catalog(self, data: Data, columns: ColumnChanges = None, labelled: bool = False) -> Catalog:
        space = self.space
        catalog = read_new_catalog(data, space.columns, columns, labelled, space.details)
        return catalog if space.graphs[DISTILLED] else catalog.without_photos()

    def encode(self, data: Data, *, columns: ColumnChanges = None) -> pd.DataFrame:
        """A row for each item: id, vector (missing if nothing is readable) and encoder."""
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
        """Rows of query_id, rank, id and score. Either side may be the result of `encode`.

        If both sides are the same items, none finds itself.
        """
        if top_k < 1:
            raise UserError("top-k must be at least 1.")
        ids, known = query_ids, asked = self._vectors_of(index, columns)
        if not (queries is index or (isinstance(index, str | Path) and str(index) == str(queries))):
            query_ids, asked = self._vectors_of(queries, columns)
        count = min(top_k + 1, len(known))
        rows, scores = (faiss_nearest if faiss else nearest)(asked, known, count)
        is_found = (rows >= 0) & (rows != own_rows(query_ids, asked, ids, known)[:, None])
        ranks = is_found.cumsum(axis=1)
        at = np.nonzero(is_found & (ranks <= top_k))
        found = {"id": ids[rows[at]], "score": scores[at].astype(float).round(6)}
        return pd.DataFrame({"query_id": query_ids[at[0]], "rank": ranks[at]} | found)

    def _vectors_of(self, data: Data, columns: ColumnChanges) -> tuple[pd.Index, np.ndarray]:
        name = "The DataFrame" if isinstance(data, pd.DataFrame) else data
        rows = _stored_vectors(data)
        if rows is None:
            rows = self.encode(data, columns=columns)
        marks = rows.get("encoder", pd.Series([None]))
        if (marks.dropna() != self.space.identity).any():
            raise UserError(f"{name} has vectors from another encoder. Encode its items again.")
        if marks.isna().any():
            self._say_once("Vectors without an `encoder` cannot be checked against this model.")
        rows, width = rows[rows["vector"].notna()], self.space.width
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
        if (kinds := tuple(self.space.graphs)) == (DISTILLED,):
            raise UserError(
                f"{self.space.folder.path} holds a model of the kind 'classifier', not "
                "'embedding'. It can encode and search, but has no teacher to score."
            )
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
