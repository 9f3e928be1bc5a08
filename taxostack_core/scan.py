"""One pass over a catalogue's photos: hash them, check them, and cache their pixels."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from taxostack_core import ragged
from taxostack_core.catalog import Catalog
from taxostack_core.decode import PIXELS_AT_ONCE, OverAllowance, decode, longest_side
from taxostack_core.errors import NoMemoryForPhoto, UnreadablePhoto, UserError
from taxostack_core.photos import PhotoFiles, Photos, photo_hash
from taxostack_core.progress import progress, say
from taxostack_core.run_store import Run
from taxostack_core.storage import digest, read_arrays, read_json, write_arrays, write_json
from taxostack_core.workers import cores, in_children, in_order, threads

# Past the cache's cap a photo is decoded only to check it, and small is quick.
CHECK_SIZE = 16
SMALLEST_SIZE = 16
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
            try:
                batch[place] = decode(self.photos.read(rows[place]), self.size)
            except UnreadablePhoto as error:
                name = self.photos.name(rows[place])
                raise UserError(f"{name} has changed since the fit; now it is {error}.") from error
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
        """Only the photos marked, and the items that still have one."""
        if kept.all():
            return self
        photo, rows = pd.factorize(self.photo[kept])
        key = digest(pd.unique(self.hashes[kept]), self.pixels.size)
        photos, slots = self.pixels.photos.take(rows), self.pixels.slots[rows]
        readable = self.readable.copy()
        readable[readable] = kept
        return replace(
            self,
            catalog=self.catalog.with_photos(kept)[0],
            hashes=self.hashes[kept],
            photo=photo,
            pixels=replace(self.pixels, photos=photos, slots=slots, key=key),
            readable=readable,
        )


def square_size(photos: Photos, largest: int) -> int:
    """Thumbnails are kept at their own size; each network scales them up for itself."""
    assert isinstance(photos, PhotoFiles)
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


def require_most_paths(catalog: Catalog) -> None:
    photos = catalog.photos
    if not len(photos):
        raise UserError(f"{catalog.source} names no photos.")
    if isinstance(photos, PhotoFiles):
        paths = photos.paths[ragged.sample(len(photos.paths), 400)]
        missing = [path for path in paths if not _exists(path)]
        if len(missing) > len(paths) / 2:
            raise UserError(
                f"Most photos in {catalog.source} are missing. One was looked for at "
                f"{missing[0]} (paths are relative to the manifest, and cannot be URLs)."
            )


def _exists(path: str) -> bool:
    with suppress(OSError):
        return Path(path).exists()
    return False


def scan(catalog: Catalog, run: Run, size: int, cache_gb: float) -> Scan:
    require_most_paths(catalog)
    photos = catalog.photos
    assert isinstance(photos, PhotoFiles)
    capacity = int(cache_gb * 10**9) // (3 * size**2)
    unit = run.unit("photos", photos.fingerprint(), size, min(capacity, len(photos)))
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


# A photo's hash and pixels, or its fault, or None if it is over the allowance.
Reading = tuple[int, bytes] | str | None


def _read_one(photos: PhotoFiles, row: int, size: int | None, allowance: float) -> Reading:
    """Without a size, the photo is only checked."""
    try:
        data = photos.read(row)
        pixels = decode(data, size or CHECK_SIZE, allowance)
        return photo_hash(data), pixels.tobytes() if size else b""
    except OverAllowance:
        return None
    except NoMemoryForPhoto as error:
        # As a fault it would be cached, and the photo left out even when there is memory.
        raise UserError(f"{photos.name(row)} is {error}. Shrink it, or free some.") from error
    except UnreadablePhoto as error:
        return str(error)


def _read_some(job: tuple[PhotoFiles, int | None, float]) -> list[Reading]:
    photos, size, allowance = job
    return [_read_one(photos, row, size, allowance) for row in range(len(photos))]


def _read_all(photos: PhotoFiles, size: int, capacity: int, folder: Path) -> None:
    """Caches each distinct readable photo once, in order of first appearance."""
    same, _ = pd.factorize(photos.identities())
    first = np.unique(same, return_index=True)[1]
    hashes = np.zeros(len(first), np.int64)
    faults: dict[int, str] = {}
    cached: set[int] = set()
    are_many = len(first) >= PHOTOS_WORTH_PROCESSES
    parts = list(ragged.slices(len(first), 64 if are_many else 16))
    # Processes cannot share a budget. Each has its share, and leaves larger photos to our threads.
    allowance = PIXELS_AT_ONCE.total / cores() if are_many else math.inf
    jobs = (
        (photos.take(first[part]), size if len(cached) < capacity else None, allowance)
        for part in parts
    )
    batches = (
        in_children(_read_some, jobs, cores())
        if are_many
        else in_order(_read_some, jobs, threads(), 2 * cores())
    )
    with (folder / "pixels").open("wb") as cache, progress("Reading photos", len(first)) as advance:
        for part, batch in zip(parts, batches, strict=True):
            left_over = {
                number: threads().submit(_read_one, photos, first[number], size, math.inf)
                for number, result in enumerate(batch, part.start)
                if result is None
            }
            for number, result in enumerate(batch, part.start):
                if result is None:
                    result = left_over[number].result()
                    assert result is not None
                if isinstance(result, str):
                    faults[number] = result
                    continue
                hashes[number], pixels = result
                if len(cached) < capacity and hashes[number] not in cached:
                    cached.add(hashes[number])
                    cache.write(pixels)
            advance(len(batch))
    faulty = np.flatnonzero(np.isin(same, list(faults)))
    write_json(folder / "faults.json", {int(row): faults[same[row]] for row in faulty})
    write_arrays(folder / "hashes.safetensors", {"hashes": hashes[same]})
