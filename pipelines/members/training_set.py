"""What every member is fitted on."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from pydantic import BaseModel

from pipelines.members.examples import Examples
from pipelines.members.plan import Plan
from pipelines.members.runtime import TrunkCard
from pipelines.members.text import TextCard, TextModel
from taxostack_core.config import Config
from taxostack_core.data.catalog import Catalog
from taxostack_core.data.details import Details
from taxostack_core.data.folds import NEVER_HELD_OUT, whole_classes
from taxostack_core.data.items import Items, PhotoLabels
from taxostack_core.data.modalities import MODALITIES, modalities_of
from taxostack_core.numeric import ragged
from taxostack_core.numeric.row_sources import ByRow, Chained, RowsInMemory, RowSource, SideBySide
from taxostack_core.numeric.topk import TopK
from taxostack_core.store.files import digest
from taxostack_core.store.run_store import Run

SENTENCES = "sentences.npy"


class FittedTrunk(BaseModel):
    """A trunk, and the unit that holds its outputs for the training photos."""

    card: TrunkCard
    unit: str

    def read(self, run: Run, name: str) -> np.ndarray:
        return np.load(run.units / self.unit / f"{name}.npy", mmap_mode="r")


class FittedText(BaseModel):
    """The text's card, and the unit that holds the training items' sentence vectors."""

    card: TextCard
    unit: str


@dataclass(frozen=True)
class PseudoLabels:
    """Pseudo-labelled items. `photo` gives rows of `pixels` and of each trunk's `outputs`."""

    pixels: RowSource
    outputs: dict[str, np.ndarray]
    photo: np.ndarray
    catalog: Catalog


@dataclass(frozen=True)
class TrainingSet:
    """The items and their folds, the trunks' features, and what the plan asks for."""

    run: Run
    config: Config
    plan: Plan
    items: Items
    trunks: dict[str, FittedTrunk]
    outside: dict[str, TopK] = field(default_factory=dict)
    text: FittedText | None = None
    pseudo_labels: PseudoLabels | None = None

    @cached_property
    def rows(self) -> PhotoLabels:
        """A row for each photo of each item. Pseudo-labelled ones follow the real ones."""
        rows, more, known = self.items.photo_labels(), self.pseudo_labels, self.items.scan.pixels
        return (
            rows.with_pseudo(more.photo + len(known), more.catalog.photo_labels) if more else rows
        )

    @cached_property
    def modalities(self) -> list[str]:
        return modalities_of(np.where(self.items.folds.is_picked, 0, self.items.catalog.parts))

    @cached_property
    def examples(self) -> Examples:
        folds, more = self.items.folds, self.pseudo_labels
        catalogs = [self.items.catalog, *([more.catalog] if more else [])]
        parts = np.concatenate([catalog.parts for catalog in catalogs])
        is_stacked, real = np.zeros(len(parts), bool), len(folds.groups)
        for place, name in enumerate(self.modalities):
            among, limit = MODALITIES[name].within(parts[:real]), self.plan.stack_items_of(place)
            is_stacked[folds.sample(limit, self.config.seed, among)] = True
        text, sentences = None, RowsInMemory(np.zeros(0))
        if self.text:
            text = TextModel(self.text.card, self.run.parts)
            sentences = RowsInMemory(np.load(self.run.units / self.text.unit / SENTENCES, "r"))
        later = RowsInMemory(text.sentences(more.catalog.details)) if text and more else None
        return Examples(
            details=Details.concatenate([catalog.details for catalog in catalogs]),
            parts=parts,
            labels=np.concatenate([catalog.labels for catalog in catalogs]),
            folds=np.pad(
                folds.assignment, ((0, 0), (0, len(parts) - real)), constant_values=NEVER_HELD_OUT
            ),
            is_stacked=is_stacked,
            offsets=ragged.offsets_of(np.concatenate([np.diff(c.offsets) for c in catalogs])),
            class_count=self.class_count,
            text=text,
            sentences=Chained(sentences, later) if later else sentences,
        )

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
        """A first trunk that was chosen for speed would only dilute the others."""
        return list(self.trunks)[self.plan.weak_trunks :] or list(self.trunks)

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
        """Masks of held-out rows: those of Folds.blocks, and then the strangers, as a last view."""
        for view, fold, _ in self.items.folds.blocks():
            yield view, self.rows.folds[view] == fold
        for held in whole_classes(self.rows.labels, self.class_count):
            yield self.items.folds.views, held & (self.rows.folds[0] >= 0)

    def empty_scores(self) -> list[TopK]:
        return [TopK.empty(len(self.items.scan.photo)) for _ in range(self.items.folds.views + 1)]
