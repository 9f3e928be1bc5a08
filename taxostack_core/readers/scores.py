"""Scores from a model that was trained elsewhere. docs/data.md gives the format."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from taxostack_core import ragged
from taxostack_core.catalog import Catalog
from taxostack_core.errors import UserError
from taxostack_core.taxonomy import Taxonomy, clean_label
from taxostack_core.topk import TopK

PHOTOS_AT_ONCE = 200_000


@dataclass(frozen=True)
class OutsideScores:
    """`scores` has a row for each photo that the catalogue names; `folds` has one an item."""

    name: str
    scores: TopK
    folds: np.ndarray | None


def read_outside_scores(
    path: Path, catalog: Catalog, taxonomy: Taxonomy, with_folds: bool
) -> OutsideScores:
    table = _columns(path, with_folds)

    def refuse(bad: np.ndarray, column: str, cause: str) -> None:
        if bad.any():
            row = int(bad.argmax())
            raise UserError(f"{path}, row {row + 1}: the {column} '{table[column][row]}' {cause}.")

    def numbers(column: str) -> np.ndarray:
        return np.asarray(table[column].to_numpy())

    for column in table.column_names:
        refuse(table[column].is_null().to_numpy(), column, "is missing")
    item = (
        pc.index_in(table["id"], pa.array(catalog.ids, pa.large_string())).fill_null(-1).to_numpy()
    )
    refuse(item < 0, "id", f"is not an item of {catalog.source}")
    names = table["label"].unique()
    codes = taxonomy.codes([clean_label(name) for name in names.to_pylist()])
    classes = codes.astype(np.int32)[pc.index_in(table["label"], names).to_numpy()]
    refuse(classes < 0, "label", "is not a class of the training data")
    scores = numbers("score")
    refuse(~((scores >= 0) & (scores <= 1)), "score", "is not a probability")
    per_photo, sizes = "photo" in table.column_names, np.diff(catalog.offsets)
    if per_photo:
        photo = numbers("photo")
        refuse(
            (photo < 0) | (photo >= sizes[item]),
            "photo",
            "is not one of that item's (the first is 0)",
        )
    rows = catalog.offsets[item] + numbers("photo") if per_photo else item
    top = _gather(rows, classes, scores, len(catalog.photos) if per_photo else len(catalog))
    refuse((top.scores.sum(axis=1) > 1.02)[rows], "id", "has scores that add up to more than 1")
    owner = ragged.owners(catalog.offsets)
    top = top if per_photo else top[owner]
    if (top.best < 0).any():
        raise UserError(f"{catalog.where(owner[top.best.argmin()])} lacks scores in {path}.")
    if not with_folds:
        return OutsideScores(path.stem, top, None)
    folds = np.zeros(len(catalog), np.int64)
    folds[item] = numbers("fold")
    refuse(folds[item] != numbers("fold"), "id", "is in two folds")
    return OutsideScores(path.stem, top, folds)


def _columns(path: Path, with_folds: bool) -> pa.Table:
    types = {"id": pa.large_string(), "label": pa.large_string(), "score": pa.float32()}
    types |= {"fold": pa.int32()} if with_folds else {}
    try:
        present = pq.read_schema(path).names
        if missing := [name for name in types if name not in present]:
            raise UserError(f"{path} lacks the column '{missing[0]}'. It needs {', '.join(types)}.")
        types |= {"photo": pa.int32()} if "photo" in present else {}
        return pq.read_table(path, columns=list(types)).cast(pa.schema(types))
    except (OSError, pa.ArrowException) as error:
        raise UserError(f"Cannot read the scores in {path}: {error}") from error


def _gather(rows: np.ndarray, classes: np.ndarray, scores: np.ndarray, count: int) -> TopK:
    order = np.argsort(rows, kind="stable")
    starts = ragged.offsets_of(np.bincount(rows, minlength=count))
    top = TopK.empty(count)
    for part in ragged.chunks(count, PHOTOS_AT_ONCE):
        entries = order[starts[part[0]] : starts[part[-1] + 1]]
        top[part] = TopK.from_entries(
            rows[entries] - part[0], classes[entries], scores[entries], len(part)
        )
    return top
