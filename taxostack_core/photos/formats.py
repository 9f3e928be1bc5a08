"""The photo formats that are read, with Pillow's readers made to pass over faulty metadata."""

from collections.abc import MutableMapping
from contextlib import suppress
from io import BytesIO
from typing import Any

from taxostack_core.photos.pillow import Avif, Image, Jpeg, Png, Tiff

# A fixed list: some of Pillow's other formats start outside programs.
FORMATS = ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "JPEG2000", "PPM"]
HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"hevm", b"hevs")
HEIF_BRANDS_SHARED_WITH_AVIF = (b"mif1", b"msf1")
ORIENTATION = 0x0112
PNG_TEXT_WITH_ORIENTATION = (b"XML:com.adobe.xmp\0", b"Raw profile type exif\0", b"exif\0")


def is_heif(data: bytes) -> bool:
    return data[4:8] == b"ftyp" and data[8:12] in HEIF_BRANDS + HEIF_BRANDS_SHARED_WITH_AVIF


def orientation(image: Image.Image) -> int:
    """From EXIF, or else from XMP; 1 is upright. The photo must be loaded."""
    if not image.info:
        return 1
    with suppress(Exception):
        value = image.getexif().get(ORIENTATION)
        return int(value) if value and value in range(1, 9) else 1
    with suppress(Exception):
        only_xmp = Image.Image()
        only_xmp.info = {key: value for key, value in image.info.items() if "xmp" in key}
        return int(only_xmp.getexif().get(ORIENTATION, 1))
    return 1


def _read_jpeg_metadata(image: Jpeg.JpegImageFile, *marker: Any) -> None:
    # Pillow reads the whole segment before it parses any. An OSError means the file is cut off.
    try:
        Jpeg.APP(image, *marker)
    except OSError:
        raise
    except Exception:
        pass
    # A piece of an ICC profile starts with 14 bytes that name and number it.
    if image.icclist and len(image.icclist[-1]) < 14:
        image.icclist.pop()


class _JpegFile(Jpeg.JpegImageFile):
    def _read_dpi_from_exif(self) -> None:
        with suppress(Exception):
            super()._read_dpi_from_exif()


class _PngStream(Png.PngStream):
    """A chunk whose name starts with a small letter is not needed to decode the pixels."""

    def call(self, cid: bytes, pos: int, length: int) -> bytes:
        if cid[:1].isupper() or cid == b"fdAT":
            return super().call(cid, pos, length)
        assert self.fp
        # Other text is passed over, since a key such as "interlace" would pass for a setting.
        is_text = cid in (b"tEXt", b"zTXt", b"iTXt")
        if not is_text or self.fp.read(32).startswith(PNG_TEXT_WITH_ORIENTATION):
            self.fp.seek(pos)
            with suppress(Exception):
                super().call(cid, pos, length)
        self.fp.seek(pos + length)
        return b""

    def crc(self, cid: bytes, data: bytes) -> None:
        if cid[:1].isupper():
            super().crc(cid, data)
        else:
            self.crc_skip(cid, data)


def _keep_if_readable(tags: MutableMapping[int, Any], tag: int) -> None:
    """Pillow parses a tag when it is first asked for."""
    try:
        tags[tag]
    except Exception:
        with suppress(KeyError):
            del tags[tag]


class _TiffFile(Tiff.TiffImageFile):
    def _setup(self) -> None:
        for tag in set(self.tag_v2) & {Tiff.X_RESOLUTION, Tiff.Y_RESOLUTION, Tiff.RESOLUTION_UNIT}:
            del self.tag_v2[tag]
        for tag in (ORIENTATION, Tiff.ICCPROFILE):
            _keep_if_readable(self.tag_v2, tag)
        if not isinstance(xmp := self.info.get("xmp", b""), bytes):
            self.info["xmp"] = str(xmp).encode()
        super()._setup()

    def getexif(self) -> Image.Exif:
        """Only the orientation, which Pillow applies as it loads a TIFF."""
        exif = super().getexif()
        for tag in set(exif) - {ORIENTATION}:
            del exif[tag]
        _keep_if_readable(exif, ORIENTATION)
        return exif


class _AvifFile(Avif.AvifImageFile):
    def _open(self) -> None:
        try:
            super()._open()
        except Exception:
            # Items of an unknown type are passed over. An AVIF's rotation is stored outside EXIF.
            assert self.fp
            self.fp.seek(0)
            self.fp = BytesIO(self.fp.read().replace(b"\0\0Exif", b"\0\0skip", 1))
            super()._open()


for _marker, (_name, _description, _handler) in Jpeg.MARKER.items():
    if _handler is Jpeg.APP:
        Jpeg.MARKER[_marker] = _name, _description, _read_jpeg_metadata  # type: ignore[assignment]
Png.PngStream = _PngStream  # type: ignore[misc]
# Photoshop's editing history runs to megabytes. A quarter of what Pillow allows for all chunks.
Png.MAX_TEXT_CHUNK = 16 * 2**20
for _reader in (_JpegFile, _TiffFile, _AvifFile):
    Image.register_open(str(_reader.format), _reader, Image.OPEN[str(_reader.format)][1])
with suppress(ImportError):
    from pillow_heif import HeifImageFile

    Image.register_open("HEIF", HeifImageFile, is_heif)
    FORMATS.append("HEIF")
