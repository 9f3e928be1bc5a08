"""Cdiscount's BSON: one record a product. Only the photos' offsets and hashes are kept."""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from bson import InvalidBSON, decode

from taxostack_core.data.catalog import Catalog
from taxostack_core.errors import UserError
from taxostack_core.limits import MAX_BSON_RECORD_BYTES
from taxostack_core.photos.sources import LocalFile, Photos, photo_hash
from taxostack_core.runtime.processes import in_children
from taxostack_core.runtime.progress import progress
from taxostack_core.runtime.threads import cores

RECORD_SIZES = range(5, MAX_BSON_RECORD_BYTES + 1)
SPAN_BYTES = 2**24  # Large beside the cost of handing it to a process.
# A smaller file is read before further processes have started.
PARALLEL_FROM_BYTES = 2**29
# Each costs about 100 MB, and this many outrun a disk.
MOST_PROCESSES = 8


@dataclass
class _Index:
    """Flat arrays that grow in place, so that memory stays close to their final size."""

    ids: list[pa.Array] = field(default_factory=list)
    label_codes: dict[str, int] = field(default_factory=dict)
    labels: array = field(default_factory=partial(array, "i"))
    places: array = field(default_factory=partial(array, "q"))
    sizes: array = field(default_factory=partial(array, "i"))
    id_hashes: array = field(default_factory=partial(array, "q"))
    starts: array = field(default_factory=partial(array, "q"))
    lengths: array = field(default_factory=partial(array, "i"))
    hashes: array = field(default_factory=partial(array, "q"))

    def code(self, label: str) -> int:
        return self.label_codes.setdefault(label, len(self.label_codes))

    def extend(self, other: _Index) -> None:
        codes = np.array([self.code(label) for label in other.label_codes], np.intc)
        self.labels.frombytes(codes[np.asarray(other.labels)].tobytes())
        for name in vars(self).keys() - {"labels", "label_codes"}:
            getattr(self, name).extend(getattr(other, name))


def read_bson(path: Path) -> Catalog:
    size, index = path.stat().st_size, _Index()
    count = min(cores(), MOST_PROCESSES) if size >= PARALLEL_FROM_BYTES else 1
    with progress(f"Indexing {path.name}", size) as advance:
        for span, part in in_children(partial(_read_span, path), _spans(path), count):
            index.extend(part)
            advance(len(span))
    index.ids = [pa.concat_arrays(index.ids)]
    photos = Photos(
        np.array([LocalFile(path.absolute())], object),
        np.zeros(len(index.starts), np.int8),
        *map(np.asarray, (index.starts, index.lengths, index.hashes)),
    )
    catalog = Catalog.build(
        source=str(path),
        ids=pd.Index(index.ids[0].to_pandas()),
        sizes=np.asarray(index.sizes),
        photos=photos,
        labels=pd.Categorical.from_codes(np.asarray(index.labels), list(index.label_codes)),
        places=np.asarray(index.places),
        place_unit="byte",
    )
    # Comparing the ids themselves takes as much memory again as the whole index.
    (hashes := np.asarray(index.id_hashes)).sort()
    if (hashes[1:] == hashes[:-1]).any() and (twice := catalog.ids.duplicated()).any():
        raise UserError(f"{catalog.where(int(twice.argmax()))} appears twice.")
    return catalog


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


def _read_span(path: Path, span: range) -> tuple[range, _Index]:
    index, ids = _Index(), []
    for offset, raw in _records(path, span):
        try:
            record, end = decode(raw), 0
            for photo in record["imgs"]:
                picture = photo["picture"]
                index.hashes.append(photo_hash(picture))
                start = _find(picture, raw, end)
                end = start + len(picture)
                index.starts.append(offset + start)
                index.lengths.append(len(picture))
            ids.append(str(record["_id"]))
            category = record.get("category_id")
            if isinstance(category, list | dict):
                raise TypeError("its category_id is not a single value")
        except (InvalidBSON, KeyError, TypeError, ValueError) as error:
            raise UserError(
                f"{path}, byte {offset}: not a product with _id and imgs[].picture ({error})."
            ) from error
        index.labels.append(index.code("" if category is None else str(category)))
        index.places.append(offset)
        index.sizes.append(len(record["imgs"]))
    index.ids.append(pa.array(ids, pa.large_string()))
    index.id_hashes.frombytes(pd.util.hash_array(np.array(ids, object), categorize=False).tobytes())
    return span, index


def _find(picture: bytes, raw: bytes, after: int) -> int:
    """A search for the field's short header is far quicker than one for the whole picture."""
    header = b"picture\0" + len(picture).to_bytes(4, "little") + b"\0"
    start = raw.find(header, after) + len(header)
    return start if raw.startswith(picture, start) else raw.index(picture)
