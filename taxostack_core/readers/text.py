"""Text files, and the rows of those whose cells have a separator."""

import gzip
import importlib.util
import io
import json
import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from taxostack_core.errors import UserError
from taxostack_core.links.urls import is_link

Rows = Iterator[tuple[int, list[str]]]
DELIMITERS = ",;\t|"
PHOTO_SUFFIXES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".gif", ".bmp",
    ".tif", ".tiff", ".avif", ".heic", ".heif", ".jp2", ".ppm", ".pgm",
)  # fmt: skip


def _unlimited_csv() -> Any:
    """A copy of csv's parser. Its limit on a cell is otherwise shared by the whole program."""
    spec = importlib.util.find_spec("_csv")
    assert spec and spec.loader
    parser = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(parser)
    parser.field_size_limit(2**31 - 1)
    return parser


csv = _unlimited_csv()


def is_packed(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def kind_of(path: Path) -> str:
    """The extension, or for a packed file the one before it."""
    return (path.with_suffix("") if is_packed(path) else path).suffix.lower()


def read_bytes(path: Path) -> bytes:
    try:
        return gzip.decompress(path.read_bytes()) if is_packed(path) else path.read_bytes()
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UserError(f"Cannot unpack {path}: {error}") from error


def codec_of(content: bytes, encoding: str | None) -> str:
    """A byte-order mark overrules `encoding`."""
    marked = json.detect_encoding(content)
    return encoding if encoding and marked == "utf-8" else marked


def read_text(path: Path, encoding: str | None) -> str:
    content = read_bytes(path)
    codec = codec_of(content, encoding)
    try:
        return content.decode(codec)
    except LookupError:
        raise UserError(f"'{codec}' is not an encoding, as cp1252 and shift_jis are.") from None
    except UnicodeDecodeError as error:
        before = error.object[: error.end].decode(codec, "replace")
        # Only the right separator keeps a quoted line break within its row.
        row = min(sum(1 for _ in delimited_rows("", before, d, strict=False)) for d in DELIMITERS)
        raise UserError(
            f"{path}, row {row}: {before[-30:].splitlines()[-1]!r} is not valid {codec}. Mend that "
            "cell, or name the file's encoding: --encoding cp1252 for Windows-1252 (Western), "
            "cp1250, cp1251, shift_jis and so on. In Python: columns={'encoding': 'cp1252'}."
        ) from error


def delimited_rows(source: str, text: str, delimiter: str, strict: bool = True) -> Rows:
    # StringIO would take four bytes a character.
    lines = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    number = 0
    try:
        for number, cells in enumerate(reader, 1):
            yield number, cells
    except csv.Error as error:
        cause = str(error).replace("\t", "\\t")
        raise UserError(f"{source}, row {number + 1}: {cause}. Check its quotes.") from error


def is_photo(name: str) -> bool:
    return name.rstrip().lower().endswith(PHOTO_SUFFIXES)


def swallows_rows(row: list[str], delimiter: str, used: Sequence[int], width: int) -> bool:
    """Whether two stray quotes made one cell of the rows between them. `used[0]` is the photo's.

    That is valid CSV, so it shows only in that the cell's lines would be sound rows themselves.
    """
    for place, cell in enumerate(row):
        if delimiter not in cell or ("\n" not in cell and "\r" not in cell):
            continue
        lines = [line.split(delimiter) for line in re.split(r"[\r\n]+", cell)]
        if all(
            is_photo(part) or is_link(part.strip())
            for line in lines
            for part in line
            if part.strip()
        ):
            continue
        # Blanks stand for the other cells, so that only a photo within this one counts.
        lines[0], lines[-1] = [""] * place + lines[0], lines[-1] + [""] * (len(row) - place - 1)
        whole = [line for line in lines if len(line) > max(used)]
        if len(whole) > 1 and any(is_photo(line[used[0]].partition("?")[0]) for line in whole):
            return True
        # Without a photo to go by, tabs are telling. Prose has commas, but spaces after them.
        ends_are_rows = len(lines[0]) == len(lines[-1]) == width
        is_grid = len(lines) > 2 and all(len(line) == width for line in lines)
        is_telling = delimiter == "\t" or (is_grid and f"{delimiter} " not in cell)
        if is_telling and ends_are_rows and not any(map(is_photo, row[:place])):
            return True
    return False
