"""The members' support for a candidate's relatives in the tree."""

from dataclasses import dataclass

import numpy as np

from features.columns import FeatureColumns, increasing
from features.sources.protocol import EvidenceSource, Query
from taxostack_core.numeric.candidates import Candidates


@dataclass(frozen=True)
class TreeEvidence(EvidenceSource):
    """The blend's probability for the candidate's top-level category, parent and siblings."""

    def columns(self, candidates: Candidates, query: Query) -> FeatureColumns:
        ancestors = query.taxonomy.categories[1]
        if not ancestors.shape[1]:
            return {}
        top = query.blend.pooled(query.lookup.offsets)[candidates.owner]
        own = top.score_of(candidates.classes)

        def support(category: np.ndarray) -> np.ndarray:
            # A class at the top of the tree has no relatives.
            category = np.where(category < 0, -1 - np.arange(len(category)), category)
            is_under = category[top.classes] == category[candidates.classes, None]
            return top.scores.sum(axis=1, where=is_under)

        parents = ancestors[np.arange(len(ancestors)), (ancestors >= 0).sum(axis=1) - 1]
        of_parent = support(parents)
        return {
            "top_category_support": increasing(support(ancestors[:, 0])),
            "parent_support": increasing(of_parent),
            "sibling_support": increasing(of_parent - own),
        }
