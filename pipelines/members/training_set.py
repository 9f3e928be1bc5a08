"""What every member is fitted on."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from pipelines.items import Items, PhotoLabels
from pipelines.state import Level1, read_vectors
from taxostack_core.row_sources import ByRow, Chained, RowsInMemory, RowSource, SideBySide
from taxostack_core.run_store import Run
from taxostack_core.storage import digest


@dataclass(frozen=True)
class Guessed:
    """Pseudo-labelled photos. `photo` gives rows of `pixels` and of each trunk's `features`."""

    pixels: RowSource
    features: dict[str, np.ndarray]
    photo: np.ndarray
    labels: np.ndarray


@dataclass
class TrainingSet:
    """Members record themselves in `state`. Pseudo-labelled rows follow the real ones."""

    run: Run
    state: Level1
    items: Items
    guessed: Guessed | None = None
    rows: PhotoLabels = field(init=False)

    def __post_init__(self) -> None:
        self.rows = self.items.photo_labels()
        if self.guessed:
            known = len(self.items.scan.pixels)
            self.rows = self.rows.with_pseudo(self.guessed.photo + known, self.guessed.labels)

    @property
    def class_count(self) -> int:
        return len(self.items.catalog.taxonomy)

    @property
    def real_rows(self) -> int:
        return len(self.items.scan.photo)

    @property
    def pixels(self) -> RowSource:
        pixels = self.items.scan.pixels
        return Chained(pixels, self.guessed.pixels) if self.guessed else pixels

    @property
    def key(self) -> str:
        return digest(self.rows.key, self.pixels.key, self.class_count)

    def features(self, trunks: list[str]) -> ByRow:
        """A row for each row of `pixels`."""

        def of(trunk: str) -> ByRow:
            known = read_vectors(self.run.units / self.state.features[trunk] / "features.npy")
            if not self.guessed:
                return known
            guessed = self.guessed.features[trunk].astype(np.float16)
            return Chained(RowsInMemory(known), RowsInMemory(guessed))

        return SideBySide([of(trunk) for trunk in trunks])

    def blocks(self) -> Iterator[tuple[int, np.ndarray]]:
        """Each view's folds in the order of Folds.blocks, as a mask of held-out rows."""
        for view, fold, _ in self.items.folds.blocks():
            yield view, self.rows.folds[view] == fold
