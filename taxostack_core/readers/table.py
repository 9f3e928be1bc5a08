"""Finds a table's header, and its columns by name."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from zipfile import BadZipFile

import pandas as pd

from taxostack_core.errors import UserError
from taxostack_core.readers import cells
from taxostack_core.readers.cells import Rows

HEADER_WITHIN_ROWS = 50
DELIMITERS = ",;\t|"


class MissingColumn(UserError):
    pass


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name.casefold())


def _is_numbered(cell: str, name: str) -> bool:
    return bool(re.fullmatch(re.escape(_plain(name)) + r"\d*", _plain(cell)))


@dataclass(frozen=True)
class Table:
    source: str
    header_row: int
    header: list[str]
    body: Rows

    @property
    def rows(self) -> Rows:
        """Rows as wide as the header, without blank ones and repeats of the header."""
        width = len(self.header)
        for number, row in self.body:
            if any(row[width:]):
                raise UserError(
                    f"{self.source}, row {number}: more cells than the header's {width}. "
                    "Put quotes around a cell that contains the separator."
                )
            row = row[:width] + [""] * (width - len(row))
            if any(row) and row != self.header:
                yield number, row

    def column(self, name: str, required: bool = False) -> int | None:
        found = [place for place, cell in enumerate(self.header) if _plain(cell) == _plain(name)]
        where = f"{self.source}, row {self.header_row}" if self.header_row else self.source
        if len(found) > 1:
            twins = " and ".join(f"'{self.header[place]}' (column {place + 1})" for place in found)
            raise UserError(f"{where}: {twins} could each be '{name}'. Rename one.")
        if required and not found:
            raise MissingColumn(f"{where}: no column '{name}' among {', '.join(self.header)}.")
        return found[0] if found else None

    def numbered(self, name: str) -> list[int]:
        """The columns `name`, `name 2`, `name_3` and so on. There must be one."""
        found = [place for place, cell in enumerate(self.header) if _is_numbered(cell, name)]
        self.column(name, required=not found)
        return found


def read_table(data: Path | pd.DataFrame, expected: Sequence[str]) -> Table:
    """The header is the early row that has most of the `expected` names, the first among them."""
    source = "the DataFrame" if isinstance(data, pd.DataFrame) else str(data)
    try:
        if isinstance(data, pd.DataFrame):
            readings = [cells.frame_rows(data)]
        else:
            readings = _readings(data, expected)
        starts = [list(islice(rows, HEADER_WITHIN_ROWS)) for rows in readings]
    except (OSError, ValueError, KeyError, BadZipFile) as error:
        raise UserError(f"Cannot read {source}: {error}") from error
    tables = [
        _table(source, start, rest, expected) for start, rest in zip(starts, readings, strict=True)
    ]
    found = [table for table in tables if table]
    if len(found) > 1:
        raise UserError(f"{source}: several sheets have a column '{expected[0]}'. Keep one.")
    if not found:
        first = next((row for start in starts for _, row in start if any(row)), None)
        if first is None:
            raise UserError(f"{source} is empty.")
        raise MissingColumn(
            f"{source}: no column '{expected[0]}'. Its first row is: {', '.join(first)[:300]}. "
            "Options such as --image-column name other columns."
        )
    return found[0]


def _readings(path: Path, expected: Sequence[str]) -> list[Rows]:
    suffix = path.suffix.lower()
    if suffix in (".parquet", ".pq"):
        return [cells.frame_rows(pd.read_parquet(path, dtype_backend="pyarrow"))]
    if suffix in (".xlsx", ".xlsm"):
        return cells.sheets(path)
    if suffix in (".jsonl", ".ndjson"):
        return [cells.json_rows(path)]
    if suffix not in (".csv", ".tsv", ".txt", ".tab"):
        raise UserError(
            f"{path}: expected a folder, or a .csv, .tsv, .parquet, .xlsx, .jsonl or .bson file."
        )
    text = cells.read_text(path)

    def best_header(delimiter: str) -> tuple[int, int]:
        rows = cells.delimited_rows(str(path), text[:100_000], delimiter, strict=False)
        fits = (_fit(row, expected) for _, row in islice(rows, HEADER_WITHIN_ROWS))
        return max(fits, default=(0, 0))

    # On a tie, as with one column, the extension decides.
    delimiters = DELIMITERS if suffix == ".csv" else "\t" + DELIMITERS
    return [cells.delimited_rows(str(path), text, max(delimiters, key=best_header))]


def _fit(row: list[str], expected: Sequence[str]) -> tuple[int, int]:
    """How many of the names the row has, then how many cells; nothing without the first name."""
    has = [any(_is_numbered(cell, name) for cell in row) for name in expected]
    return (sum(has), sum(map(bool, row))) if has[0] else (0, 0)


def _table(
    source: str, start: list[tuple[int, list[str]]], rest: Rows, expected: Sequence[str]
) -> Table | None:
    fits = [_fit(row, expected)[0] for _, row in start]
    if not any(fits):
        return None
    place = fits.index(max(fits))
    number, header = start[place]
    while not header[-1]:
        header = header[:-1]

    def body() -> Rows:
        yield from start[place + 1 :]
        yield from rest

    return Table(source, number, header, body())
