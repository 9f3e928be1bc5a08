"""Result files, written as a stream and put in place only when complete."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import pandas as pd

from taxostack_core.catalog import Catalog
from taxostack_core.errors import UserError
from taxostack_core.photos import PhotoFiles
from taxostack_core.readers import TREE_FILE
from taxostack_core.storage import replacing

# A spreadsheet runs a cell that starts so as a formula, unless it is a plain number.
FORMULA_START = r"^([=@\t\r]|[+-].)"
PLAIN_NUMBER = r"[+-]\d+(\.\d+)?"
SHEET_ROWS = 1_048_576


def require_harmless(
    path: Path,
    suffixes: Iterable[str],
    catalogs: Sequence[Catalog],
    other_inputs: Sequence[Path] = (),
) -> None:
    """Checks, before any work, that a result can go to `path` and would replace no input."""
    if path.suffix.lower() not in suffixes:
        raise UserError(f"{path}: the name must end in {', '.join(suffixes)}.")
    if path.is_dir():
        raise UserError(f"{path} is a folder.")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        return
    photos = (c.photos.paths for c in catalogs if isinstance(c.photos, PhotoFiles))
    named_alike = (file for file in chain(*photos) if os.path.basename(file) == path.name)
    inputs = [*(catalog.source for catalog in catalogs), *map(str, other_inputs), *named_alike]
    if path.name == TREE_FILE or any(
        os.path.exists(file) and path.samefile(file) for file in inputs
    ):
        raise UserError(f"{path} is an input, and will not be overwritten.")


def write_table(path: Path, frames: Iterable[pd.DataFrame]) -> None:
    with replacing(path) as aside:
        WRITERS[path.suffix.lower()](aside, iter(frames))


def _delimited(path: Path, frames: Iterator[pd.DataFrame]) -> None:
    separator = "\t" if path.suffix.lower() == ".tsv" else ","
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
    for number, frame in enumerate(frames):
        if (rows := rows + len(frame)) > SHEET_ROWS:
            raise UserError(f"A sheet holds {SHEET_ROWS:,} rows. Write CSV or Parquet instead.")
        for row in chain([frame.columns] * (not number), frame.itertuples(index=False)):
            sheet.append([cell(value) for value in row])
    book.save(path)


WRITERS = {
    ".csv": _delimited,
    ".tsv": _delimited,
    ".jsonl": _json_lines,
    ".parquet": _parquet,
    ".xlsx": _workbook,
}
