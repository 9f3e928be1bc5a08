"""Products listed one after another tend to share a class."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from features.columns import FeatureColumns, increasing
from features.observed import Observed
from features.sources.protocol import EvidenceSource, Query
from taxostack_core.numeric import ragged
from taxostack_core.numeric.candidates import Candidates
from taxostack_core.numeric.pairs import pair_keys


@dataclass(frozen=True)
class IdPrior(EvidenceSource):
    """The training items' ids, in order, and their classes."""

    level: ClassVar[int] = 3
    ids: np.ndarray
    classes: np.ndarray

    @classmethod
    def fit(cls, items: Observed, labels: np.ndarray) -> IdPrior:
        numbered = items.id_numbers >= 0
        return cls.sort(items.id_numbers[numbered], labels[numbered])

    @staticmethod
    def sort(ids: np.ndarray, classes: np.ndarray) -> IdPrior:
        order = np.argsort(ids, kind="stable")
        return IdPrior(ids[order], classes[order])

    def merged(self, other: IdPrior) -> IdPrior:
        return IdPrior.sort(np.append(self.ids, other.ids), np.append(self.classes, other.classes))

    def columns(self, candidates: Candidates, query: Query) -> FeatureColumns:
        ids, counts = query.observed.id_numbers, query.class_counts
        share = self.share(ids, candidates.owner, candidates.classes, query.settings.id_window)
        overall = counts[candidates.classes] / max(counts.sum(), 1)
        share = np.where(ids[candidates.owner] < 0, overall, share)
        most = ragged.spread(np.maximum, share, candidates.offsets)
        return {
            "id_share": increasing(share),
            "lift_of_id_share": increasing((share + 1e-5) / (overall + 1e-5)),
            "relative_id_share": increasing(share / np.maximum(most, 1e-9)),
        }

    @cached_property
    def _by_class(self) -> np.ndarray:
        return np.sort(pair_keys(self.classes, np.arange(len(self.ids))))

    def share(
        self, ids: np.ndarray, owner: np.ndarray, classes: np.ndarray, window: int
    ) -> np.ndarray:
        """The share of `classes[i]` among the `window` training items around `ids[owner[i]]`."""
        window = min(window, len(self.ids))
        start = np.clip(np.searchsorted(self.ids, ids) - window // 2, 0, len(self.ids) - window)
        keys = pair_keys(classes, start[owner])
        order = np.argsort(keys)
        keys = keys[order]
        counts = np.empty(len(keys), np.float32)
        counts[order] = np.searchsorted(self._by_class, keys + window) - np.searchsorted(
            self._by_class, keys
        )
        return counts / max(window, 1)
