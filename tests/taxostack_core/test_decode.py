import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms

from taxostack_core import decode as decode_module
from taxostack_core.decode import decode, picture
from taxostack_core.errors import UnreadablePhoto
from tests.support import encoded, noise

CORNERS = np.array([[[220, 30, 30], [30, 200, 30]], [[30, 30, 220], [230, 230, 30]]], np.uint8)
UPRIGHT = Image.fromarray(CORNERS).resize((96, 64), Image.Resampling.NEAREST)
T = Image.Transpose
STORED_AS = {
    2: T.FLIP_LEFT_RIGHT, 3: T.ROTATE_180, 4: T.FLIP_TOP_BOTTOM, 5: T.TRANSPOSE,
    6: T.ROTATE_90, 7: T.TRANSVERSE, 8: T.ROTATE_270,
}  # fmt: skip


def assert_corners(data):
    assert picture(data).size == (96, 64)
    np.testing.assert_allclose(decode(data, 16)[3::9, 3::9], CORNERS, atol=14)


def png(width, height, depth, colour_type, rows, extra=b""):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0))
    transparent = chunk(b"tRNS", extra) if extra else b""
    return (
        b"\x89PNG\r\n\x1a\n"
        + header
        + transparent
        + chunk(b"IDAT", zlib.compress(rows))
        + chunk(b"IEND", b"")
    )


@pytest.mark.parametrize("format", ["JPEG", "WEBP", "TIFF", "AVIF", "PNG"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_comes_out_upright(format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = UPRIGHT.transpose(STORED_AS[orientation]) if orientation > 1 else UPRIGHT
    assert_corners(encoded(stored, format, exif=exif))


@pytest.mark.parametrize(
    ("mode", "format"),
    [
        ("CMYK", "JPEG"),
        ("CMYK", "TIFF"),
        ("P", "GIF"),
        ("P", "BMP"),
        ("RGB", "HEIF"),
        ("LAB", "TIFF"),
    ],
)
def test_other_modes_keep_their_colours(mode, format):
    assert_corners(encoded(UPRIGHT.quantize(4) if mode == "P" else UPRIGHT.convert(mode), format))


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_sixteen_bits_are_scaled_not_clipped(format):
    image = Image.fromarray(np.array([[0, 257 * 100, 65535]], np.uint16))
    assert np.asarray(picture(encoded(image, format)))[0, :, 0].tolist() == [0, 100, 255]


@pytest.mark.parametrize(
    "data",
    [
        encoded(Image.fromarray(np.array([[[0, 0, 0, 0], [0, 0, 0, 255]]], np.uint8))),
        encoded(Image.fromarray(np.array([[[0, 0], [0, 255]]], np.uint8))),
        encoded(
            Image.fromarray(np.array([[9, 0]], np.uint8)), "GIF", transparency=9, optimize=False
        ),
        png(2, 1, 4, 0, b"\0\x50", b"\0\x05"),
        png(2, 1, 16, 0, b"\0\x12\x34\0\0", b"\x12\x34"),
        png(2, 1, 16, 2, b"\0" + b"\x12\x34" * 3 + bytes(6), b"\x12\x34" * 3),
    ],
    ids=["rgba", "la", "palette", "grey4", "grey16", "rgb16"],
)
def test_transparency_goes_on_white(data):
    assert np.asarray(picture(data)).tolist() == [[[255] * 3, [0] * 3]]


def test_a_profile_is_converted_to_srgb():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    red_is_blue = (
        profile.replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")
    )
    data = encoded(Image.new("RGB", (4, 4), (200, 0, 0)), icc_profile=red_is_blue)
    np.testing.assert_allclose(decode(data, 2)[0, 0], (0, 0, 200), atol=3)


def test_a_damaged_profile_is_ignored():
    assert_corners(encoded(UPRIGHT, "JPEG", icc_profile=b"not a profile"))


@pytest.mark.parametrize("format", ["GIF", "WEBP", "PNG"])
def test_an_animation_gives_its_first_frame(format):
    assert_corners(
        encoded(UPRIGHT, format, save_all=True, append_images=[Image.new("RGB", UPRIGHT.size)])
    )


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_may_lack_its_end_marker_but_nothing_more(progressive):
    whole = encoded(noise(0, 200), "JPEG", progressive=progressive)
    np.testing.assert_array_equal(decode(whole[:-2], 32), decode(whole, 32))
    for share in (0.5, 0.97):
        with pytest.raises(UnreadablePhoto, match="incomplete"):
            decode(whole[: int(share * len(whole))], 32)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"\n<html>404</html>", "web page"),
        (encoded(noise(0, 99))[:9000], "incomplete"),
        (b"%!PS-Adobe-3.0", "not a photo"),
    ],
    ids=["empty", "html", "half", "postscript"],
)
def test_unreadable_files_name_their_cause(data, cause):
    with pytest.raises(UnreadablePhoto, match=cause):
        decode(data, 16)


def test_heic_without_the_extra_says_what_to_install(monkeypatch):
    data = encoded(UPRIGHT, "HEIF")
    monkeypatch.setattr(decode_module, "FORMATS", ["JPEG"])
    with pytest.raises(UnreadablePhoto, match="pip install pillow-heif"):
        decode(data, 16)


def test_a_tall_product_keeps_both_ends():
    tall = Image.new("RGB", (20, 400), "white")
    tall.paste("red", (0, 0, 20, 40))
    tall.paste("blue", (0, 360, 20, 400))
    assert decode(encoded(tall), 32)[[0, -1], 16].tolist() == [[255, 0, 0], [0, 0, 255]]


def test_limits_hold_under_a_memory_cap(tmp_path, python):
    (tmp_path / "bomb.png").write_bytes(png(20_000, 20_000, 8, 2, bytes(100)))
    Image.new("L", (10_000, 10_000), 90).save(tmp_path / "large.jpg")
    for name in ("huge.jpg", "huge.bson"):
        with (tmp_path / name).open("wb") as file:
            file.write((2**31 - 1).to_bytes(4, "little"))
            file.truncate(2**31)
    script = """
import resource, psutil
from taxostack_core.decode import decode
from taxostack_core.photos import PhotoFiles
from taxostack_core.readers import read_catalog
cap = psutil.Process().memory_info().vms + 200 * 2**20
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for name in ("large.jpg", "bomb.png", "huge.jpg", "huge.bson"):
    try:
        photos = read_catalog(name).photos if "bson" in name else PhotoFiles.whole([name])
        print(decode(photos.read(0), 32).max())
    except Exception as error:
        print(error)
"""
    large, bomb, huge, record = python("-c", script, cwd=tmp_path).stdout.splitlines()
    assert large == "90"
    assert "250 megapixels" in bomb
    assert "512 MiB" in huge
    assert "byte 0" in record and "64 MiB" in record
