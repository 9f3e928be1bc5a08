"""A user's table again, with a few cells of it set and all else as it was."""

import codecs
import gzip
import io
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

from taxostack_core.errors import UserError
from taxostack_core.readers.cells import cell_text
from taxostack_core.readers.feed import feed_encoding, feed_products
from taxostack_core.readers.table import JSON_LINES, PARQUET, WORKBOOK, InputTable
from taxostack_core.readers.text import codec_of, csv, is_packed, kind_of, read_bytes, read_text

# For a row's number, the place of its cell and the new text.
Edits = dict[int, tuple[int, str]]
# Python would write these codecs in this machine's byte order.
BIG_ENDIAN = {codecs.BOM_UTF16_BE: "utf-16-be", codecs.BOM_UTF32_BE: "utf-32-be"}


def rewritten(
    path: Path, table: InputTable, edits: Edits, encoding: str | None, out: Path
) -> bytes:
    kind = kind_of(path)
    if kind in PARQUET:
        return _parquet(path, table, edits)
    if kind in WORKBOOK:
        return _workbook(path, table, edits)
    encoding = feed_encoding(path, encoding) if kind == ".xml" else encoding
    text, original = read_text(path, encoding), read_bytes(path)
    if kind == ".xml":
        text = _feed(path, text.encode(), table, edits).decode()
    else:
        text = (_json_lines if kind in JSON_LINES else _delimited)(text, table, edits)
    codec = codec_of(original, encoding)
    for mark, big_endian in BIG_ENDIAN.items():
        if original.startswith(mark):
            text, codec = f"\ufeff{text}", big_endian
    try:
        content = text.encode(codec, "xmlcharrefreplace" if kind == ".xml" else "strict")
    except UnicodeEncodeError as error:
        letter = error.object[error.start]
        raise UserError(f"A category has '{letter}', which {codec} lacks. Save as UTF-8.") from None
    return gzip.compress(content) if is_packed(out) else content


def _delimited(text: str, table: InputTable, edits: Edits) -> str:
    lines, records, start = io.StringIO(text, newline="").readlines(), [], 0
    separator = str(table.delimiter)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for number, _ in enumerate(reader, 1):
        record, start = "".join(lines[start : reader.line_num]), reader.line_num
        records.append(_with_cell(record, separator, *edits[number]) if number in edits else record)
    return "".join(records)


def _with_cell(record: str, separator: str, place: int, text: str) -> str:
    cell, start = re.compile(rf' *"(?:[^"]+|"")*+"|[^{re.escape(separator)}\r\n]*'), 0
    for _ in range(place):
        found = cell.match(record, start)
        assert found
        start = found.end() + 1
        if record[found.end() : start] != separator:  # A row may be cut short.
            record = record[: found.end()] + separator + record[found.end() :]
    found = cell.match(record, start)
    assert found
    needs_quotes = re.search(rf'[{re.escape(separator)}\r\n]|^"', text)
    if needs_quotes or '"' in found[0] or ('"' in text and separator != "\t"):
        text = '"{}"'.format(text.replace('"', '""'))
    return record[: found.start()] + text + record[found.end() :]


def _typed(text: str, column: Iterable[Any]) -> Any:
    """The label as the column has it elsewhere, which may be as a number."""
    return next((value for value in column if cell_text(value) == text), text)


def _values(edits: Edits, column_of: Any) -> dict[int, tuple[int, Any]]:
    typed = {edit: _typed(edit[1], column_of(edit[0])) for edit in set(edits.values())}
    return {number: (edit[0], typed[edit]) for number, edit in edits.items()}


def _json_lines(text: str, table: InputTable, edits: Edits) -> str:
    lines = text.split("\n")
    records = {number: json.loads(line) for number, line in enumerate(lines, 1) if line.strip()}
    values = _values(edits, lambda place: (r.get(table.header[place]) for r in records.values()))
    for number, (place, value) in values.items():
        record, line = records[number] | {table.header[place]: value}, lines[number - 1]
        ending = line[len(line.rstrip()) :]
        lines[number - 1] = json.dumps(record, ensure_ascii=text.isascii()) + ending
    return "\n".join(lines)


def _parquet(path: Path, table: InputTable, edits: Edits) -> bytes:
    import pyarrow as pa
    import pyarrow.parquet as pq

    stored = pq.read_table(path)
    columns = {
        p: stored[table.header[p]].to_pylist() for p in {place for place, _ in edits.values()}
    }
    for number, (place, value) in _values(edits, columns.get).items():
        columns[place][number - 1] = value
    for place, values in columns.items():
        field = stored.schema.field(table.header[place])
        try:
            column = pa.array(values, field.type)
        except pa.ArrowException:
            column = pa.array([None if v is None else cell_text(v) for v in values], pa.string())
        index = stored.schema.get_field_index(field.name)
        stored = stored.set_column(index, field.with_type(column.type), column)
    pq.write_table(stored, content := io.BytesIO())
    return content.getvalue()


def _workbook(path: Path, table: InputTable, edits: Edits) -> bytes:
    import openpyxl

    book = openpyxl.load_workbook(path, keep_vba=kind_of(path) == ".xlsm", rich_text=True)
    sheet = book.worksheets[table.sheet]

    def column(place: int) -> Iterable[Any]:
        return next(sheet.iter_cols(place + 1, place + 1, values_only=True))

    for number, (place, value) in _values(edits, column).items():
        cell = sheet.cell(number, place + 1, value)
        cell.data_type = "s" if isinstance(value, str) else cell.data_type
    book.save(content := io.BytesIO())
    return content.getvalue()


def _feed(path: Path, content: bytes, table: InputTable, edits: Edits) -> bytes:
    products, pieces, done = feed_products(path, content), [], 0
    tags = {child.name: child.tag for product in products for child in product.children}
    prefix = next((tag.removesuffix(name) for name, tag in tags.items() if tag != name), "")
    for number, (place, text) in sorted(edits.items()):
        product, name = products[number - 1], table.header[place]
        tag = tags.get(name, prefix + name)
        element = f"<{tag}>{escape(text)}</{tag}>".encode()
        if old := next((child for child in product.children if child.tag == tag), None):
            start, end = old.start, content.index(b">", old.start) + 1
            if content[end - 2 : end] != b"/>":
                end = content.index(b">", old.closing) + 1
        else:
            last = product.children[-1].start
            start = end = product.start + len(content[product.start : product.closing].rstrip())
            before = content[product.start : last]
            element = before[len(before.rstrip()) :] + element
        pieces += [content[done:start], element]
        done = end
    return b"".join([*pieces, content[done:]])
