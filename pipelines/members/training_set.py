"""What every member is fitted on."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from pydantic import BaseModel

from pipelines.members.plan import Plan
from pipelines.members.runtime import TrunkCard
from taxostack_core.config import Config
from taxostack_core.data.items import Items, PhotoLabels
from taxostack_core.numeric.row_sources import ByRow, Chained, RowsInMemory, RowSource, SideBySide
from taxostack_core.numeric.topk import TopK
from taxostack_core.store.files import digest
from taxostack_core.store.run_store import Run


class FittedTrunk(BaseModel):
    """A trunk, and the unit that holds its outputs for the training photos."""

    card: TrunkCard
    unit: str

    def read(self, run: Run, name: str) -> np.ndarray:
        return np.load(run.units / self.unit / f"{name}.npy", mmap_mode="r")


@dataclass(frozen=True)
class PseudoLabels:
    """Pseudo-labelled photos. `photo` gives rows of `pixels` and of each trunk's `outputs`."""

    pixels: RowSource
    outputs: dict[str, np.ndarray]
    photo: np.ndarray
    labels: np.ndarray


@dataclass(frozen=True)
class TrainingSet:
    """The items and their folds, the trunks' features, and what the plan asks for."""

    run: Run
    config: Config
    plan: Plan
    items: Items
    trunks: dict[str, FittedTrunk]
    outside: dict[str, TopK] = field(default_factory=dict)
    pseudo_labels: PseudoLabels | None = None

    @cached_property
    def rows(self) -> PhotoLabels:
        """A row for each photo of each item. Pseudo-labelled ones follow the real ones."""
        rows, more, known = self.items.photo_labels(), self.pseudo_labels, self.items.scan.pixels
        return rows.with_pseudo(more.photo + len(known), more.labels) if more else rows

    @property
    def class_count(self) -> int:
        return len(self.items.catalog.taxonomy)

    @property
    def pixels(self) -> RowSource:
        pixels = self.items.scan.pixels
        return Chained(pixels, self.pseudo_labels.pixels) if self.pseudo_labels else pixels

    @property
    def key(self) -> str:
        return digest(self.rows.key, self.items.catalog.offsets, self.pixels.key, self.class_count)

    @property
    def strong_trunks(self) -> list[str]:
        """The first trunk is chosen for speed, and only dilutes two better ones."""
        return list(self.trunks)[1:] if len(self.trunks) > 2 else list(self.trunks)

    def features(self, trunks: list[str]) -> ByRow:
        """A row for each row of `pixels`."""

        def of(trunk: str) -> ByRow:
            known = self.trunks[trunk].read(self.run, "features")
            if not self.pseudo_labels:
                return known
            more = self.pseudo_labels.outputs[trunk][:, : known.shape[1]].astype(np.float16)
            return Chained(RowsInMemory(known), RowsInMemory(more))

        return SideBySide([of(trunk) for trunk in trunks])

    def blocks(self) -> Iterator[tuple[int, np.ndarray]]:
        """Each view's folds in the order of Folds.blocks, as a mask of held-out rows."""
        for view, fold, _ in self.items.folds.blocks():
            yield view, self.rows.folds[view] == fold

    def empty_scores(self) -> list[TopK]:
        return [TopK.empty(len(self.items.scan.photo)) for _ in range(self.items.folds.views)]
