import struct
import threading
import warnings
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from PIL import Image, ImageCms, PngImagePlugin, TiffImagePlugin
from pillow_heif import register_heif_opener

from taxostack_core.errors import UnreadablePhoto
from taxostack_core.photos import decode as decode_module
from taxostack_core.photos.decode import decode, picture
from taxostack_core.runtime.budget import Budget
from tests.support import encoded, noise

register_heif_opener()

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


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def png(width, height, depth, colour_type, rows, extra=b""):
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


def exif_with(*tags):
    """Says that the photo lies on its side, then has these tags: number, type, count, value."""
    entries = [struct.pack("<HHI4s", *tag) for tag in [(0x112, 3, 1, b"\6"), *tags]]
    return (
        b"Exif\0\0II*\0\x08\0\0\0" + struct.pack("<H", len(entries)) + b"".join(entries) + bytes(4)
    )


def sideways(format, exif=None, **options):
    return encoded(UPRIGHT.transpose(STORED_AS[6]), format, exif=exif or exif_with(), **options)


def jpeg_with(marker, body):
    data = sideways("JPEG")
    return data[:2] + bytes([0xFF, marker]) + struct.pack(">H", len(body) + 2) + body + data[2:]


def png_with(extra, place=33):
    data = sideways("PNG")
    return data[:place] + extra + data[place:]


def tiff_with(tag, kind, value):
    tags = TiffImagePlugin.ImageFileDirectory_v2()
    tags[0x112], tags[283], tags[296] = 6, 72, 3
    tags.tagtype[65000] = kind
    tags[65000] = value
    data = encoded(UPRIGHT.transpose(STORED_AS[6]), "TIFF", tiffinfo=tags)
    return data.replace(struct.pack("<HH", 65000, kind), struct.pack("<HH", tag, kind), 1)


def long_xmp():
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", " " * 2**21 + 'tiff:Orientation="6"', zip=True)
    return encoded(UPRIGHT.transpose(STORED_AS[6]), pnginfo=text)


TEXT_RESOLUTION = exif_with((0x11A, 2, 3, b"72"))
UNTIDY = {
    "jpeg resolution as text": sideways("JPEG", TEXT_RESOLUTION),
    "jpeg tag past the end": sideways("JPEG", exif_with((0x11A, 5, 1, b"\xff\xff"))),
    "jpeg short jfif": jpeg_with(0xE0, b"JFIF\0"),
    "jpeg short profile": jpeg_with(0xE2, b"ICC_PROFILE\0"),
    "jpeg short photoshop": jpeg_with(0xED, b"Photoshop 3.0\x008BIM\4\4"),
    "jpeg bad index of frames": jpeg_with(0xE2, b"MPF\0junk"),
    "webp resolution as text": sideways("WEBP", TEXT_RESOLUTION),
    "webp bad exif, good xmp": sideways("WEBP", b"Exif\0\0junk", xmp=b'tiff:Orientation="6"'),
    "avif bad exif": sideways("AVIF", exif_with((0x131, 2, 2, b"a")))
    .replace(b"MM\0*", b"junk")
    .replace(b"II*\0", b"junk"),
    "png long xmp": long_xmp(),
    "png huge profile": png_with(chunk(b"iCCP", b"p\0\0" + zlib.compress(bytes(2**24 + 99)))),
    "png bad checksum": png_with(chunk(b"tIME", bytes(7))[:-4] + b"junk"),
    "png short resolution": png_with(chunk(b"pHYs", b"\0")),
    "png text like a setting": png_with(chunk(b"tEXt", b"interlace\0no")),
    "png bad text at the end": png_with(chunk(b"zTXt", b"Comment\0\7"), -12),
    "tiff resolution as text": tiff_with(282, 2, "72"),
    "tiff xmp as text": tiff_with(700, 2, "<x/>"),
    "tiff xmp as numbers": tiff_with(700, 3, (1, 2)),
    "tiff profile as numbers": tiff_with(34675, 3, (1, 2)),
    "tiff empty profile": tiff_with(34675, 7, b""),
    "tiff bad exif pointer": tiff_with(34665, 2, "x"),
}


@pytest.mark.parametrize("case", UNTIDY)
def test_untidy_metadata_leaves_a_photo_readable_and_upright(case):
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        assert_corners(UNTIDY[case])
    assert not warned


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "LA", "P", "1", "I;16", "CMYK", "F"])
def test_tiles_give_the_same_pixels_as_the_whole(mode, orientation, monkeypatch):
    values = np.random.default_rng(0).integers(256, size=(131, 203, 4), dtype=np.uint8)
    image = Image.fromarray(values.view(np.uint16)[..., 0] if mode == "I;16" else values)
    image = image.convert(mode)
    if mode == "F":
        image.paste(0.5, (0, 0, 90, 90))
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encoded(image, "TIFF" if mode in ("CMYK", "F") else "PNG", exif=exif)
    whole = [picture(data, 8, square).tobytes() for square in (True, False)]
    monkeypatch.setattr(decode_module, "TILE_SIDE", 50)
    assert [picture(data, 8, square).tobytes() for square in (True, False)] == whole


