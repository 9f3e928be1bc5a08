"""One pass over a catalogue's photos: hash them, check them, and cache their pixels."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from taxostack_core.data.catalog import Catalog
from taxostack_core.errors import NO_MEMORY, UnreadablePhoto, UserError
from taxostack_core.numeric import ragged
from taxostack_core.photos.decode import PIXELS_AT_ONCE, longest_side
from taxostack_core.photos.reading import Reading, read_photos
from taxostack_core.photos.sources import Photos
from taxostack_core.runtime.processes import in_children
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
# Threads that decode small photos mostly wait for the interpreter's lock.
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
        for place in np.flatnonzero(~is_read).tolist():
            photo = self.photos.take(rows[[place]])
            (reading,) = read_photos(photo, self.size)
            if not isinstance(reading, tuple):
                raise UserError(f"{photo.name(0)} has changed since the fit; now it is {reading}.")
            batch[place] = reading[1]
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

    def with_photos(self, kept: np.ndarray) -> "Scan":
        """Only the photos marked, and the items that still have anything."""
        return self if kept.all() else self._thinned(self.catalog.with_photos(kept)[0], kept)

    def with_items(self, kept: np.ndarray) -> "Scan":
        if kept.all():
            return self
        photos = kept.repeat(np.diff(self.catalog.offsets))
        return self._thinned(self.catalog.take(np.flatnonzero(kept)), photos)

    def _thinned(self, catalog: Catalog, kept: np.ndarray) -> "Scan":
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


def scan(catalog: Catalog, run: Run, size: int, cache_gb: float) -> Scan:
    photos = catalog.photos
    capacity = int(cache_gb * 10**9) // (3 * size**2)
    unit = run.unit("photos", photos.fingerprint(), size, min(capacity, len(photos)), version=1)
    folder = unit.ensure(lambda aside: _read_all(photos, size, capacity, aside))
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


def _read_some(job: tuple[Photos, int, float]) -> list[Reading]:
    return read_photos(*job)


def _read_all(photos: Photos, size: int, capacity: int, folder: Path) -> None:
    """Caches each distinct readable photo once, in order of first appearance."""
    same, _ = pd.factorize(photos.identities())
    first = np.unique(same, return_index=True)[1]
    hashes = np.zeros(len(first), np.int64)
    faults: dict[int, str] = {}
    cached: set[int] = set()
    are_many = len(first) >= PHOTOS_WORTH_PROCESSES
    parts = list(ragged.slices(len(first), 64 if are_many else 16))
    # Processes cannot share a budget. Each has its share, and leaves larger photos to this one.
    allowance = PIXELS_AT_ONCE.total / cores() if are_many else math.inf
    jobs = (
        (photos.take(first[part]), size if len(cached) < capacity else CHECK_SIZE, allowance)
        for part in parts
    )
    batches = (
        in_children(_read_some, jobs, cores())
        if are_many
        else in_order(_read_some, jobs, threads(), 2 * cores())
    )
    with (folder / "pixels").open("wb") as cache, progress("Reading photos", len(first)) as advance:
        for part, batch in zip(parts, batches, strict=True):
            for number, reading in enumerate(batch, part.start):
                reading = reading or read_photos(photos.take(first[[number]]), size)[0]
                if reading == NO_MEMORY:
                    # A fault is cached, which would leave the photo out even when there is memory.
                    name = photos.name(first[number])
                    raise UserError(f"{name} is {reading}. Shrink it, or free some.")
                if not isinstance(reading, tuple):
                    faults[number] = str(reading)
                    continue
                hashes[number], pixels = reading
                if len(cached) < capacity and hashes[number] not in cached:
                    cached.add(hashes[number])
                    cache.write(pixels.tobytes())
            advance(len(batch))
    faulty = np.flatnonzero(np.isin(same, list(faults)))
    write_json(folder / "faults.json", {int(row): faults[same[row]] for row in faulty})
    write_arrays(folder / "hashes.safetensors", {"hashes": hashes[same]})
