"""A table of photos and labels. Rows that share an id are one item."""

import os
import re
import unicodedata
from array import array
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from taxostack_core.catalog import Catalog
from taxostack_core.config import Columns
from taxostack_core.errors import UserError
from taxostack_core.photos import PhotoFiles
from taxostack_core.readers.table import read_table
from taxostack_core.taxonomy import clean_label
from taxostack_core.topk import pair_keys

# A separator counts only after an extension, because file names contain commas too.
BETWEEN_PHOTOS = re.compile(r"(?:(?<=\.\w{3})|(?<=\.\w{4}))\s*[,;|]\s*|\s*[\r\n]\s*")
ROUNDED_NUMBER = re.compile(r"\d[.,]\d+E\+\d\d")
ROLES = ("id", "label", "group")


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
        elif value and value != self.values[item]:
            first = f"'{self.values[item]}' in row {self.rows[item]}"
            return f"has the {self.role} '{value}' here and {first}"
        return None


def read_manifest(data: Path | pd.DataFrame, columns: Columns, labelled: bool) -> Catalog:
    names = {role: getattr(columns, role) for role in ROLES}
    table = read_table(data, [*columns.image, *(name or role for role, name in names.items())])
    base = os.getcwd() if isinstance(data, pd.DataFrame) else str(data.absolute().parent)
    images = list(dict.fromkeys(p for name in columns.image for p in table.numbered(name)))
    places = {
        role: place
        for role in (ROLES if labelled else ("id",))
        if (place := table.column(names[role] or role, required=bool(names[role]))) is not None
    }
    items: dict[str, int] = {}
    shared = {role: _Shared(role) for role in places if role != "id"}
    first_rows, owners, paths = array("q"), array("q"), []
    for number, cells in table.rows:
        where = f"{table.source}, row {number}"
        values = {role: cells[place] for role, place in places.items()}
        for role, value in values.items():
            if ROUNDED_NUMBER.fullmatch(value):
                raise UserError(
                    f"{where}: the {role} {value} was stored as a number and has lost digits. "
                    "Store that column as text."
                )
        filled = [cells[place] for place in images if cells[place]]
        item_id = values.pop("id", filled[0] if filled else "")
        if not item_id:
            raise UserError(f"{where}: the {'id' if 'id' in places else 'image'} cell is empty.")
        item = items.setdefault(item_id, len(items))
        if item == len(first_rows):
            first_rows.append(number)
        for path in (path for cell in filled for path in _paths(cell, base)):
            paths.append(path)
            owners.append(item)
        for role, value in values.items():
            if disagreement := shared[role].add(item, value, number):
                raise UserError(f"{where}: item '{item_id}' {disagreement}.")
    ids = pd.Index(list(items), dtype=str)
    items.clear()
    sizes, photos = _by_item(np.asarray(owners), PhotoFiles.whole(paths), len(ids))
    return Catalog.build(
        source=table.source,
        ids=ids,
        sizes=sizes,
        photos=photos,
        labels=shared["label"].values if "label" in shared else None,
        groups=_groups(shared["group"].values) if "group" in shared else None,
        places=np.asarray(first_rows),
        place_unit="row",
    )


def _by_item(owners: np.ndarray, photos: PhotoFiles, count: int) -> tuple[np.ndarray, PhotoFiles]:
    """How many photos each item has, and those photos. A file counts once for an item."""
    rows = np.sort(np.unique(pair_keys(owners, photos.file), return_index=True)[1])
    rows = rows[np.argsort(owners[rows], kind="stable")]
    return np.bincount(owners[rows], minlength=count), photos.take(rows)


def _groups(names: list[str]) -> np.ndarray:
    """An item without a group is one by itself."""
    groups = pd.factorize(np.array([name or None for name in names], object))[0]
    return np.where(groups < 0, np.arange(len(names)), len(names) + groups)


def _paths(cell: str, base: str) -> list[str]:
    parts = [part for part in BETWEEN_PHOTOS.split(cell) if part]
    if len(parts) > 1 and os.path.exists(os.path.join(base, cell)):
        parts = [cell]
    return [_resolved(part, base) for part in parts]


def _resolved(text: str, base: str) -> str:
    """Windows writes backslashes, and macOS stores accents apart from their letters."""
    if text.isascii() and "\\" not in text:
        return os.path.join(base, text)
    slashed = text.replace("\\", "/")
    forms = (unicodedata.normalize("NFC", slashed), unicodedata.normalize("NFD", slashed))
    paths = [os.path.join(base, form) for form in (slashed, text, *forms)]
    return next(filter(os.path.exists, paths), paths[0])