def test_a_large_share_waits_and_is_not_passed():
    budget, order = Budget(10), []

    def use(amount):
        with budget.reserve(amount):
            order.append(amount)

    with budget.reserve(6):
        use(4)
        waiting = [threading.Thread(target=use, args=[amount]) for amount in (99, 1)]
        waiting[0].start()
        while not budget._next_in_line.locked() and waiting[0].is_alive():
            waiting[0].join(0.001)
        waiting[1].start()
        waiting[1].join(0.05)
        assert order == [4]
    for thread in waiting:
        thread.join()
    assert order == [4, 99, 1]


def test_threads_take_turns_at_large_photos(monkeypatch):
    meeting, finish, met = threading.Barrier(2), decode_module._finished, []

    def finished(*arguments):
        with suppress(threading.BrokenBarrierError):
            met.append(meeting.wait(0.2))
        return finish(*arguments)

    monkeypatch.setattr(decode_module, "_finished", finished)
    monkeypatch.setattr(decode_module, "PIXELS_AT_ONCE", Budget(2_000_000))
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(decode, [encoded(Image.new("L", (1200, 1200)))] * 2, [8, 8]))
    assert not met


def test_pillows_settings_and_ours_do_not_touch(tmp_path, python):
    (tmp_path / "bomb.png").write_bytes(png(16_000, 16_000, 8, 2, bytes(100)))
    (tmp_path / "half.png").write_bytes(encoded(noise(0, 99))[:9000])
    for format in ("JPEG", "TIFF", "WEBP", "AVIF", "HEIF"):
        (tmp_path / format).write_bytes(encoded(UPRIGHT, format))
    script = """
import warnings, numpy
from pathlib import Path
from PIL import Image, ImageFile, PngImagePlugin as Png
Image.init()
warnings.simplefilter("error")
def settings():
    limits = Image.MAX_IMAGE_PIXELS, Image._decompression_bomb_check, Png.MAX_TEXT_CHUNK
    return limits, Png.PngStream, dict(Image.OPEN), [f for f in warnings.filters if "PIL" in str(f)]
before = settings()
from taxostack_core.photos.decode import decode
assert settings() == before
Image.MAX_IMAGE_PIXELS = 10
for name in ("JPEG", "TIFF", "WEBP", "AVIF", "HEIF"):
    decode(Path(name).read_bytes(), 8)
Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES = None, True
for name in ("bomb.png", "half.png"):
    try:
        decode(Path(name).read_bytes(), 8)
    except Exception as error:
        print(error)
"""
    result = python("-c", script, cwd=tmp_path)
    assert not result.stderr
    bomb, half = result.stdout.splitlines()
    assert "250 megapixels" in bomb and "incomplete" in half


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
    (tmp_path / "fits.png").write_bytes(png(5600, 5600, 8, 4, bytes(5600 * 11_201)))
    (tmp_path / "too_large.png").write_bytes(png(15_000, 15_000, 8, 2, bytes(100)))
    for name in ("huge.jpg", "huge.bson"):
        with (tmp_path / name).open("wb") as file:
            file.write((2**31 - 1).to_bytes(4, "little"))
            file.truncate(2**31)
    script = """
import resource, psutil
from taxostack_core.photos.decode import decode
from taxostack_core.photos.sources import Photos
from taxostack_core.readers import read_catalog
cap = psutil.Process().memory_info().vms + 200 * 2**20
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for name in ("large.jpg", "fits.png", "too_large.png", "bomb.png", "huge.jpg", "huge.bson"):
    try:
        photos = read_catalog(name).photos if "bson" in name else Photos.at([name])
        print(decode(photos.read(0), 32).max())
    except Exception as error:
        print(error)
"""
    printed = python("-c", script, cwd=tmp_path).stdout
    large, fits_once, too_large, bomb, huge, record = printed.splitlines()
    assert fits_once == "255"
    assert too_large == "too large for the memory that is free"
    assert large == "90"
    assert "250 megapixels" in bomb
    assert "512 MiB" in huge
    assert "byte 0" in record and "64 MiB" in record


def test_a_thread_does_not_keep_a_large_photos_memory(tmp_path, python):
    (tmp_path / "large.png").write_bytes(png(5000, 5000, 8, 4, bytes(5000 * 10_001)))
    script = """
import pathlib, psutil
from taxostack_core.photos.decode import decode
from taxostack_core.runtime.allocator import keep_freed_memory
from taxostack_core.runtime.threads import threads
keep_freed_memory()
before = psutil.Process().memory_info().rss
threads().submit(decode, pathlib.Path("large.png").read_bytes(), 32).result()
print(psutil.Process().memory_info().rss - before)
"""
    assert int(python("-c", script, cwd=tmp_path).stdout) < 50 * 2**20
