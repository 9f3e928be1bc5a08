"""One pass over a catalogue's photos: hash them, check them, and cache their pixels."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from taxostack_core.data.catalog import Catalog
from taxostack_core.errors import NO_MEMORY, UnreadablePhoto, UserError
from taxostack_core.numeric import ragged
from taxostack_core.photos.decode import longest_side
from taxostack_core.photos.reading import (
    PHOTOS_PER_JOB,
    Reading,
    are_worth_workers,
    read_in_a_worker,
    read_in_workers,
    read_photos,
    waiting_threads,
)
from taxostack_core.photos.sources import Photos, photo_hash
from taxostack_core.runtime.processes import worker_count
from taxostack_core.runtime.progress import progress, say
from taxostack_core.runtime.threads import cores, in_order, threads
from taxostack_core.store.files import digest, read_arrays, read_json, write_arrays, write_json
from taxostack_core.store.run_store import Run

# Past the cache's cap a photo is decoded only to check it, and small is quick.
CHECK_SIZE = 16
SMALLEST_SIZE = 16  # The least `image_size`.
# Large photos that are 2% of a catalogue escape this many with odds of 0.6%, even if their files
# are no larger than the rest. One large file among thousands of thumbnails does not set the size.
HEADERS_SAMPLED = 256
NAMED_AT_MOST = 5
# Threads that decode small photos mostly wait for the interpreter's lock, even on two cores.
PHOTOS_WORTH_PROCESSES = 100_000


@dataclass(frozen=True)
class Pixels:
    """Distinct photos as squares. One whose slot the cache file lacks is decoded again."""

    photos: Photos
    size: int
    cache: Path
    slots: np.ndarray
    key: str

    def __len__(self) -> int:
        return len(self.photos)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        batch = np.empty((len(rows), self.size, self.size, 3), np.uint8)
        is_read = np.zeros(len(rows), bool)
        with suppress(FileNotFoundError), self.cache.open("rb", buffering=0) as file:
            for place, square in enumerate(batch):
                file.seek(int(self.slots[rows[place]]) * square.nbytes)
                is_read[place] = file.readinto(square.data) == square.nbytes
        if is_read.all():
            return batch
        places = np.flatnonzero(~is_read).tolist()
        missing = self.photos.take(rows[places])
        read = read_in_workers if are_worth_workers(len(self)) else read_photos
        for row, reading in enumerate(read(missing, self.size)):
            if not isinstance(reading, tuple):
                name = missing.name(row)
                raise UserError(f"{name} has changed since the fit; now it is {reading}.")
            batch[places[row]] = reading[1]
        return batch


@dataclass(frozen=True)
class Scan:
    """The readable part of a catalogue. `photo` gives each of its photos' row in `pixels`."""

    catalog: Catalog
    hashes: np.ndarray
    photo: np.ndarray
    pixels: Pixels
    skipped: list[dict[str, str]]
    folder: Path
    # Which of the photos that the source names are kept.
    readable: np.ndarray

    def with_photos(self, kept: np.ndarray) -> Scan:
        """Only the photos marked, and the items that still have anything."""
        return self if kept.all() else self._thinned(self.catalog.with_photos(kept)[0], kept)

    def with_items(self, kept: np.ndarray) -> Scan:
        if kept.all():
            return self
        photos = kept.repeat(np.diff(self.catalog.offsets))
        return self._thinned(self.catalog.take(np.flatnonzero(kept)), photos)

    def _thinned(self, catalog: Catalog, kept: np.ndarray) -> Scan:
        photo, rows = pd.factorize(self.photo[kept])
        key = digest(pd.unique(self.hashes[kept]), self.pixels.size)
        photos, slots = self.pixels.photos.take(rows), self.pixels.slots[rows]
        readable = self.readable.copy()
        readable[readable] = kept
        return replace(
            self,
            catalog=catalog,
            hashes=self.hashes[kept],
            photo=photo,
            pixels=replace(self.pixels, photos=photos, slots=slots, key=key),
            readable=readable,
        )


def square_size(photos: Photos, largest: int) -> int:
    """Thumbnails are kept at their own size; each network scales them up for itself."""
    rows = photos.by_byte_size()
    count = min(len(rows), HEADERS_SAMPLED)
    middles = ((np.arange(count) + 0.5) / count * len(rows)).astype(int)
    side = SMALLEST_SIZE
    for row in rows[middles][::-1]:
        with suppress(UnreadablePhoto):
            side = max(side, longest_side(photos.read(row)))
        if side >= largest:
            break
    return min(side, largest)


