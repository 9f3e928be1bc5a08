"""Result files, written as a stream and put in place only when complete."""

import errno
import io
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path

import pandas as pd

from taxostack_core.errors import UserError
from taxostack_core.store.files import replacing

# A spreadsheet runs a cell that starts so as a formula, unless it is a plain number.
FORMULA_START = r"^([=@\t\r]|[+-].)"
PLAIN_NUMBER = r"[+-]\d+(\.\d+)?"
SHEET_ROWS = 1_048_576  # Excel's limit.


def write_table(path: Path, frames: Iterable[pd.DataFrame]) -> None:
    with replacing(path.resolve()) as aside:
        WRITERS[path.suffix.lower()](aside, iter(frames))


def _delimited(separator: str, path: Path, frames: Iterator[pd.DataFrame]) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        for number, frame in enumerate(frames):
            _as_text(frame).to_csv(
                file, sep=separator, header=not number, index=False, lineterminator="\n"
            )


def _as_text(frame: pd.DataFrame) -> pd.DataFrame:
    def guarded(column: pd.Series) -> pd.Series:
        is_formula = column.str.match(FORMULA_START) & ~column.str.fullmatch(PLAIN_NUMBER)
        # The csv module does not quote a lone carriage return, which would start a new row.
        return column.mask(is_formula, "'" + column).str.replace(r"\r\n?", "\n", regex=True)

    return frame.assign(
        **{n: guarded(c) for n, c in frame.items() if len(c) and pd.api.types.is_string_dtype(c)}
    )


def _json_lines(path: Path, frames: Iterator[pd.DataFrame]) -> None:
    with path.open("w", encoding="utf-8") as file:
        for frame in frames:
            frame.to_json(file, orient="records", lines=True, force_ascii=False)


def _parquet(path: Path, frames: Iterator[pd.DataFrame]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    tables = (
        pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
        for frame in frames
    )
    first = next(tables)
    with pq.ParquetWriter(path, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table.cast(first.schema))


def _workbook(path: Path, frames: Iterator[pd.DataFrame]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    book = Workbook(write_only=True)
    sheet = book.create_sheet()

    def cell(value: object) -> object:
        if not isinstance(value, str):
            return value
        text = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", value))
        text.data_type = "s"
        return text

    rows = 1
    try:
        for number, frame in enumerate(frames):
            if (rows := rows + len(frame)) > SHEET_ROWS:
                raise UserError(f"A sheet holds {SHEET_ROWS:,} rows. Write CSV or Parquet instead.")
            if not number:
                sheet.append(list(frame.columns))
            for row in frame.itertuples(index=False):
                sheet.append([cell(value) for value in row])
        sheet.close()
    except BaseException as error:
        # Left open, the sheet's temporary file fails again, aloud, when it is collected.
        with suppress(Exception):
            sheet.close()
        # openpyxl uses lxml if it is there, which reports a full disk as IO_ENOSPC.
        if type(error).__name__ == "SerialisationError":
            code = getattr(errno, str(error).removeprefix("IO_"), errno.EIO)
            raise OSError(code, os.strerror(code)) from error
        raise
    # The same goes for a zip file on a full disk.
    book.save(content := io.BytesIO())
    path.write_bytes(content.getbuffer())


WRITERS: dict[str, Callable[[Path, Iterator[pd.DataFrame]], None]] = {
    ".csv": partial(_delimited, ","),
    ".tsv": partial(_delimited, "\t"),
    ".jsonl": _json_lines,
    ".parquet": _parquet,
    ".xlsx": _workbook,
}
