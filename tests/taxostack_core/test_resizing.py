import numpy as np
import pytest
from PIL import Image

from taxostack_core.photos import resizing
from taxostack_core.photos.decode import decode
from tests.support import encoded, noise


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "CMYK"])
def test_simd_gives_nearly_all_of_pillows_pixels(mode, monkeypatch):
    pytest.importorskip("cykooz_resizer")
    random, differences = np.random.default_rng(0), []
    for height, width in random.integers(2, 190, (40, 2)):
        image = Image.fromarray(random.integers(256, size=(height, width, 4), dtype=np.uint8))
        data = encoded(image.convert(mode), "TIFF")
        with_simd = decode(data, 32).astype(int)
        with monkeypatch.context() as patch:
            patch.setattr(resizing, "HAS_SIMD", False)
            differences.append(np.abs(with_simd - decode(data, 32)))
    assert np.max(differences) <= 3
    assert 0 < np.mean(differences) < 0.01


@pytest.mark.parametrize(("plain", "saved"), [("RGB", "RGBA"), ("L", "RGB"), ("L", "LA")])
def test_unused_channels_change_no_pixel(plain, saved):
    image = noise(0, 99).convert(plain)
    as_saved = decode(encoded(image.convert(saved)), 32)
    np.testing.assert_array_equal(as_saved, decode(encoded(image), 32))
