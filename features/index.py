"""All that is counted from training labels.

Training rows are built from a LabelIndex of the other folds, and new items from a LabelIndex of
everything. One code path serves both, so an item's own label cannot reach its features.
"""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, BaseModel

from features.columns import FeatureColumns
from features.corrections import Corrections
from features.hashes import HashTable
from features.lookup import APPEARANCE, Lookup
from features.neighbours import Bank
from features.observed import Observed
from features.sources import SOURCES
from features.sources.protocol import EvidenceSource, Query
from taxostack_core.config import EvidenceSettings
from taxostack_core.data.taxonomy import Taxonomy
from taxostack_core.numeric.candidates import Candidates
from taxostack_core.numeric.topk import TopK
from taxostack_core.store.files import Arrays, flatten, nest


def _registered(name: str) -> str:
    if name not in SOURCES:
        raise ValueError(f"unknown evidence '{name}'")
    return name


class EvidenceChoice(BaseModel):
    """The sources that a fit chose. One that is added later is not among them, and stays off."""

    settings: EvidenceSettings
    sources: list[Annotated[str, AfterValidator(_registered)]]

    @staticmethod
    def of(settings: EvidenceSettings) -> EvidenceChoice:
        sources = [name for name in SOURCES if getattr(settings, name, True)]
        return EvidenceChoice(settings=settings, sources=sources)


@dataclass(frozen=True)
class LabelIndex:
    """The training photos by hash and by likeness, and the fitted evidence sources.

    The first two also say how familiar an item is, so they are kept even if no source uses them.
    """

    settings: EvidenceSettings
    taxonomy: Taxonomy
    class_counts: np.ndarray
    hash_table: HashTable
    banks: dict[str, Bank]
    sources: dict[str, EvidenceSource]

    @staticmethod
    def fit(
        items: Observed, labels: np.ndarray, taxonomy: Taxonomy, choice: EvidenceChoice
    ) -> LabelIndex:
        photo_labels = labels.repeat(np.diff(items.offsets))
        real = items.photo >= 0
        photos = (
            (items.photo[real], photo_labels[real], items.hashes[real]) if items.vectors else ()
        )
        return LabelIndex(
            choice.settings,
            taxonomy,
            np.bincount(labels, minlength=len(taxonomy)),
            HashTable.count(items.hashes, photo_labels),
            {space: Bank.sample(vectors, *photos) for space, vectors in items.vectors.items()},
            {name: SOURCES[name].fit(items, labels) for name in choice.sources},
        )

    def merged(self, other: LabelIndex) -> LabelIndex:
        """`other` may know further classes."""
        grown = np.pad(self.class_counts, (0, len(other.class_counts) - len(self.class_counts)))
        return LabelIndex(
            self.settings,
            other.taxonomy,
            grown + other.class_counts,
            self.hash_table.merged(other.hash_table),
            self.banks | {s: self.banks[s].merged(bank) for s, bank in other.banks.items()},
            {name: source.merged(other.sources[name]) for name, source in self.sources.items()},
        )

    def corrected(self, corrections: Corrections) -> LabelIndex:
        table = self.hash_table
        classes = corrections.of_photos(table.hashes, table.classes)
        banks = {
            space: replace(bank, classes=corrections.of_photos(bank.hashes, bank.classes))
            for space, bank in self.banks.items()
        }
        table = HashTable.count(table.hashes, classes, table.counts)
        return replace(self, hash_table=table, banks=banks)

    def look_up(self, observed: Observed) -> Lookup:
        neighbours: dict[str, TopK] = {}
        for space, vectors in observed.vectors.items():
            photos, inverse = np.unique(observed.photo, return_inverse=True)
            neighbours[space] = self.banks[space].look_up(vectors[photos])[inverse]
        if not self.settings.hashes:
            return Lookup(observed.offsets, TopK.empty(len(observed.hashes)), neighbours)
        return Lookup(observed.offsets, self.hash_table.look_up(observed.hashes), neighbours)

    def columns(self, level: int, candidates: Candidates, query: Query) -> FeatureColumns:
        sources = (source for source in self.sources.values() if source.level == level)
        return {n: column for s in sources for n, column in s.columns(candidates, query).items()}

    def arrays(self) -> Arrays:
        return flatten(vars(self) | {"sources": None} | self.sources)

    @staticmethod
    def from_arrays(arrays: Arrays, taxonomy: Taxonomy, choice: EvidenceChoice) -> LabelIndex:
        parts = nest(arrays)
        banks = {space: Bank(**bank) for space, bank in parts.get("banks", {}).items()}
        hash_table = HashTable(**parts["hash_table"])
        if banks and not len(hash_table.hashes):
            # With `hashes = false`, format 1 knew its photos only as neighbours.
            hash_table = HashTable.count(banks[APPEARANCE].hashes, banks[APPEARANCE].classes)
        sources = {name: SOURCES[name](**parts.get(name, {})) for name in choice.sources}
        return LabelIndex(
            choice.settings, taxonomy, parts["class_counts"], hash_table, banks, sources
        )
