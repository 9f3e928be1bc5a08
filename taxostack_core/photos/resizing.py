"""Bicubic resizing, which in Pillow takes twice as long as decoding a JPEG."""

from importlib.util import find_spec

from taxostack_core.photos.pillow import Image

# Averaging stops at three times the final size. Pillow's docs call that as good as resampling all.
REDUCING_GAP = 3
# cykooz_resizer has Pillow's filter with SIMD, but no build for Linux or Windows on Arm.
HAS_SIMD = find_spec("cykooz_resizer") is not None


def is_reduced(size: tuple[int, int], target: tuple[int, int]) -> bool:
    """Whether blocks of pixels are averaged first."""
    return max(size) >= 2 * REDUCING_GAP * max(target)


def resized(image: Image.Image, target: tuple[int, int]) -> Image.Image:
    """For the modes L, RGB, CMYK, LA and RGBA."""
    if not HAS_SIMD or image.size == target or is_reduced(image.size, target):
        return image.resize(target, Image.Resampling.BICUBIC, reducing_gap=REDUCING_GAP)
    if image.mode.endswith("A"):
        premultiplied = image.convert("RGBA").convert("RGBa")
        return resized(premultiplied, target).convert("RGBA").convert(image.mode)
    # Pillow's order of the two passes. The other would round a sixth of the values apart.
    width, height = target
    is_tall = image.height - height > 2 * max(image.width - width, 0)
    halfway = (image.width, height) if is_tall else (width, image.height)
    return _with_simd(_with_simd(image, halfway), target)


def _with_simd(image: Image.Image, target: tuple[int, int]) -> Image.Image:
    from cykooz_resizer import FilterType, ResizeAlg, ResizeOptions, Resizer

    bicubic = ResizeOptions(ResizeAlg.convolution(FilterType.catmull_rom))
    Resizer().resize_pil(image, result := Image.new(image.mode, target), bicubic)
    return result