def scan(catalog: Catalog, run: Run, size: int, cache_gb: float, decodes: bool = True) -> Scan:
    """Unless it `decodes`, photos are only hashed, and a damaged one passes for sound."""
    photos = catalog.photos
    capacity = int(cache_gb * 10**9) // (3 * size**2)
    cached = min(capacity, len(photos)) if decodes else None
    unit = run.unit("photos", photos.fingerprint(), size, cached, version=1)
    build = partial(_read_all, photos, size, capacity) if decodes else partial(_hash_all, photos)
    folder = unit.ensure(build)
    hashes = read_arrays(folder / "hashes.safetensors")["hashes"]
    faults = {int(row): cause for row, cause in read_json(folder / "faults.json").items()}
    readable, skipped = catalog.without_faults(faults)
    name_skipped(skipped)
    usable, _ = catalog.with_photos(readable)
    if not len(usable):
        raise UserError(f"No photo in {catalog.source} can be read.")
    photo, distinct = pd.factorize(hashes[readable])
    first = np.unique(photo, return_index=True)[1]
    slots = np.arange(len(first))
    pixels = Pixels(
        usable.photos.take(first), size, folder / "pixels", slots, digest(distinct, size)
    )
    return Scan(usable, hashes[readable], photo, pixels, skipped, folder, readable)


def name_skipped(skipped: list[dict[str, str]]) -> None:
    if count := len(skipped):
        say(f"Skipped {count:,} unreadable photos:")
        for entry in skipped[:NAMED_AT_MOST]:
            say(f"  {entry['file'] or entry['id']}: {entry['cause']}")
        if count > NAMED_AT_MOST:
            say(f"  and {count - NAMED_AT_MOST:,} more")


def _hash_all(photos: Photos, folder: Path) -> None:
    hashes, faults = photos.hashes, {}
    if hashes is None:
        hashes = np.zeros(len(photos), np.int64)
        with progress("Hashing photos", len(photos)) as advance:
            for row in range(len(photos)):
                try:
                    hashes[row] = photo_hash(photos.read(row))
                except UnreadablePhoto as error:
                    faults[row] = str(error)
                advance(1)
    _record(folder, hashes, faults)


def _record(folder: Path, hashes: np.ndarray, faults: dict[int, str]) -> None:
    write_json(folder / "faults.json", faults)
    write_arrays(folder / "hashes.safetensors", {"hashes": hashes})


def _read_all(photos: Photos, size: int, capacity: int, folder: Path) -> None:
    """Caches each distinct readable photo once, in order of first appearance."""
    same, _ = pd.factorize(photos.identities())
    first = np.unique(same, return_index=True)[1]
    hashes = np.zeros(len(first), np.int64)
    faults: dict[int, str] = {}
    cached: set[int] = set()
    read: Callable[[Photos, int], list[Reading]] = read_photos
    pool, per_job = threads(), 16
    are_many = len(first) >= PHOTOS_WORTH_PROCESSES and worker_count() > 1
    if are_many or are_worth_workers(len(first)):
        read, pool, per_job = read_in_a_worker, waiting_threads(), 2 * PHOTOS_PER_JOB
    parts = list(ragged.slices(len(first), per_job))
    jobs = (
        (photos.take(first[part]), size if len(cached) < capacity else CHECK_SIZE) for part in parts
    )
    batches = in_order(lambda job: read(*job), jobs, pool, 2 * cores())
    with (folder / "pixels").open("wb") as cache, progress("Reading photos", len(first)) as advance:
        for part, batch in zip(parts, batches, strict=True):
            for number, reading in enumerate(batch, part.start):
                if reading == NO_MEMORY:
                    # A fault is cached, which would leave the photo out even when there is memory.
                    name = photos.name(int(first[number]))
                    raise UserError(f"{name} is {reading}. Shrink it, or free some.")
                if not isinstance(reading, tuple):
                    faults[number] = str(reading)
                    continue
                hashes[number], pixels = reading
                if len(cached) < capacity and hashes[number] not in cached:
                    cached.add(reading[0])
                    cache.write(pixels.tobytes())
            advance(len(batch))
    faulty = np.flatnonzero(np.isin(same, list(faults)))
    _record(folder, hashes[same], {int(row): faults[same[row]] for row in faulty})
