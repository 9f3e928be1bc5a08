"""Table files as numbered rows of text. No cell is ever read as a number or as missing."""

import csv
import io
import json
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from taxostack_core.errors import UserError

Rows = Iterator[tuple[int, list[str]]]
# Spreadsheets keep 15 digits of a number.
LARGEST_EXACT = 10**15


def read_text(path: Path) -> str:
    from bs4.dammit import UnicodeDammit

    return UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup or ""


def delimited_rows(source: str, text: str, delimiter: str, strict: bool = True) -> Rows:
    # StringIO would take four bytes a character.
    lines = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    number = 0
    try:
        for number, cells in enumerate(reader, 1):
            yield number, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise UserError(f"{source}, row {number + 1}: {error}. Check its quotes.") from error


def sheets(path: Path) -> list[Rows]:
    import openpyxl

    def rows(sheet: Any) -> Rows:
        sheet.reset_dimensions()  # Some programs store wrong ones, which would hide rows.
        for number, cells in enumerate(sheet.iter_rows(), 1):
            yield number, [shown(cell) for cell in cells]

    def shown(cell: Any) -> str:
        if isinstance(cell.value, int) and set(cell.number_format) == {"0"}:
            return _text(cell.value).zfill(len(cell.number_format))
        return _text(cell.value)

    book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    return [rows(sheet) for sheet in book.worksheets]


def frame_rows(frame: pd.DataFrame) -> Rows:
    """The header is row 0."""
    if any(frame.index.names) and not set(frame.index.names) & set(frame.columns):
        frame = frame.reset_index()
    rows = chain([frame.columns], frame.itertuples(index=False, name=None))
    return ((number, [_text(value) for value in row]) for number, row in enumerate(rows))


def json_rows(path: Path) -> Rows:
    records = {}
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line.strip():
            try:
                records[number] = {**json.loads(line)}
            except (ValueError, TypeError) as error:
                raise UserError(f"{path}, row {number}: not a JSON object ({error}).") from error
    header = list(dict.fromkeys(name for record in records.values() for name in record))
    yield 0, header
    for number, record in records.items():
        yield number, [_text(record.get(name)) for name in header]


def _text(value: object) -> str:
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, list | tuple | np.ndarray):
        return "\n".join(map(_text, value))
    if pd.isna(value):
        return ""
    # One blank turns a column of whole numbers into floats. Past 15 digits, some are lost.
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value)) if abs(int(value)) < LARGEST_EXACT else f"{value:E}"
    return str(value)
