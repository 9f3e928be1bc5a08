"""What a kind of evidence does."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Protocol, Self

import numpy as np

from features.columns import FeatureColumns
from features.lookup import Lookup
from features.observed import Observed
from taxostack_core.config import EvidenceSettings
from taxostack_core.data.taxonomy import Taxonomy
from taxostack_core.numeric.candidates import Candidates
from taxostack_core.numeric.topk import TopK


@dataclass(frozen=True)
class Query:
    """Items to describe, with the members' `blend` and what training holds on their photos."""

    observed: Observed
    blend: TopK
    lookup: Lookup
    taxonomy: Taxonomy
    class_counts: np.ndarray
    settings: EvidenceSettings


class EvidenceSource(Protocol):
    """A dataclass of arrays that are counted from labelled items, and stored with the model.

    It is fitted on the other folds for held-out items, and on everything for new ones.
    """

    # The first level whose trees see its columns.
    level: ClassVar[int] = 2

    @classmethod
    def fit(cls, items: Observed, labels: np.ndarray) -> Self:
        return cls()

    def merged(self, other: Self) -> Self:
        """With what `fit` counted from further items."""
        return self

    def proposals(self, query: Query) -> list[np.ndarray]:
        """Classes that become candidates, in arrays with a row a photo."""
        return []

    def raw_scores(self, query: Query) -> dict[str, TopK]:
        """Scores with a row a photo, which the trees also get unprocessed."""
        return {}

    @abstractmethod
    def columns(self, candidates: Candidates, query: Query) -> FeatureColumns: ...
