"""A table of photos and labels. Rows that share an id are one item."""

import os
import re
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from taxostack_core.catalog import Catalog
from taxostack_core.config import Columns
from taxostack_core.errors import UserError
from taxostack_core.photos import PhotoFiles
from taxostack_core.readers.table import read_table
from taxostack_core.taxonomy import clean_label

# A separator counts only after an extension, because file names contain commas too.
BETWEEN_PHOTOS = re.compile(r"(?:(?<=\.\w{3})|(?<=\.\w{4}))\s*[,;|]\s*|\s*[\r\n]\s*")
ROUNDED_NUMBER = re.compile(r"\d[.,]\d+E\+\d\d")
ROLES = ("id", "label", "group")


@dataclass(slots=True)
class _Item:
    row: int
    photos: dict[str, None] = field(default_factory=dict)
    # The label and the group, each with the row that gave it.
    given: dict[str, tuple[str, int]] = field(default_factory=dict)

    def value(self, role: str) -> str:
        return self.given.get(role, ("", 0))[0]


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
    items: dict[str, _Item] = {}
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
        item = items.setdefault(item_id, _Item(number))
        item.photos.update((path, None) for cell in filled for path in _paths(cell, base))
        for role, value in values.items():
            if value := clean_label(value):
                first, first_row = item.given.setdefault(role, (value, number))
                if first != value:
                    raise UserError(
                        f"{where}: item '{item_id}' has the {role} '{value}' here "
                        f"and '{first}' in row {first_row}."
                    )
    groups = pd.factorize(np.array([item.value("group") or None for item in items.values()]))[0]
    return Catalog.build(
        source=table.source,
        ids=list(items),
        sizes=np.array([len(item.photos) for item in items.values()], np.int64),
        photos=PhotoFiles.whole([path for item in items.values() for path in item.photos]),
        labels=[item.value("label") for item in items.values()],
        groups=np.where(groups < 0, np.arange(len(items)), len(items) + groups),
        places=np.array([item.row for item in items.values()]),
        place_unit="row",
    )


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
