"""Altered copies of photos, which show without any label what a vector should ignore."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from taxostack_core.numeric.row_sources import RowSource
from taxostack_core.photos.decode import decode
from taxostack_core.photos.jpeg import as_jpeg
from taxostack_core.store.files import digest


@dataclass(frozen=True)
class Views:
    """One view of each photo of `source`, the same every time."""

    source: RowSource

    @property
    def key(self) -> str:
        return digest("views", self.source.key)

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return np.stack(
            list(map(_altered, self.source[rows], map(np.random.default_rng, rows), strict=True))
        )


def _altered(square: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Cropped, perhaps mirrored, relit, marked, shrunk and compressed. Strengths by judgement."""

    def part(of: np.ndarray, least: tuple[float, float], most: tuple[float, float]) -> np.ndarray:
        height, width = np.ceil(random.uniform(least, most) * of.shape[:2]).astype(int)
        top, left = random.integers([of.shape[0] - height + 1, of.shape[1] - width + 1])
        return of[top : top + height, left : left + width]

    photo = part(square, (0.65, 0.65), (1, 1))[:, :: random.choice([1, -1])]
    photo = photo * random.uniform(0.9, 1.1)
    mark = part(photo, (0.05, 0.2), (0.2, 0.7))
    opacity = random.random() * (random.random((*mark.shape[:2], 1)) < 0.6)
    mark += opacity * (random.integers(256, size=3) - mark)
    side = round(len(square) * random.uniform(0.35, 1))
    small = Image.fromarray(photo.clip(0, 255).astype(np.uint8)).resize((side, side))
    return decode(as_jpeg(small), len(square))
