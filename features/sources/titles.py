"""The classes that an item's title has been seen with."""

from dataclasses import dataclass

import numpy as np

from features.columns import FeatureColumns, decreasing, increasing
from features.hashes import HashTable
from features.observed import Observed
from features.sources.protocol import EvidenceSource, Query
from taxostack_core.numeric import ragged
from taxostack_core.numeric.candidates import Candidates
from taxostack_core.numeric.topk import TopK


@dataclass(frozen=True)
class TitleEvidence(EvidenceSource):
    """A HashTable of the training titles."""

    hashes: np.ndarray
    classes: np.ndarray
    counts: np.ndarray

    @classmethod
    def fit(cls, items: Observed, labels: np.ndarray) -> TitleEvidence:
        titled = items.details.has_text
        return cls(**vars(HashTable.count(items.details.title_keys[titled], labels[titled])))

    def merged(self, other: TitleEvidence) -> TitleEvidence:
        return TitleEvidence(**vars(HashTable(**vars(self)).merged(HashTable(**vars(other)))))

    def _seen(self, query: Query) -> TopK:
        return HashTable(**vars(self)).look_up(query.observed.details.title_keys)

    def proposals(self, query: Query) -> list[np.ndarray]:
        if not query.observed.details.columns.text:
            return []
        return [self._seen(query).classes[ragged.owners(query.lookup.offsets)]]

    def columns(self, candidates: Candidates, query: Query) -> FeatureColumns:
        if not query.observed.details.columns.text:
            return {}
        seen = self._seen(query)[candidates.owner]
        count, total = seen.score_of(candidates.classes), seen.scores.sum(axis=1)
        return {
            "title_count": increasing(count),
            "title_share": increasing(count / np.maximum(total, 1)),
            "title_against": decreasing(total - count),
        }
