"""The one path from a photo's bytes to pixels, for training and prediction alike."""

import hashlib
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from io import BytesIO

import numpy as np

from taxostack_core.errors import NO_MEMORY, UnreadablePhoto
from taxostack_core.limits import MAX_PIXELS
from taxostack_core.photos.formats import FORMATS, is_heif, orientation
from taxostack_core.photos.pillow import Image, ImageCms, Png
from taxostack_core.photos.resizing import REDUCING_GAP, is_reduced, resized
from taxostack_core.runtime.allocator import return_freed_memory
from taxostack_core.runtime.budget import Budget

END_OF_JPEG = b"\xff\xd9"
TOO_LARGE = f"more than the limit of {MAX_PIXELS // 10**6} megapixels"
# A photo no larger than one tile takes 4 MiB a copy, so it is handled whole and waits for nothing.
TILE_SIDE = 1024
# Room for the largest photo allowed: 1 GB, at Pillow's four bytes a pixel.
PIXELS_AT_ONCE = Budget(MAX_PIXELS)
# 64 MiB, one of the heaps that glibc gives a thread.
PIXELS_KEPT_BY_A_THREAD = 2**24
# These decoders hold whole copies of their own: WebP's two canvases and a frame, beside Pillow's.
COPIES = {"WEBP": 4, "AVIF": 4, "HEIF": 4, "JPEG2000": 4}
PREMULTIPLIED = {"LA": "La", "RGBA": "RGBa"}
TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
SIDEWAYS = (5, 6, 7, 8)

Size = tuple[int, int]
Box = tuple[int, int, int, int]


class OverAllowance(Exception):
    """Decoding the photo would hold more pixels than the caller allowed."""


class _JpegWithoutEnd(OSError):
    pass


def decode(data: bytes, size: int, allowance: float = math.inf) -> np.ndarray:
    """The whole photo squeezed into a square, so that no part of a tall product is lost."""
    return np.asarray(picture(data, size, allowance=allowance))


def picture(
    data: bytes, size: int | None = None, square: bool = True, allowance: float = math.inf
) -> Image.Image:
    """The first frame: upright, 8-bit sRGB, with transparency on white."""
    try:
        try:
            with _loaded(data, size, allowance) as image:
                return _finished(image, size, square)
        except _JpegWithoutEnd:
            if not _lacks_only_end_marker(data, allowance):
                raise
        return picture(data + END_OF_JPEG, size, square, allowance)
    except Image.UnidentifiedImageError as error:
        raise UnreadablePhoto(what_it_is(data)) from error
    except Image.DecompressionBombError as error:
        raise UnreadablePhoto(TOO_LARGE) from error
    except MemoryError as error:
        raise UnreadablePhoto(NO_MEMORY) from error
    except OverAllowance, UnreadablePhoto:
        raise
    except Exception as error:  # Decoders raise many types on damaged input.
        raise UnreadablePhoto(f"damaged or incomplete ({error})") from error


def longest_side(data: bytes) -> int:
    """From the header alone; 0 if that cannot be read."""
    with suppress(Exception):
        return max(Image.open(BytesIO(data), formats=FORMATS).size)
    return 0


def what_it_is(data: bytes) -> str:
    if not data:
        return "an empty file"
    if is_heif(data) and "HEIF" not in FORMATS:
        return "a HEIC photo; to read these, run: pip install pillow-heif"
    return "a web page, not a photo" if data[:200].lstrip()[:1] == b"<" else "not a photo"


@contextmanager
def _loaded(data: bytes, size: int | None, allowance: float) -> Iterator[Image.Image]:
    """Waits for room for the pixels, and frees them before it gives the room back."""
    image: Image.Image = Image.open(BytesIO(data), formats=FORMATS)
    stored_size = image.size
    if size:
        image.draft(None, (size, size))
    if isinstance(image, Png.PngImageFile) and "transparency" in image.info:
        _scale_transparent_colour(image, str(image.tile[0].args))
    # A progressive JPEG is held at full size, however small a draft is asked for.
    pixels = math.prod(stored_size if "progressive" in image.info else image.size)
    pixels *= COPIES.get(str(image.format), 1)
    if pixels > allowance:
        raise OverAllowance
    if pixels <= TILE_SIDE**2:
        yield _load(image, data)
        return
    with PIXELS_AT_ONCE.reserve(pixels):
        try:
            image = _load(image, data)
            yield image
        finally:
            image.close()
            if pixels > PIXELS_KEPT_BY_A_THREAD:
                return_freed_memory()


def _load(image: Image.Image, data: bytes) -> Image.Image:
    try:
        image.load()
    except OSError as error:
        if image.format == "JPEG" and not data.endswith(END_OF_JPEG):
            raise _JpegWithoutEnd(error) from error
        raise
    if image.format != "HEIF":
        return image
    # pillow-heif builds on the user's Pillow. This makes its pixels ours, without a copy.
    ours = Image.Image()._new(image.im)
    ours.info = image.info
    return ours


def _lacks_only_end_marker(data: bytes, allowance: float) -> bool:
    """Filler before the marker can change the picture only if real data is missing."""

    def checksum(filler: bytes) -> bytes:
        total = hashlib.sha256()
        with _loaded(data + filler * 256 + END_OF_JPEG, None, allowance) as image:
            for box in _tiles(image.size):
                total.update(image.crop(box).tobytes())
        return total.digest()

    return checksum(b"\x00") == checksum(b"\xa5")


