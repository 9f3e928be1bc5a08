"""Per-photo scores, gathered for each (item, candidate)."""

import numpy as np

from features.columns import FeatureColumns, decreasing, increasing
from taxostack_core.numeric import ragged
from taxostack_core.numeric.candidates import Candidates
from taxostack_core.numeric.topk import TOP, TopK

# The first photos get columns of their own. Totals, means and extremes cover all photos.
SLOTS = 4


class Matches:
    """The entries of `scores` that name a candidate. Values to gather have the scores' shape."""

    def __init__(self, candidates: Candidates, offsets: np.ndarray, scores: TopK) -> None:
        self.offsets, self.scores, self.count = offsets, scores, len(candidates)
        self.photos = np.diff(offsets).astype(np.float32).take(candidates.owner)
        listed = scores.classes.ravel() >= 0
        # Places in the flattened scores. A network usually fills them all.
        self.place = slice(None) if listed.all() else np.flatnonzero(listed)
        items = ragged.owners(offsets * scores.classes.shape[1])
        # A class that is no candidate goes to a spare row past the last.
        self.row = candidates.rows_of(self._listed(items), self._listed(scores.classes))

    def _listed(self, values: np.ndarray) -> np.ndarray:
        return values.ravel()[self.place]

    def total(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.row, self._listed(values), self.count + 1)[:-1].astype(np.float32)

    def mean(self, values: np.ndarray) -> np.ndarray:
        return self.total(values) / self.photos

    def largest(self) -> np.ndarray:
        result = np.zeros(self.count + 1, np.float32)
        np.maximum.at(result, self.row, self._listed(self.scores.scores))
        return result[:-1]

    def by_slot(self, name: str) -> FeatureColumns:
        """The candidate's rank (TOP if absent) and score in each of the first photos."""
        ranks = np.full((SLOTS + 1, self.count + 1), TOP, np.float32)
        scores = np.zeros_like(ranks)
        slot = np.minimum(ragged.positions(self.offsets), SLOTS)
        cell = self._listed(np.repeat(slot * (self.count + 1), TOP)) + self.row
        ranks.ravel()[cell] = self._listed(np.tile(np.arange(TOP, dtype=np.float32), len(slot)))
        scores.ravel()[cell] = self._listed(self.scores.scores)
        return {
            f"{name}_{kind}_photo{slot + 1}": column(values[slot, :-1])
            for kind, values, column in (("rank", ranks, decreasing), ("match", scores, increasing))
            for slot in range(SLOTS)
        }
