"""Photos that a table holds in its cells: bytes, Pillow images and arrays."""

import os
from contextlib import suppress
from io import BytesIO
from typing import Any

import numpy as np
from PIL import Image

from taxostack_core.photos.sources import InMemory, photo_hash

PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
CHANNELS = (1, 3, 4)


class HeldPhotos(str):
    """A cell's text, which tells it from other cells, with its photos and any paths beside them."""

    photos: list[InMemory | str]

    @staticmethod
    def of(photos: list[InMemory | str]) -> HeldPhotos:
        names = (p if isinstance(p, str) else f"photo {photo_hash(p.content)}" for p in photos)
        cell = HeldPhotos("\n".join(names))
        cell.photos = photos
        return cell


def is_one_photo(value: object) -> bool:
    if isinstance(value, bytes | bytearray | Image.Image):
        return True
    shape: tuple[int, ...] = getattr(value, "shape", ())
    return len(shape) == 2 or (len(shape) == 3 and shape[2] in CHANNELS)


def held_photo(value: Any) -> InMemory | str | None:
    """None for any other value. A dict is Hugging Face's, with `bytes` or a `path`."""
    if isinstance(value, dict) and value.keys() == {"bytes", "path"}:
        name = value["path"] or ""
        return InMemory(value["bytes"], name or InMemory.name) if value["bytes"] else name
    if isinstance(value, bytes | bytearray):
        return InMemory(bytes(value))
    if not isinstance(value, Image.Image) and getattr(value, "ndim", 0) not in (2, 3):
        return None
    with suppress(TypeError, ValueError, OSError):
        return InMemory(_encoded(value if isinstance(value, Image.Image) else _image(value)))
    return InMemory(b"neither a sound image nor an array of pixels")


def _encoded(image: Image.Image) -> bytes:
    """Without loss, so that it is then decoded as a file would be."""
    is_untouched = getattr(image, "tile", None) and not image.tell()
    if is_untouched and os.path.isfile(name := getattr(image, "filename", "")):
        with open(name, "rb") as file:
            return file.read()
    metadata = {"exif": image.getexif(), "icc_profile": image.info.get("icc_profile")}
    if image.mode in PNG_MODES:
        image.save(content := BytesIO(), "PNG", compress_level=1, **metadata)
    else:
        image = image if image.mode in ("CMYK", "F", "I") else image.convert("RGB")
        image.save(content := BytesIO(), "TIFF", **metadata)
    return content.getvalue()


def _image(value: Any) -> Image.Image:
    """Channels come last, or else first. Floats up to 1 are shares of white."""
    pixels = np.asarray(value)
    if pixels.ndim == 3 and pixels.shape[2] not in CHANNELS:
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[:, :, 0]
    if pixels.dtype != np.uint8:
        white = 65535 if pixels.dtype == np.uint16 else 255
        white = 1 if pixels.dtype.kind in "fb" and pixels.max() <= 1 else white
        if not (pixels.min() >= 0 and pixels.max() <= white):
            raise ValueError("not pixels")
        pixels = (pixels * (255 / white)).round().astype(np.uint8)
    return Image.fromarray(pixels)
