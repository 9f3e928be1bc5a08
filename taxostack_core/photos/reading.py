"""Read, hash and decode: the one loop for fitting and for prediction."""

import math

import numpy as np

from taxostack_core.errors import UnreadablePhoto
from taxostack_core.photos.decode import OverAllowance, decode
from taxostack_core.photos.sources import Photos, photo_hash

# A photo's hash and pixels, or its fault, or None if it is over the allowance.
Reading = tuple[int, np.ndarray] | str | None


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