def _finished(image: Image.Image, size: int | None, square: bool) -> Image.Image:
    profile, turn = image.info.get("icc_profile"), orientation(image)
    upright = target = image.size[::-1] if turn in SIDEWAYS else image.size
    if size and square:
        target = size, size
    elif size:
        width, height = (max(side * size // max(upright), 1) for side in upright)
        target = width, height
    is_large = math.prod(upright) > TILE_SIDE**2 and is_reduced(upright, target)
    if is_large and (turn in TO_UPRIGHT or not _is_plain(image)):
        image = _resized_by_tiles(image, turn, upright, target)
    else:
        image = resized(_eight_bit(_turned(image, turn), _full_scale(image)), target)
    return _srgb_on_white(image, profile if isinstance(profile, bytes) else None)


def _resized_by_tiles(image: Image.Image, turn: int, upright: Size, target: Size) -> Image.Image:
    """The same pixels as turning, converting and resizing the whole, without full-size copies."""
    across, down = (
        max(side // (wanted * REDUCING_GAP), 1)
        for side, wanted in zip(upright, target, strict=True)
    )
    width, height = upright[0] / across, upright[1] / down
    full_scale = _full_scale(image)
    mode = _eight_bit(image.crop((0, 0, 1, 1)), full_scale).mode
    reduced = Image.new(PREMULTIPLIED.get(mode, mode), (math.ceil(width), math.ceil(height)))
    for box in _tiles(upright, across, down):
        tile = _eight_bit(_turned(image.crop(_as_stored(box, turn, upright)), turn), full_scale)
        if mode in PREMULTIPLIED:
            tile = tile.convert(reduced.mode)
        reduced.paste(tile.reduce((across, down)), (box[0] // across, box[1] // down))
    return reduced.resize(target, Image.Resampling.BICUBIC, (0, 0, width, height)).convert(mode)


def _tiles(size: Size, across: int = 1, down: int = 1) -> Iterator[Box]:
    """Each tile holds whole blocks of `across` by `down` pixels, except at the far edges."""
    wide, high = (math.ceil(TILE_SIDE / block) * block for block in (across, down))
    for top in range(0, size[1], high):
        for left in range(0, size[0], wide):
            yield left, top, min(left + wide, size[0]), min(top + high, size[1])


def _as_stored(box: Box, turn: int, upright: Size) -> Box:
    """Where a box of the upright photo lies in the stored one."""
    left, top, right, bottom = box
    if turn in (2, 3, 6, 7):
        left, right = upright[0] - right, upright[0] - left
    if turn in (3, 4, 7, 8):
        top, bottom = upright[1] - bottom, upright[1] - top
    return (top, left, bottom, right) if turn in SIDEWAYS else (left, top, right, bottom)


def _turned(image: Image.Image, turn: int) -> Image.Image:
    return image.transpose(TO_UPRIGHT[turn]) if turn in TO_UPRIGHT else image


def _full_scale(image: Image.Image) -> int:
    """The value of white, for a photo with more than 8 bits."""
    if image.mode != "F":
        return 65535
    is_fraction = all(np.asarray(image.crop(box)).max() <= 1 for box in _tiles(image.size))
    return 1 if is_fraction else 255


def _scale_transparent_colour(image: Image.Image, stored_mode: str) -> None:
    """Pillow scales a PNG's pixels to 8 bits, but not the colour that stands for transparent."""
    colour = image.info["transparency"]
    if stored_mode == "RGB;16B":
        image.info["transparency"] = tuple(value >> 8 for value in colour)
    elif stored_mode in ("L;2", "L;4"):
        top = 2 ** int(stored_mode[2]) - 1
        image.info["transparency"] = (colour & top) * 255 // top


def _is_plain(image: Image.Image) -> bool:
    """Whether it can be resized without a conversion."""
    return image.mode in ("L", "RGB", "CMYK") and not image.has_transparency_data


def _eight_bit(image: Image.Image, full_scale: int) -> Image.Image:
    """One of the modes L, RGB, CMYK, LA and RGBA."""
    if _is_plain(image):
        return image
    if image.mode == "F" or image.mode.startswith("I"):
        values = np.asarray(image, np.float32)
        grey = np.clip(values * (255 / full_scale) + 0.5, 0, 255).astype(np.uint8)
        if "transparency" in image.info:
            grey[values == image.info["transparency"]] = 255
        return Image.fromarray(grey)
    is_grey = image.mode in ("1", "L", "LA")
    if image.has_transparency_data:
        return image.convert("LA" if is_grey else "RGBA")
    return image.convert("L" if is_grey else "RGB")


def _srgb_on_white(image: Image.Image, profile: bytes | None) -> Image.Image:
    alpha = image.getchannel("A") if image.mode.endswith("A") else None
    if alpha:
        image = image.convert(image.mode[:-1])
    transform = _to_srgb(profile, image.mode) if profile else None
    if transform:
        image = transform.apply(image)
    elif image.mode != "RGB":
        image = image.convert("RGB")
    if alpha:
        return Image.composite(image, Image.new("RGB", image.size, "white"), alpha)
    return image


@lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for a profile that is damaged or belongs to another mode; viewers ignore those too."""
    with suppress(ImageCms.PyCMSError):
        return ImageCms.buildTransform(
            BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB"
        )
    return None
