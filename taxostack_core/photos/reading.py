"""Read, hash and decode: the one loop for fitting and for prediction."""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import chain

import numpy as np

from taxostack_core.errors import UnreadablePhoto
from taxostack_core.numeric import ragged
from taxostack_core.photos.decode import PIXELS_AT_ONCE, OverAllowance, decode
from taxostack_core.photos.sources import Photos, photo_hash
from taxostack_core.runtime.processes import in_worker, worker_count
from taxostack_core.runtime.threads import cores, threads

# A photo's hash and pixels, or its fault, or None if it is over the allowance.
Reading = tuple[int, np.ndarray] | str | None
# On this many cores, threads mostly wait for the interpreter's lock, whatever the photos' size.
MANY_CORES = 8
PHOTOS_WORTH_WORKERS = 2_000  # Threads read as many in the time that workers take to start.
PHOTOS_PER_JOB = 32


def read_photos(
    photos: Photos,
    size: int,
    allowance: float = math.inf,
    decoded: dict[int, np.ndarray] | None = None,
) -> list[Reading]:
    """Repeats are decoded once. Threads may share `decoded`, the pixels so far by their hash."""
    decoded = {} if decoded is None else decoded

    def read(row: int) -> Reading:
        try:
            data = photos.read(row)
            if (key := photo_hash(data)) not in decoded:
                decoded[key] = decode(data, size, allowance)
            return key, decoded[key]
        except OverAllowance:
            return None
        except UnreadablePhoto as error:
            return str(error)

    return list(map(read, range(len(photos))))


def are_worth_workers(photos: int) -> bool:
    return worker_count() >= MANY_CORES and photos >= PHOTOS_WORTH_WORKERS


def read_on_threads(photos: Photos, size: int) -> list[Reading]:
    parts = map(photos.take, ragged.chunks(len(photos), len(photos) // (4 * cores()) + 1))
    return list(chain(*threads().map(partial(read_photos, size=size, decoded={}), parts)))


def read_in_workers(photos: Photos, size: int) -> list[Reading]:
    parts = map(photos.take, ragged.chunks(len(photos), PHOTOS_PER_JOB))
    return list(chain(*waiting_threads().map(partial(read_in_a_worker, size=size), parts)))


def read_in_a_worker(photos: Photos, size: int) -> list[Reading]:
    # Processes cannot share a budget. Each has its share, and leaves larger photos to this one.
    readings = in_worker(read_photos, photos, size, PIXELS_AT_ONCE.total / worker_count())
    return [
        reading or read_photos(photos.take(np.array([row])), size)[0]
        for row, reading in enumerate(readings)
    ]


@cache
def waiting_threads() -> ThreadPoolExecutor:
    """Two for each worker, so that its next job is always there."""
    return ThreadPoolExecutor(2 * worker_count())
