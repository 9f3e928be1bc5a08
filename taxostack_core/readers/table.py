"""Finds a table's header, and its columns by name."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path

import pandas as pd

from taxostack_core.errors import UserError
from taxostack_core.readers import cells
from taxostack_core.readers.feed import feed_rows
from taxostack_core.readers.text import (
    DELIMITERS,
    Rows,
    delimited_rows,
    kind_of,
    read_text,
    swallows_rows,
)

HEADER_WITHIN_ROWS = 50
PARQUET, WORKBOOK, JSON_LINES = (".parquet", ".pq"), (".xlsx", ".xlsm"), (".jsonl", ".ndjson")


class MissingColumn(UserError):
    """A table lacks a column that was asked for."""


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name.casefold())


def _is_numbered(cell: str, name: str) -> bool:
    return bool(re.fullmatch(re.escape(_plain(name)) + r"\d*", _plain(cell)))


@dataclass(frozen=True)
class InputTable:
    """A table that a user gave: its header, and its rows still to be read."""

    source: str
    header_row: int
    header: list[str]
    body: Rows
    delimiter: str | None
    sheet: int = 0

    def rows(self, used: Sequence[int]) -> Rows:
        """Rows as wide as the header, without blank ones and repeats of the header.

        `used` has the columns that will be read, the photo's first.
        """
        width = len(self.header)
        for number, row in self.body:
            if self.delimiter:
                if swallows_rows(row, self.delimiter, used, width):
                    raise UserError(
                        f"{self.source}, row {number}: a quote opens a cell that takes in the rows "
                        'below it. Remove the quote, or double it ("") and put the cell in quotes.'
                    )
                row = [cell.strip() for cell in row]
            if any(row[width:]):
                raise UserError(
                    f"{self.source}, row {number}: more cells than the header's {width}. "
                    "Put quotes around a cell that contains the separator."
                )
            row = row[:width] + [""] * (width - len(row))
            for place in used:
                if isinstance(cell := row[place], cells.Uncalculated):
                    raise UserError(
                        f"{self.source}: the formula in {cell.address} has no stored value. "
                        "Open the file in a spreadsheet and save it."
                    )
            if any(row) and row != self.header:
                yield number, row

    def named(self, name: str) -> list[int]:
        return [place for place, cell in enumerate(self.header) if _plain(cell) == _plain(name)]

    def column(self, name: str, required: bool = False) -> int | None:
        found = self.named(name)
        where = f"{self.source}, row {self.header_row}" if self.header_row else self.source
        if len(found) > 1:
            twins = " and ".join(f"'{self.header[place]}' (column {place + 1})" for place in found)
            raise UserError(f"{where}: {twins} could each be '{name}'. Rename one.")
        if required and not found:
            raise MissingColumn(f"{where}: no column '{name}' among {', '.join(self.header)}.")
        return found[0] if found else None

    def has(self, name: str) -> bool:
        return any(_is_numbered(cell, name) for cell in self.header)

    def numbered(self, name: str) -> list[int]:
        """The columns `name`, `name 2`, `name_3` and so on. There must be one."""
        found = [place for place, cell in enumerate(self.header) if _is_numbered(cell, name)]
        self.column(name, required=not found)
        return found


Fit = Callable[[list[str]], tuple[int, int]]


def read_table(
    data: Path | pd.DataFrame, keys: Sequence[str], others: Sequence[str], encoding: str | None
) -> InputTable:
    """The header is the early row that has one of the `keys`, and most of the `others`."""
    source = "the DataFrame" if isinstance(data, pd.DataFrame) else str(data)
    fit = partial(_fit, keys, others)
    try:
        readings, delimiter = _readings(data, fit, encoding)
        starts = [list(islice(rows, HEADER_WITHIN_ROWS)) for rows in readings]
    except (OSError, ValueError, KeyError) as error:
        raise UserError(f"Cannot read {source}: {error}") from error
    found = []
    for sheet, (start, rest) in enumerate(zip(starts, readings, strict=True)):
        fits = [fit(row)[0] for _, row in start]
        if any(fits):
            place = fits.index(max(fits))
            number, header = start[place][0], [cell.strip() for cell in start[place][1]]
            while not header[-1]:
                header = header[:-1]
            body = chain(start[place + 1 :], rest)
            found.append(InputTable(source, number, header, body, delimiter, sheet))
    if len(found) > 1:
        raise UserError(f"{source}: several sheets have a column '{keys[0]}'. Keep one.")
    if not found:
        first = next((row for start in starts for _, row in start if any(row)), None)
        if first is None:
            raise MissingColumn(f"{source} is empty.")
        raise MissingColumn(
            f"{source}: no column '{keys[0]}'. Its first row is: {', '.join(first)[:300]}. "
            "Options such as --image-column name other columns."
        )
    return found[0]


def _readings(
    data: Path | pd.DataFrame, fit: Fit, encoding: str | None
) -> tuple[list[Rows], str | None]:
    """The rows of each sheet, and the separator if there is one."""
    if isinstance(data, pd.DataFrame):
        return [cells.frame_rows(data)], None
    suffix = kind_of(data)
    if suffix == ".xml":
        return [feed_rows(data, encoding)], None
    if suffix in PARQUET:
        return [cells.frame_rows(pd.read_parquet(data, dtype_backend="pyarrow"))], None
    if suffix in WORKBOOK:
        return cells.sheets(data), None
    if suffix in JSON_LINES:
        return [cells.json_rows(data, encoding)], None
    if suffix not in (".csv", ".tsv", ".txt", ".tab"):
        raise UserError(
            f"{data}: expected a folder, a photo, or a .csv, .tsv, .parquet, .xlsx, .jsonl, .xml "
            "or .bson file."
        )
    text = read_text(data, encoding)

    def best_header(delimiter: str) -> tuple[int, int]:
        rows = delimited_rows(str(data), text[:100_000], delimiter, strict=False)
        return max((fit(row) for _, row in islice(rows, HEADER_WITHIN_ROWS)), default=(0, 0))

    # On a tie, as with one column, the extension decides.
    delimiter = max(DELIMITERS if suffix == ".csv" else "\t" + DELIMITERS, key=best_header)
    # Without a header the separator is a guess, and so no fault in the quotes is certain.
    return [delimited_rows(str(data), text, delimiter, any(best_header(delimiter)))], delimiter


def _fit(keys: Sequence[str], others: Sequence[str], row: list[str]) -> tuple[int, int]:
    """How many of the names the row has, then how many cells; nothing without a key."""
    has = [any(_is_numbered(cell, name) for cell in row) for name in (*keys, *others)]
    return (sum(has), sum(bool(cell.strip()) for cell in row)) if any(has[: len(keys)]) else (0, 0)
