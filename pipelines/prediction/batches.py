"""A catalogue as a stream of decoded batches. The next is read while the last is scored."""

from collections.abc import Container, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np
import pandas as pd

from taxostack_core import ragged
from taxostack_core.catalog import Catalog
from taxostack_core.decode import decode
from taxostack_core.errors import UnreadablePhoto
from taxostack_core.photos import photo_hash
from taxostack_core.placeholders import CAUSE as PLACEHOLDER
from taxostack_core.progress import progress
from taxostack_core.scan import Scan, name_skipped
from taxostack_core.workers import in_order, threads

PHOTOS_PER_BATCH = 256


@dataclass(frozen=True)
class Batch:
    """`catalog` has the readable items, which are `readable` among those `given`.

    `rows` numbers the readable photos in the whole catalogue.
    `photo` gives each of those photos' place in `hashes` and `pixels`, which hold no repeats.
    """

    given: Catalog
    catalog: Catalog
    readable: np.ndarray
    rows: np.ndarray
    photo: np.ndarray
    hashes: np.ndarray
    pixels: list[np.ndarray]
    skipped: list[dict[str, str]]

    def __len__(self) -> int:
        return len(self.given)

    @staticmethod
    def of_scan(scan: Scan) -> Iterator["Batch"]:
        """Batches from photos that are already decoded."""
        source_rows = np.flatnonzero(scan.readable)
        for items in split(scan.catalog, PHOTOS_PER_BATCH):
            catalog, rows = scan.catalog.take(items), ragged.select(scan.catalog.offsets, items)[1]
            distinct, first, photo = np.unique(
                scan.photo[rows], return_index=True, return_inverse=True
            )
            pixels, hashes = list(scan.pixels[distinct]), scan.hashes[rows][first]
            yield Batch(
                catalog,
                catalog,
                np.arange(len(items)),
                source_rows[rows],
                photo,
                hashes,
                pixels,
                [],
            )


@dataclass(frozen=True)
class Answered:
    """A batch's rows of predictions, and its skipped photos."""

    rows: pd.DataFrame
    skipped: list[dict[str, str]]

    def __len__(self) -> int:
        return len(self.rows)


Part = TypeVar("Part", Batch, Answered)


def tracked(title: str, catalog: Catalog, parts: Iterable[Part]) -> Iterator[Part]:
    """Shows the progress through a catalogue, and names its skipped photos at the end."""
    skipped = []
    with progress(title, len(catalog)) as advance:
        for part in parts:
            yield part
            skipped += part.skipped
            advance(len(part))
    name_skipped(skipped)


def split(catalog: Catalog, photos: int) -> list[np.ndarray]:
    """Runs of whole items, each with about this many photos."""
    load = catalog.offsets[:-1] + np.cumsum(np.diff(catalog.offsets) == 0)
    return np.split(np.arange(len(catalog)), np.flatnonzero(np.diff(load // photos)) + 1)


def read_batches(catalog: Catalog, side: int, placeholders: Iterable[int] = ()) -> Iterator[Batch]:
    with ThreadPoolExecutor(1) as reader:
        # Thumbnails are so cheap that the fixed cost of a batch would show.
        runs = split(catalog, PHOTOS_PER_BATCH * (8 if side <= 64 else 1))
        read = partial(read_batch, catalog, side=side, placeholders=set(placeholders))
        yield from in_order(read, runs, reader, 1)


def read_batch(
    whole: Catalog, items: np.ndarray, side: int, placeholders: Container[int] = ()
) -> Batch:
    given = whole.take(items)
    hashes = np.zeros(len(given.photos), np.int64)
    decoded: dict[int, np.ndarray] = {}
    faults: dict[int, str] = {}

    def read(rows: np.ndarray) -> None:
        for row in rows:
            try:
                data = given.photos.read(row)
                hashes[row] = key = photo_hash(data)
                if key in placeholders:
                    faults[row] = PLACEHOLDER
                elif key not in decoded:
                    decoded[key] = decode(data, side)
            except UnreadablePhoto as error:
                faults[row] = str(error)

    list(threads().map(read, ragged.chunks(len(hashes), len(hashes) // 64 + 1)))
    kept, skipped = given.without_faults(faults)
    catalog, readable = given.with_photos(kept)
    photo, distinct = pd.factorize(hashes[kept])
    rows = whole.offsets[items[0]] + np.flatnonzero(kept)
    return Batch(
        given, catalog, readable, rows, photo, distinct, [decoded[h] for h in distinct], skipped
    )
