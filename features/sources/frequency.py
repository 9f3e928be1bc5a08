"""How common each class is."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from features.columns import FeatureColumns, increasing
from features.sources.protocol import EvidenceSource, Query
from taxostack_core.numeric.candidates import Candidates


def rounded_frequency(class_counts: np.ndarray) -> np.ndarray:
    """In doublings of the mean class's size. The spare last value answers for class -1.

    Exact counts would betray the folds: a class is rarest outside the fold that holds most of it.
    """
    relative = (class_counts + 1) / (class_counts.mean() + 1)
    return np.append(np.round(np.log2(relative)), -32).astype(np.float32)


@dataclass(frozen=True)
class FrequencyEvidence(EvidenceSource):
    """The prior that the heads leave out."""

    level: ClassVar[int] = 3

    def columns(self, candidates: Candidates, query: Query) -> FeatureColumns:
        return {"frequency": increasing(rounded_frequency(query.class_counts)[candidates.classes])}
