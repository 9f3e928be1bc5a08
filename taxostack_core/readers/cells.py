"""Typed tables as numbered rows of text. No cell is ever read as a number or as missing."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from taxostack_core.errors import UserError
from taxostack_core.readers.held import HeldPhotos, held_photo
from taxostack_core.readers.text import Rows, read_text

# Spreadsheets keep 15 digits of a number.
LARGEST_EXACT = 10**15


class Uncalculated(str):
    """The blank of a formula whose value the file does not hold."""

    address: str


def sheets(path: Path) -> list[Rows]:
    import openpyxl

    @cache
    def book(data_only: bool) -> Any:
        content = io.BytesIO(path.read_bytes())
        return openpyxl.load_workbook(content, read_only=True, data_only=data_only)

    def cells_of(title: str, data_only: bool) -> Iterator[Any]:
        sheet = book(data_only)[title]
        sheet.reset_dimensions()  # Some programs store wrong ones, which would hide rows.
        return sheet.iter_rows()

    @cache
    def formulas(title: str) -> set[str]:
        """openpyxl gives values or formulas, so this takes a second pass."""
        cells = chain.from_iterable(cells_of(title, data_only=False))
        return {cell.coordinate for cell in cells if cell.data_type == "f"}

    def shown(cell: Any, title: str) -> str:
        # A gap has no coordinate, and a formula that gave empty text has another type.
        is_void = cell.value is None and cell.data_type == "n" and hasattr(cell, "coordinate")
        if is_void and cell.coordinate in formulas(title):
            blank = Uncalculated()
            blank.address = f"{title}!{cell.coordinate}"
            return blank
        if isinstance(cell.value, int) and set(cell.number_format) == {"0"}:
            return cell_text(cell.value).zfill(len(cell.number_format))
        return cell_text(cell.value)

    def rows(title: str) -> Rows:
        with _naming_damage(path):
            for number, cells in enumerate(cells_of(title, data_only=True), 1):
                yield number, [shown(cell, title) for cell in cells]

    with _naming_damage(path):
        return [rows(sheet.title) for sheet in book(True).worksheets]


@contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    """openpyxl lets through whatever zip, XML or its own look-ups raise."""
    try:
        yield
    except Exception as error:
        raise UserError(f"Cannot read {path} as a workbook: {error}") from error


def with_named_index(frame: pd.DataFrame) -> pd.DataFrame:
    """An index with a name counts as a column."""
    if any(frame.index.names) and not set(frame.index.names) & set(frame.columns):
        return frame.reset_index()
    return frame


def frame_rows(frame: pd.DataFrame) -> Rows:
    """The header is row 0."""
    frame = with_named_index(frame)
    rows = chain([frame.columns], frame.itertuples(index=False, name=None))
    return ((number, [cell_text(value) for value in row]) for number, row in enumerate(rows))


def json_rows(path: Path, encoding: str | None) -> Rows:
    records = {}
    for number, line in enumerate(read_text(path, encoding).split("\n"), 1):
        if line.strip():
            try:
                records[number] = {
                    name: cell_text(value) for name, value in json.loads(line).items()
                }
            except (ValueError, AttributeError, RecursionError) as error:
                raise UserError(f"{path}, row {number}: not a JSON object ({error}).") from error
    header = list(dict.fromkeys(name for record in records.values() for name in record))
    yield 0, header
    for number, record in records.items():
        yield number, [record.get(name, "") for name in header]


def cell_text(value: object) -> str:
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, int):
        return str(value)
    if (photo := held_photo(value)) is not None:
        return photo if isinstance(photo, str) else HeldPhotos.of([photo])
    if isinstance(value, list | tuple | np.ndarray):
        parts = list(map(cell_text, value))
        if any(isinstance(part, HeldPhotos) for part in parts):
            return HeldPhotos.of([p for part in parts for p in getattr(part, "photos", [part])])
        return "\n".join(parts)
    if pd.isna(value):
        return ""
    # One blank turns a column of whole numbers into floats. Past 15 digits, some are lost.
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value)) if abs(int(value)) < LARGEST_EXACT else f"{value:E}"
    return str(value)
