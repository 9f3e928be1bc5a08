"""A catalogue as a stream of decoded batches. The next is read while the last is scored."""

from collections.abc import Callable, Container, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from taxostack_core.data.catalog import Catalog
from taxostack_core.data.placeholders import PLACEHOLDER
from taxostack_core.data.scan import name_skipped
from taxostack_core.photos.linked import Link
from taxostack_core.photos.reading import (
    PHOTOS_PER_JOB,
    Reading,
    are_worth_workers,
    read_in_workers,
    read_on_threads,
)
from taxostack_core.photos.sources import Photos
from taxostack_core.runtime.processes import worker_count
from taxostack_core.runtime.progress import progress
from taxostack_core.runtime.threads import in_order

PHOTOS_PER_BATCH = 256  # 39 MB of pixels at 224, and enough to hide a batch's fixed cost.
# Thumbnails are so cheap that the fixed cost of that batch would show.
THUMBNAILS_PER_BATCH = 8 * PHOTOS_PER_BATCH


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


@dataclass(frozen=True)
class Answered[Result]:
    """The result for a batch of `count` items, and its skipped photos."""

    result: Result
    count: int
    skipped: list[dict[str, str]]

    def __len__(self) -> int:
        return self.count


def tracked[Part: (Batch, Answered)](
    title: str, catalog: Catalog, parts: Iterable[Part]
) -> Iterator[Part]:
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
    size = THUMBNAILS_PER_BATCH if side <= 64 else PHOTOS_PER_BATCH
    read, ahead = partial(read_batch, catalog, side=side, placeholders=set(placeholders)), 1
    # Links stay with this process, which limits the connections to each host.
    has_links = any(isinstance(source, Link) for source in catalog.photos.sources)
    if are_worth_workers(len(catalog.photos)) and not has_links:
        read = partial(read, read=read_in_workers)
        ahead += 2 * worker_count() * PHOTOS_PER_JOB // size
    with ThreadPoolExecutor(ahead) as readers:
        yield from in_order(read, split(catalog, size), readers, ahead)


def read_batch(
    whole: Catalog,
    items: np.ndarray,
    side: int,
    placeholders: Container[int] = (),
    read: Callable[[Photos, int], list[Reading]] = read_on_threads,
) -> Batch:
    whole.photos.prefetch(whole.offsets[items[0]])
    given = whole.take(items)
    decoded: dict[int, np.ndarray] = {}
    hashes, faults = np.zeros(len(given.photos), np.int64), {}
    for row, reading in enumerate(read(given.photos, side)):
        if not isinstance(reading, tuple):
            faults[row] = str(reading)
        elif reading[0] in placeholders:
            faults[row] = PLACEHOLDER
        else:
            hashes[row], decoded[reading[0]] = reading[0], reading[1]
    kept, skipped = given.without_faults(faults)
    catalog, readable = given.with_photos(kept)
    photo, distinct = pd.factorize(hashes[kept])
    rows = whole.offsets[items[0]] + np.flatnonzero(kept)
    pixels = np.array([decoded[key] for key in distinct])
    return Batch(given, catalog, readable, rows, photo, distinct, pixels, skipped)
