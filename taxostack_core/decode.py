"""The one path from a photo's bytes to pixels, for training and prediction alike."""

import warnings
from contextlib import suppress
from functools import lru_cache
from io import BytesIO

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from taxostack_core.errors import UnreadablePhoto
from taxostack_core.limits import MAX_PIXELS

# A fixed list: some of Pillow's other formats start outside programs.
FORMATS = ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "JPEG2000", "PPM"]
with suppress(ImportError):
    from pillow_heif import register_heif_opener

    register_heif_opener()
    FORMATS.append("HEIF")

HEIF_BRANDS = (b"heic", b"heix", b"hevc", b"mif1", b"msf1")
END_OF_JPEG = b"\xff\xd9"
TOO_LARGE = f"more than the limit of {MAX_PIXELS // 10**6} megapixels"
# Pillow refuses twice this number, and only warns below that.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS // 2
warnings.simplefilter("ignore", Image.DecompressionBombWarning)


def decode(data: bytes, size: int) -> np.ndarray:
    """The whole photo squeezed into a square, so that no part of a tall product is lost."""
    return np.asarray(picture(data, size))


def picture(data: bytes, size: int | None = None, square: bool = True) -> Image.Image:
    """The first frame: upright, 8-bit sRGB, with transparency on white."""
    try:
        image = _load(data, size)
        profile = image.info.get("icc_profile")
        ImageOps.exif_transpose(image, in_place=True)
        image = _eight_bit(image)
        if size:
            width, height = (
                size if square else max(side * size // max(image.size), 1) for side in image.size
            )
            image = image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3)
        return _srgb_on_white(image, profile)
    except UnidentifiedImageError as error:
        raise UnreadablePhoto(_what_it_is(data)) from error
    except Image.DecompressionBombError as error:
        raise UnreadablePhoto(TOO_LARGE) from error
    except MemoryError:
        raise
    except Exception as error:  # Decoders raise many types on damaged input.
        raise UnreadablePhoto(f"damaged or incomplete ({error})") from error


def longest_side(data: bytes) -> int:
    """From the header alone; 0 if that cannot be read."""
    with suppress(Exception):
        return max(Image.open(BytesIO(data), formats=FORMATS).size)
    return 0


def _what_it_is(data: bytes) -> str:
    if not data:
        return "an empty file"
    if data[4:8] == b"ftyp" and data[8:12] in HEIF_BRANDS and "HEIF" not in FORMATS:
        return "a HEIC photo; to read these, run: pip install pillow-heif"
    return "a web page, not a photo" if data[:200].lstrip()[:1] == b"<" else "not a photo"


def _load(data: bytes, size: int | None) -> Image.Image:
    image = Image.open(BytesIO(data), formats=FORMATS)
    if size:
        image.draft(None, (size, size))
    if image.format == "PNG" and "transparency" in image.info:
        _scale_transparent_colour(image, str(image.tile[0].args))
    try:
        image.load()
    except OSError:
        is_jpeg = image.format in ("JPEG", "MPO")
        if is_jpeg and not data.endswith(END_OF_JPEG) and _lacks_only_end_marker(data):
            return _load(data + END_OF_JPEG, size)
        raise
    return image


def _lacks_only_end_marker(data: bytes) -> bool:
    """Filler before the marker can change the picture only if real data is missing."""
    first, second = (
        _load(data + filler * 256 + END_OF_JPEG, None).tobytes() for filler in (b"\x00", b"\xa5")
    )
    return first == second


def _scale_transparent_colour(image: Image.Image, stored_mode: str) -> None:
    """Pillow scales a PNG's pixels to 8 bits, but not the colour that stands for transparent."""
    colour = image.info["transparency"]
    if stored_mode == "RGB;16B":
        image.info["transparency"] = tuple(value >> 8 for value in colour)
    elif stored_mode in ("L;2", "L;4"):
        top = 2 ** int(stored_mode[2]) - 1
        image.info["transparency"] = (colour & top) * 255 // top


def _eight_bit(image: Image.Image) -> Image.Image:
    """One of the modes L, RGB, CMYK, LA and RGBA."""
    if image.mode == "F" or image.mode.startswith("I"):
        values = np.asarray(image, np.float32)
        full_scale = (1 if values.max() <= 1 else 255) if image.mode == "F" else 65535
        grey = np.clip(values * (255 / full_scale) + 0.5, 0, 255).astype(np.uint8)
        if "transparency" in image.info:
            grey[values == image.info["transparency"]] = 255
        return Image.fromarray(grey)
    is_grey = image.mode in ("1", "L", "LA")
    if image.has_transparency_data:
        return image.convert("LA" if is_grey else "RGBA")
    if image.mode in ("L", "RGB", "CMYK"):
        return image
    return image.convert("L" if is_grey else "RGB")


def _srgb_on_white(image: Image.Image, profile: bytes | None) -> Image.Image:
    alpha = image.getchannel("A") if image.mode.endswith("A") else None
    if alpha:
        image = image.convert(image.mode[:-1])
    transform = _to_srgb(profile, image.mode) if profile else None
    image = transform.apply(image) if transform else image.convert("RGB")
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
