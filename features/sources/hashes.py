"""The classes that an item's exact photos have been seen with."""

from dataclasses import dataclass

import numpy as np

from features.columns import FeatureColumns, decreasing, increasing
from features.matches import Matches
from features.sources.protocol import EvidenceSource, Query
from taxostack_core.numeric import ragged
from taxostack_core.numeric.candidates import Candidates
from taxostack_core.numeric.topk import TopK


@dataclass(frozen=True)
class HashEvidence(EvidenceSource):
    """Counts, shares and ranks from the index's hash table."""

    def proposals(self, query: Query) -> list[np.ndarray]:
        return [query.lookup.hashes.classes]

    def raw_scores(self, query: Query) -> dict[str, TopK]:
        return {"hash": query.lookup.hashes}

    def columns(self, candidates: Candidates, query: Query) -> FeatureColumns:
        counts = query.lookup.hashes.scores
        matches = Matches(candidates, query.lookup.offsets, query.lookup.hashes)
        total = matches.total(counts)
        shares = counts / np.maximum(np.einsum("ij->i", counts), 1)[:, None]
        return {
            "hash_total": increasing(total),
            "hash_share": increasing(matches.mean(shares)),
            "hash_photos": increasing(matches.total(counts > 0)),
            "hash_against": decreasing(ragged.spread(np.add, total, candidates.offsets) - total),
        } | matches.by_slot("hash")
