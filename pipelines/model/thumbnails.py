"""Small copies of training photos, kept in the model so that a server can show neighbours."""

import json
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from PIL import Image

from features.neighbours import Bank
from taxostack_core.data.scan import Scan
from taxostack_core.numeric import ragged
from taxostack_core.photos.jpeg import as_jpeg
from taxostack_core.runtime.threads import threads

SIDE = 72
MOST = 5_000  # At about 2 kB each.


def thumbnail(pixels: np.ndarray) -> bytes:
    return as_jpeg(Image.fromarray(pixels).reduce(max(len(pixels) // SIDE, 1)))


@dataclass(frozen=True)
class Thumbnails:
    """JPEG i is content[offsets[i]:offsets[i+1]], and shows row `rows[i]` of the bank."""

    rows: np.ndarray
    offsets: np.ndarray
    content: np.ndarray
    # The ids of their items, as JSON. Format 1 has none.
    ids: np.ndarray = field(default_factory=lambda: _as_json([]))

    @staticmethod
    def of(bank: Bank, scan: Scan) -> Thumbnails:
        rows = ragged.sample_evenly(bank.classes, MOST)
        photos = pd.Index(pd.unique(scan.hashes)).get_indexer(bank.hashes[rows])

        def encode(part: np.ndarray) -> list[bytes]:
            return [thumbnail(pixels) for pixels in scan.pixels[photos[part]]]

        jpegs = [
            jpeg for part in threads().map(encode, ragged.chunks(len(rows), 64)) for jpeg in part
        ]
        first_use = np.unique(scan.photo, return_index=True)[1][photos]
        ids = scan.catalog.ids[ragged.owners(scan.catalog.offsets)[first_use]]
        return Thumbnails.packed(rows, jpegs, ids.tolist())

    @staticmethod
    def packed(rows: np.ndarray, jpegs: list[bytes], ids: list[str]) -> Thumbnails:
        return Thumbnails(
            rows,
            ragged.offsets_of([len(j) for j in jpegs]),
            np.frombuffer(b"".join(jpegs), np.uint8),
            _as_json(ids),
        )

    def extended(self, rows: np.ndarray, jpegs: list[bytes], ids: list[str]) -> Thumbnails:
        own = [*map(self.jpeg, range(len(self.rows)))]
        return Thumbnails.packed(np.append(self.rows, rows), own + jpegs, self.item_ids + ids)

    @property
    def item_ids(self) -> list[str]:
        return json.loads(self.ids.tobytes()) or [""] * len(self.rows)

    def jpeg(self, number: int) -> bytes:
        return self.content[self.offsets[number] : self.offsets[number + 1]].tobytes()


def _as_json(ids: list[str]) -> np.ndarray:
    return np.frombuffer(json.dumps(ids).encode(), np.uint8)
