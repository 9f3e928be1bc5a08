"""The members' support for a candidate's relatives in the tree."""

from dataclasses import dataclass

from features.columns import FeatureColumns, increasing
from features.sources.protocol import EvidenceSource, Query
from taxostack_core.numeric.candidates import Candidates


@dataclass(frozen=True)
class TreeEvidence(EvidenceSource):
    """The blend's probability for the candidate's top-level category, parent and siblings."""

    def columns(self, candidates: Candidates, query: Query) -> FeatureColumns:
        if not query.taxonomy.categories[0]:
            return {}
        top = query.blend.pooled(query.lookup.offsets)[candidates.owner]
        of_parent, of_top = (
            top.scores.sum(axis=1, where=codes[top.classes] == codes[candidates.classes, None])
            for codes in query.taxonomy.families
        )
        return {
            "top_category_support": increasing(of_top),
            "parent_support": increasing(of_parent),
            "sibling_support": increasing(of_parent - top.score_of(candidates.classes)),
        }
