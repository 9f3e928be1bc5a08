"""The classes of the training photos that look most like an item's."""

from dataclasses import dataclass

import numpy as np

from features.columns import FeatureColumns, context, increasing
from features.matches import Matches
from features.sources.protocol import EvidenceSource, Query
from taxostack_core.numeric import ragged
from taxostack_core.numeric.candidates import Candidates

# Further neighbours still vote, but seldom bring a class that no member has.
NEIGHBOURS_PROPOSED = 3


@dataclass(frozen=True)
class NeighbourEvidence(EvidenceSource):
    """Votes and cosines from each of the index's banks."""

    def proposals(self, query: Query) -> list[np.ndarray]:
        return [near.classes[:, :NEIGHBOURS_PROPOSED] for near in query.lookup.neighbours.values()]

    def columns(self, candidates: Candidates, query: Query) -> FeatureColumns:
        columns = {}
        for space, near in query.lookup.neighbours.items():
            matches = Matches(candidates, query.lookup.offsets, near)
            cosine = matches.largest()
            nearest = ragged.spread(np.maximum, cosine, candidates.offsets)
            by_rank = np.broadcast_to(1 / np.arange(1, near.scores.shape[1] + 1), near.scores.shape)
            columns[f"{space}_votes"] = increasing(matches.mean(by_rank))
            columns[f"{space}_cosine"] = increasing(cosine)
            columns[f"{space}_nearest"] = context(nearest)
            columns[f"{space}_relative_cosine"] = increasing(cosine - nearest)
        return columns
