"""Scores from a model that was trained elsewhere. docs/data.md gives the format."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from taxostack_core.data.catalog import Catalog
from taxostack_core.data.labels import clean_label
from taxostack_core.data.taxonomy import Taxonomy
from taxostack_core.errors import UserError
from taxostack_core.numeric import ragged
from taxostack_core.numeric.topk import TOP, TopK
from taxostack_core.runtime.progress import progress

ROWS_AT_ONCE = 1_000_000
NO_FOLD = 2**32


@dataclass(frozen=True)
class OutsideScores:
    """`scores` has a row for each photo that the catalogue names; `folds` has one an item."""

    name: str
    scores: TopK
    folds: np.ndarray | None


@dataclass(frozen=True)
class _Rows:
    """Part of a file, which has `before` rows before it."""

    path: Path
    before: int
    batch: pa.RecordBatch

    def __getitem__(self, column: str) -> np.ndarray:
        return np.asarray(self.batch[column])

    def codes(self, column: str, look_up: Callable[[pd.Series], np.ndarray]) -> np.ndarray:
        """Each distinct text is looked up once."""
        texts = self.batch[column].dictionary_encode()
        return look_up(texts.dictionary.to_pandas()).take(np.asarray(texts.indices))

    def refuse(self, bad: np.ndarray, column: str, cause: str) -> None:
        if bad.any():
            row = int(bad.argmax())
            where = f"{self.path}, row {self.before + row + 1}"
            raise UserError(f"{where}: the {column} '{self.batch[column][row]}' {cause}.")


def read_outside_scores(
    path: Path, catalog: Catalog, taxonomy: Taxonomy, with_folds: bool
) -> OutsideScores:
    """The file is read in parts and its rows may come in any order."""
    if (twice := catalog.ids.duplicated()).any():
        where = catalog.where(int(twice.argmax()))
        raise UserError(f"{where} appears twice. Scores need an id column to tell the two apart.")
    top, folds = TopK.empty(len(catalog.photos)), np.full(len(catalog), NO_FOLD)
    # An index of its own, so that its large hash table is freed afterwards.
    ids, sizes, per_photo = catalog.ids.astype(object), np.diff(catalog.offsets), False
    for rows in _read(path, with_folds):
        item = rows.codes("id", lambda texts: ids.get_indexer(texts.astype(object)))
        rows.refuse(item < 0, "id", f"is not an item of {catalog.source}")
        classes = rows.codes("label", lambda texts: taxonomy.codes(texts.map(clean_label)))
        rows.refuse(classes < 0, "label", "is not a class of the training data")
        scores = rows["score"]
        rows.refuse(~((scores >= 0) & (scores <= 1)), "score", "is not a probability")
        photo = catalog.offsets[item]
        if per_photo := "photo" in rows.batch.column_names:
            outside = (rows["photo"] < 0) | (rows["photo"] >= sizes[item])
            rows.refuse(outside, "photo", "is not one of that item's (the first is 0)")
            photo += rows["photo"]
        # An item's own scores go to its first photo, if it has one.
        kept = sizes[item] > 0
        too_much = np.zeros(len(item), bool)
        too_much[kept] = _keep_best(top, photo[kept], classes[kept], scores[kept]) > 1.02
        rows.refuse(too_much, "id", "has scores that add up to more than 1")
        if with_folds:
            unset = folds[item] == NO_FOLD
            folds[item[unset]] = rows["fold"][unset]
            rows.refuse(folds[item] != rows["fold"], "id", "is in two folds")
    owner = ragged.owners(catalog.offsets)
    top = top if per_photo else top[catalog.offsets[owner]]
    if (top.best < 0).any():
        raise UserError(f"{catalog.where(owner[top.best.argmin()])} lacks scores in {path}.")
    return OutsideScores(path.stem, top, folds if with_folds else None)


def _read(path: Path, with_folds: bool) -> Iterator[_Rows]:
    types = {"id": pa.large_string(), "label": pa.large_string(), "score": pa.float32()}
    types |= {"fold": pa.int32()} if with_folds else {}
    try:
        file = pq.ParquetFile(path, pre_buffer=False)
        present, before = file.schema_arrow.names, 0
        if missing := [name for name in types if name not in present]:
            raise UserError(f"{path} lacks the column '{missing[0]}'. It needs {', '.join(types)}.")
        types |= {"photo": pa.int32()} if "photo" in present else {}
        with file, progress(f"Reading {path.name}", file.metadata.num_rows) as advance:
            for batch in file.iter_batches(ROWS_AT_ONCE, columns=list(types)):
                rows = _Rows(path, before, batch.select(list(types)).cast(pa.schema(types)))
                for column in types:
                    rows.refuse(np.asarray(rows.batch[column].is_null()), column, "is missing")
                yield rows
                before += len(batch)
                advance(len(batch))
    except (OSError, pa.ArrowException) as error:
        raise UserError(f"Cannot read the scores in {path}: {error}") from error


def _keep_best(top: TopK, rows: np.ndarray, classes: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Adds these entries to `top`. Returns, for each, the total of its row."""
    number, distinct = pd.factorize(rows)
    held = top[distinct]
    top[distinct] = best = TopK.from_entries(
        np.append(np.arange(len(held)).repeat(TOP), number),
        np.append(held.classes, classes),
        np.append(held.scores, scores),
        len(held),
    )
    return best.scores.sum(axis=1)[number]
