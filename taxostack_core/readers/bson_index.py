"""Cdiscount's BSON: one record a product. Only the photos' offsets and hashes are kept."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import bson
import numpy as np
import pandas as pd
import pyarrow as pa

from taxostack_core.catalog import Catalog
from taxostack_core.errors import UserError
from taxostack_core.limits import MAX_BSON_RECORD_BYTES
from taxostack_core.photos import HashedPhotoFiles, photo_hash
from taxostack_core.progress import progress
from taxostack_core.workers import in_children

RECORD_SIZES = range(5, MAX_BSON_RECORD_BYTES + 1)
SPAN_BYTES = 2**24
# A smaller file is read before further processes have started.
PARALLEL_FROM_BYTES = 2**29
ITEMS = pa.schema(
    {"id": pa.large_string(), "label": pa.large_string(), "place": pa.int64(), "size": pa.int64()}
)
PHOTOS = pa.schema({"start": pa.int64(), "length": pa.int32(), "hash": pa.int64()})


def read_bson(path: Path) -> Catalog:
    size, items, photos = path.stat().st_size, [], []
    each = in_children if size >= PARALLEL_FROM_BYTES else map
    with progress(f"Indexing {path.name}", size) as advance:
        for span, more_items, more_photos in each(partial(_read_span, path), _spans(path)):
            items.append(more_items)
            photos.append(more_photos)
            advance(len(span))
    ids, labels, places, sizes = _joined(items)
    starts, lengths, hashes = map(np.asarray, _joined(photos))
    only_file = np.array([str(path.absolute())], object), np.zeros(len(starts), np.int8)
    catalog = Catalog.build(
        source=str(path),
        ids=pd.Index(ids.to_pandas()),
        sizes=np.asarray(sizes),
        photos=HashedPhotoFiles(*only_file, starts, lengths, hashes),
        labels=pd.Index(labels.to_pandas()),
        places=np.asarray(places),
        place_unit="byte",
    )
    if (twice := catalog.ids.array.duplicated()).any():
        raise UserError(f"{catalog.where(int(twice.argmax()))} appears twice.")
    return catalog


def _joined(tables: list[pa.Table]) -> list[pa.Array]:
    """Empties the list, so that the parts are freed."""
    whole = pa.concat_tables(tables)
    tables.clear()
    return [column.combine_chunks() for column in whole.columns]


def _spans(path: Path) -> Iterator[range]:
    """Runs of whole records. Damage is left for their reader, so that the first is reported."""
    start = offset = 0
    with path.open("rb", buffering=2**20) as file:
        while (length := int.from_bytes(file.read(4), "little")) in RECORD_SIZES:
            offset = file.seek(offset + length)
            if offset - start >= SPAN_BYTES:
                yield range(start, offset)
                start = offset
    yield range(start, path.stat().st_size)


def _records(path: Path, span: range) -> Iterator[tuple[int, bytes]]:
    with path.open("rb", buffering=2**18) as file:
        offset = file.seek(span.start)
        while offset < span.stop:
            head = file.read(4)
            length = int.from_bytes(head, "little")
            if len(head) == 4 and length not in RECORD_SIZES:
                raise UserError(
                    f"{path}, byte {offset}: a record claims {length:,} bytes; the limit is "
                    f"{MAX_BSON_RECORD_BYTES >> 20} MiB. The file is damaged, or is not BSON."
                )
            raw = head + file.read(max(length - 4, 0))
            if len(raw) < max(length, RECORD_SIZES.start):
                raise UserError(f"{path}, byte {offset}: the file is cut off inside this record.")
            yield offset, raw
            offset += length


def _read_span(path: Path, span: range) -> tuple[range, pa.Table, pa.Table]:
    items: list[tuple[object, ...]] = []
    photos: list[tuple[object, ...]] = []
    for offset, raw in _records(path, span):
        try:
            record = bson.decode(raw)
            for photo in record["imgs"]:
                picture = photo["picture"]
                key = photo_hash(picture)
                photos.append((offset + _find(picture, raw), len(picture), key))
            category = record.get("category_id")
            if isinstance(category, list | dict):
                raise TypeError("its category_id is not a single value")
            label = "" if category is None else str(category)
            items.append((str(record["_id"]), label, offset, len(record["imgs"])))
        except (bson.InvalidBSON, KeyError, TypeError, ValueError) as error:
            raise UserError(
                f"{path}, byte {offset}: not a product with _id and imgs[].picture ({error})."
            ) from error
    return span, _table(items, ITEMS), _table(photos, PHOTOS)


def _table(rows: list[tuple[object, ...]], schema: pa.Schema) -> pa.Table:
    return pa.Table.from_struct_array(pa.array(rows, pa.struct(schema)))


def _find(picture: bytes, raw: bytes) -> int:
    """A search for the field's short header is far quicker than one for the whole picture."""
    header = b"picture\0" + len(picture).to_bytes(4, "little") + b"\0"
    start = raw.find(header) + len(header)
    return start if raw.startswith(picture, start) else raw.index(picture)
