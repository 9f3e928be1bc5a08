"""Cdiscount's BSON: one record a product. Only the photos' offsets are kept."""

from array import array
from pathlib import Path

import bson
import numpy as np

from taxostack_core.catalog import Catalog
from taxostack_core.errors import UserError
from taxostack_core.limits import MAX_BSON_RECORD_BYTES
from taxostack_core.photos import HashedPhotoFiles, photo_hash

SMALLEST_RECORD = 5


def read_bson(path: Path) -> Catalog:
    ids: list[str] = []
    labels: list[str] = []
    known_labels: dict[object, str] = {None: ""}
    places, sizes, starts, lengths, hashes = (array("q") for _ in range(5))
    offset = 0
    with path.open("rb", buffering=2**20) as file:
        while head := file.read(4):
            length = int.from_bytes(head, "little")
            if len(head) == 4 and not SMALLEST_RECORD <= length <= MAX_BSON_RECORD_BYTES:
                raise UserError(
                    f"{path}, byte {offset}: a record claims {length:,} bytes; the limit is "
                    f"{MAX_BSON_RECORD_BYTES >> 20} MiB. The file is damaged, or is not BSON."
                )
            raw = head + file.read(max(length - 4, 0))
            if len(raw) < max(length, SMALLEST_RECORD):
                raise UserError(f"{path}, byte {offset}: the file is cut off inside this record.")
            try:
                record = bson.decode(raw)
                photos = record["imgs"]
                for photo in photos:
                    picture = photo["picture"]
                    hashes.append(photo_hash(picture))
                    starts.append(offset + _find(picture, raw))
                    lengths.append(len(picture))
                ids.append(str(record["_id"]))
                category = record.get("category_id")
                if category not in known_labels:
                    known_labels[category] = str(category)
            except (bson.InvalidBSON, KeyError, TypeError, ValueError) as error:
                raise UserError(
                    f"{path}, byte {offset}: not a product with _id and imgs[].picture ({error})."
                ) from error
            labels.append(known_labels[category])
            places.append(offset)
            sizes.append(len(photos))
            offset += length
    files = HashedPhotoFiles(
        np.array([str(path.absolute())], object),
        np.zeros(len(starts), np.int8),
        *(np.asarray(values) for values in (starts, lengths, hashes)),
    )
    catalog = Catalog.build(
        str(path), ids, np.asarray(sizes), files, labels, None, np.asarray(places), "byte"
    )
    if not catalog.ids.is_unique:
        raise UserError(f"{catalog.where(int(catalog.ids.duplicated().argmax()))} appears twice.")
    return catalog


def _find(picture: bytes, raw: bytes) -> int:
    """A search for the field's short header is far quicker than one for the whole picture."""
    header = b"picture\0" + len(picture).to_bytes(4, "little") + b"\0"
    start = raw.find(header) + len(header)
    return start if raw.startswith(picture, start) else raw.index(picture)
