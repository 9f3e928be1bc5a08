"""All that is counted from training labels.

Training rows are built from a Memory of the other folds, and new items from a Memory of
everything. One code path serves both, so an item's own label cannot reach its features.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from features.corrections import Corrections
from features.hashes import HashTable
from features.id_prior import IdPrior
from features.neighbours import Bank
from features.observed import Observed
from features.recall import Recall
from taxostack_core import ragged
from taxostack_core.config import EvidenceSettings
from taxostack_core.storage import Arrays, nest
from taxostack_core.topk import TopK


@dataclass(frozen=True)
class Memory:
    settings: EvidenceSettings
    class_counts: np.ndarray
    hash_table: HashTable
    id_prior: IdPrior
    banks: dict[str, Bank]

    @staticmethod
    def learn(
        observed: Observed,
        labels: np.ndarray,
        known: np.ndarray,
        class_count: int,
        settings: EvidenceSettings,
    ) -> "Memory":
        """Reads only the labels of the items marked `known`."""
        owner = ragged.owners(observed.offsets)
        rows = np.flatnonzero(known.take(owner))
        hashes, photo_labels = observed.hashes.take(rows), labels.take(owner.take(rows))
        id_prior = IdPrior(np.zeros(0, np.int64), labels[:0])
        if observed.id_numbers is not None:
            numbered = known & (observed.id_numbers >= 0)
            id_prior = IdPrior.sort(observed.id_numbers[numbered], labels[numbered])
        banks = {
            space: Bank.sample(vectors, observed.photo[rows], photo_labels, hashes)
            for space, vectors in observed.vectors.items()
        }
        class_counts = np.bincount(labels[known], minlength=class_count)
        hash_table = HashTable.count(hashes, photo_labels)
        return Memory(settings, class_counts, hash_table, id_prior, banks)

    def merged(self, other: "Memory") -> "Memory":
        """`other` may know further classes."""
        grown = np.pad(self.class_counts, (0, len(other.class_counts) - len(self.class_counts)))
        return Memory(
            self.settings,
            grown + other.class_counts,
            self.hash_table.merged(other.hash_table),
            self.id_prior.merged(other.id_prior),
            {space: bank.merged(other.banks[space]) for space, bank in self.banks.items()},
        )

    def corrected(self, corrections: Corrections) -> "Memory":
        table = self.hash_table
        classes = corrections.of_photos(table.hashes, table.classes)
        banks = {
            space: replace(bank, classes=corrections.of_photos(bank.hashes, bank.classes))
            for space, bank in self.banks.items()
        }
        table = HashTable.count(table.hashes, classes, table.counts)
        return replace(self, hash_table=table, banks=banks)

    def recall(self, observed: Observed) -> Recall:
        neighbours: dict[str, TopK] = {}
        for space, vectors in observed.vectors.items():
            photos, inverse = np.unique(observed.photo, return_inverse=True)
            neighbours[space] = self.banks[space].look_up(vectors[photos])[inverse]
        hashes = TopK.empty(len(observed.hashes))
        if self.settings.hashes:
            hashes = self.hash_table.look_up(observed.hashes)
        return Recall(observed.offsets, hashes, neighbours)

    @cached_property
    def frequency(self) -> np.ndarray:
        """In doublings of the mean class's size, rounded.

        Exact counts would betray the folds: a class is rarest outside the fold that holds most
        of it. The spare last value answers for class -1.
        """
        relative = (self.class_counts + 1) / (self.class_counts.mean() + 1)
        return np.append(np.round(np.log2(relative)), -32).astype(np.float32)

    @staticmethod
    def from_arrays(arrays: Arrays, settings: EvidenceSettings) -> "Memory":
        parts = nest(arrays)
        banks = {space: Bank(**bank) for space, bank in parts.get("banks", {}).items()}
        hash_table, id_prior = HashTable(**parts["hash_table"]), IdPrior(**parts["id_prior"])
        if banks and not len(hash_table.hashes):
            # With `hashes = false`, format 1 knew its photos only as neighbours.
            bank = next(iter(banks.values()))
            hash_table = HashTable.count(bank.hashes, bank.classes)
        return Memory(settings, parts["class_counts"], hash_table, id_prior, banks)
