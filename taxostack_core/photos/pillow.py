"""Pillow's modules, imported a second time under a private name.

Pillow keeps its limits, its list of formats and LOAD_TRUNCATED_IMAGES in module globals, and has no
setting for one call. With globals of our own, the user's code and ours cannot affect each other.
"""

import sys
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from types import ModuleType, SimpleNamespace
from typing import TYPE_CHECKING

import PIL

from taxostack_core.limits import MAX_PIXELS

_COPY = "taxostack_core._pillow"
_spec = spec_from_file_location(_COPY, PIL.__file__)
assert _spec and _spec.loader
sys.modules[_COPY] = module_from_spec(_spec)
_spec.loader.exec_module(sys.modules[_COPY])


def _silent_copy(name: str) -> ModuleType:
    """Warning filters belong to the whole process, so they cannot silence only our calls."""
    module = import_module(f"{_COPY}.{name}")
    vars(module)["warnings"] = SimpleNamespace(warn=lambda *_, **__: None)
    return module


if TYPE_CHECKING:
    from PIL import AvifImagePlugin as Avif
    from PIL import Image, ImageCms
    from PIL import JpegImagePlugin as Jpeg
    from PIL import PngImagePlugin as Png
    from PIL import TiffImagePlugin as Tiff
else:
    Image, ImageCms = _silent_copy("Image"), _silent_copy("ImageCms")
    Avif, Jpeg = _silent_copy("AvifImagePlugin"), _silent_copy("JpegImagePlugin")
    Png, Tiff = _silent_copy("PngImagePlugin"), _silent_copy("TiffImagePlugin")

__all__ = ["Avif", "Image", "ImageCms", "Jpeg", "Png", "Tiff"]


def _check_size(size: tuple[int, int], **_: object) -> None:
    if size[0] * size[1] > MAX_PIXELS:
        raise Image.DecompressionBombError


# Pillow's readers call this before they allocate. Its own check refuses twice MAX_IMAGE_PIXELS,
# and its AVIF decoder half of it, so no one value would give every format the same limit.
Image._decompression_bomb_check = _check_size
Image.MAX_IMAGE_PIXELS = 2 * MAX_PIXELS
