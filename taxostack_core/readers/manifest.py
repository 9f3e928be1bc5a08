"""A table of photos, text and labels. Rows that share an id are one item."""

import os
import re
from array import array
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from taxostack_core.config import ColumnNames, DetailColumns
from taxostack_core.data.catalog import Catalog
from taxostack_core.data.taxonomy import clean_label, label_path
from taxostack_core.errors import UserError
from taxostack_core.numeric.pairs import pair_keys
from taxostack_core.photos.sources import Photos
from taxostack_core.readers.cells import with_named_index
from taxostack_core.readers.details import find_details, possible_names
from taxostack_core.readers.paths import PhotoFinder
from taxostack_core.readers.table import InputTable, MissingColumn, read_table

ROUNDED_NUMBER = re.compile(r"\d[.,]\d+E\+\d\d")
ROLES = ("id", "label", "group")
# The second is Hugging Face's.
USUAL_IMAGE_COLUMNS = ("image", "file_name")


class _Shared:
    """A value that an item's rows must agree on. Flat arrays, since items may be millions."""

    def __init__(self, role: str) -> None:
        self.role, self.values, self.rows = role, list[str](), array("q")
        self._clean = cache(clean_label)

    def add(self, item: int, text: str, row: int) -> str | None:
        """Returns the disagreement, if there is one."""
        value = self._clean(text)
        if item == len(self.values):
            self.values.append(value)
            self.rows.append(row)
        elif not self.values[item]:
            self.values[item], self.rows[item] = value, row
        elif value and label_path(value) != label_path(self.values[item]):
            first = f"'{self.values[item]}' in row {self.rows[item]}"
            return f"has the {self.role} '{value}' here and {first}"
        return None


@dataclass(frozen=True)
class Manifest:
    """`images` and `places` say in which columns the photos and each other role lie."""

    data: Path | pd.DataFrame
    table: InputTable
    images: list[int]
    places: dict[str, int]
    details: DetailColumns
    # By the model's name for each.
    detail_places: dict[str, int]


def open_manifest(
    data: Path | pd.DataFrame,
    columns: ColumnNames,
    remembered: ColumnNames,
    labelled: bool,
    learnt: DetailColumns | None,
) -> Manifest:
    """Each role takes the name in `columns`, else the `remembered` one, else the usual one."""
    is_named = columns.image != ColumnNames().image
    keys = columns.image if is_named else (*remembered.image, *USUAL_IMAGE_COLUMNS)
    named = {role: getattr(columns, role) for role in ROLES}
    tried = {role: [named[role] or getattr(remembered, role) or role, role] for role in ROLES}
    others = [name for role in ROLES for name in tried[role]]
    try:
        table = read_table(data, keys, others, columns.encoding)
    except MissingColumn:
        if is_named or not (plain := _table_without_photos(data, columns, learnt, others)):
            raise
        table = plain
    if not is_named:
        present = [name for name in keys if table.has(name)]
        keys = tuple(name for name in present if name in remembered.image) or tuple(present[:1])
    images = list(dict.fromkeys(place for name in keys for place in table.numbered(name)))
    places = {}
    for role in ROLES if labelled else ("id",):
        for name in tried[role]:
            if (place := table.column(name, required=bool(named[role]))) is not None:
                places[role] = place
                break
    # A model that learnt from a column reads it, even if this file's items go by it.
    taken = [*images, *(p for role, p in places.items() if learnt is None or role == "label")]
    return Manifest(data, table, images, places, *find_details(table, columns, learnt, taken))


def _table_without_photos(
    data: Path | pd.DataFrame, columns: ColumnNames, learnt: DetailColumns | None, others: list[str]
) -> InputTable | None:
    """Tried second, since a sheet of notes may well have a column such as `name`."""
    with suppress(MissingColumn):
        if names := possible_names(columns, learnt):
            return read_table(data, names, others, columns.encoding)
    return None


def read_manifest(manifest: Manifest, labelled: bool) -> Catalog:
    """Without an id column each row is an item, except that a labelled repeat counts once."""
    data, table, images, places = manifest.data, manifest.table, manifest.images, manifest.places
    base = os.getcwd() if isinstance(data, pd.DataFrame) else str(data.absolute().parent)
    finder = PhotoFinder(base)
    items: dict[str | int, int] = {}
    shared = {role: _Shared(role) for role in places if role != "id"}
    first_rows, owners, names, paths = array("q"), array("q"), [], []
    used = [*images, *places.values(), *manifest.detail_places.values()]
    others = {name: place for place, name in enumerate(table.header) if name and place not in used}
    others |= manifest.detail_places
    columns: dict[str, list[str]] = {name: [] for name in others}
    for number, cells in table.rows(used):
        where = f"{table.source}, row {number}"
        values = {role: cells[place] for role, place in places.items()}
        for role, value in values.items():
            if ROUNDED_NUMBER.fullmatch(value):
                raise UserError(
                    f"{where}: the {role} {value} was stored as a number and has lost digits. "
                    "Store that column as text."
                )
        filled = [cells[place] for place in images if cells[place]]
        described = [cells[place] for place in manifest.detail_places.values()]
        item_id = values.pop("id", filled[0] if filled else str(number) if described else "")
        key: str | int = item_id
        if "id" not in places:
            is_own_item = not labelled or (described and not filled)
            key = number if is_own_item else "\n".join(filled + described)
        if not key:
            raise UserError(f"{where}: the {'id' if 'id' in places else 'image'} cell is empty.")
        item = items.setdefault(key, len(items))
        if item == len(first_rows):
            first_rows.append(number)
            names.append(item_id)
            for column in columns.values():
                column.append("")
        for name, place in others.items():
            columns[name][item] = columns[name][item] or cells[place]
        for path in (path for cell in filled for path in finder.paths(cell)):
            paths.append(path)
            owners.append(item)
        for role, value in values.items():
            if disagreement := shared[role].add(item, value, number):
                raise UserError(f"{where}: item '{item_id}' {disagreement}.")
    ids = pd.Index(names, dtype=str)
    del items, names
    sizes, photos = _by_item(np.asarray(owners), Photos.in_files(paths), len(ids))
    catalog = Catalog.build(
        source=table.source,
        ids=ids,
        sizes=sizes,
        photos=photos,
        labels=shared["label"].values if "label" in shared else None,
        groups=_groups(shared["group"].values) if "group" in shared else None,
        places=np.asarray(first_rows),
        place_unit="row",
        columns=columns,
    )
    if not isinstance(data, pd.DataFrame):
        return catalog
    rows = catalog.places - 1
    given = with_named_index(data).iloc[rows, places["id"]] if "id" in places else pd.Series(ids)
    return replace(catalog, frame_ids=given.set_axis(data.index[rows]))


def _by_item(owners: np.ndarray, photos: Photos, count: int) -> tuple[np.ndarray, Photos]:
    """How many photos each item has, and those photos. A file counts once for an item."""
    rows = np.sort(np.unique(pair_keys(owners, photos.file), return_index=True)[1])
    rows = rows[np.argsort(owners[rows], kind="stable")]
    return np.bincount(owners[rows], minlength=count), photos.take(rows)


def _groups(names: list[str]) -> np.ndarray:
    """An item without a group is one by itself."""
    groups = pd.factorize(np.array([name or None for name in names], object))[0]
    return np.where(groups < 0, np.arange(len(names)), len(names) + groups)
