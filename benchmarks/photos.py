"""Synthetic photo files for timing. Every file has its own hash, so none counts as a repeat."""

from functools import cache
from io import BytesIO
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

CLASSES = 10
DISTINCT = 20


@cache
def jpeg(seed: int, width: int, height: int) -> bytes:
    random = np.random.default_rng(seed)
    tint = np.random.default_rng(seed % CLASSES).integers(0, 140, 3)
    shapes = Image.fromarray((random.integers(0, 100, (6, 8, 3)) + tint).astype(np.uint8))
    pixels = np.asarray(shapes.resize((width, height), Image.Resampling.BICUBIC))
    # Grain brings the file to the size of a camera's.
    grain = random.integers(0, 14, (height, width, 1), dtype=np.uint8)
    Image.fromarray(np.minimum(pixels, 241) + grain).save(buffer := BytesIO(), "JPEG", quality=85)
    return buffer.getvalue()


def write_photos(folder: Path, count: int, width: int, height: int, first: int = 0) -> Path:
    """Returns the manifest."""
    folder.mkdir(parents=True, exist_ok=True)
    numbers = np.arange(first, first + count)
    for number in numbers:
        if not (path := folder / f"{number}.jpg").exists():
            content = jpeg(number % (DISTINCT if width > 1000 else 50 * DISTINCT), width, height)
            comment = b"\xff\xfe\x00\x0a" + f"{number:08}".encode()
            path.write_bytes(content[:2] + comment + content[2:])
    table = pd.DataFrame({"image": [f"{n}.jpg" for n in numbers], "label": numbers % CLASSES})
    table.to_csv(manifest := folder / f"{first}-{count}.csv", index=False)
    return manifest
