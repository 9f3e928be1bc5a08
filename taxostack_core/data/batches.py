"""A catalogue as a stream of decoded batches. The next is read while the last is scored."""

from collections.abc import Container, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Generic, TypeVar

import numpy as np
import pandas as pd

from taxostack_core.data.catalog import Catalog
from taxostack_core.data.placeholders import PLACEHOLDER
from taxostack_core.data.scan import name_skipped
from taxostack_core.numeric import ragged
from taxostack_core.photos.reading import read_photos
from taxostack_core.runtime.progress import progress
from taxostack_core.runtime.threads import cores, in_order, threads

PHOTOS_PER_BATCH = 256  # 39 MB of pixels at 224, and enough to hide a batch's fixed cost.


@dataclass(frozen=True)
class Batch:
    """`catalog` has the items that have anything, which are `readable` among those `given`.

    `rows` numbers the readable photos in the whole catalogue.
    `photo` gives each of those photos' place in `hashes` and `pixels`, which hold no repeats.
    """

    given: Catalog
    catalog: Catalog
    readable: np.ndarray
    rows: np.ndarray
    photo: np.ndarray
    hashes: np.ndarray
    pixels: np.ndarray
    skipped: list[dict[str, str]]

    def __len__(self) -> int:
        return len(self.given)


Result = TypeVar("Result")


@dataclass(frozen=True)
class Answered(Generic[Result]):
    """The result for a batch of `count` items, and its skipped photos."""

    result: Result
    count: int
    skipped: list[dict[str, str]]

    def __len__(self) -> int:
        return self.count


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
    whole.photos.prefetch(whole.offsets[items[0]])
    given = whole.take(items)
    count = len(given.photos)
    decoded: dict[int, np.ndarray] = {}
    parts = map(given.photos.take, ragged.chunks(count, count // (4 * cores()) + 1))
    readings = threads().map(partial(read_photos, size=side, decoded=decoded), parts)
    hashes, faults = np.zeros(count, np.int64), {}
    for row, reading in enumerate(chain.from_iterable(readings)):
        if not isinstance(reading, tuple):
            faults[row] = str(reading)
        elif reading[0] in placeholders:
            faults[row] = PLACEHOLDER
        else:
            hashes[row] = reading[0]
    kept, skipped = given.without_faults(faults)
    catalog, readable = given.with_photos(kept)
    photo, distinct = pd.factorize(hashes[kept])
    rows = whole.offsets[items[0]] + np.flatnonzero(kept)
    pixels = np.array([decoded[key] for key in distinct])
    return Batch(given, catalog, readable, rows, photo, distinct, pixels, skipped)
