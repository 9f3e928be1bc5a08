"""Target encoding: how often a class, or a pair of classes, turned out to be right."""

from dataclasses import dataclass

import numpy as np

from features.table import Columns
from taxostack_core.candidates import Candidates
from taxostack_core.topk import pair_keys

PRIOR_ROWS = 20
ANY_LEADER = 2**30


def rate_keys(candidates: Candidates, probability: np.ndarray) -> np.ndarray:
    """2 x rows: the candidate alone, and the candidate beside its item's leading class."""
    leader = candidates.ranked(probability, 1).best[candidates.owner]
    return pair_keys(np.stack([np.full_like(leader, ANY_LEADER), leader]), candidates.classes)


@dataclass(frozen=True)
class TargetRates:
    """Rates are measured against what the source claimed, so 0 means "as claimed" or "unseen"."""

    keys: np.ndarray
    rates: np.ndarray

    @staticmethod
    def learn(keys: np.ndarray, target: np.ndarray, probability: np.ndarray) -> "TargetRates":
        distinct, inverse = np.unique(keys.ravel(), return_inverse=True)
        surplus = np.bincount(inverse, np.tile(target - probability, len(keys)), len(distinct))
        rates = surplus / (np.bincount(inverse, minlength=len(distinct)) + PRIOR_ROWS)
        # The last key is a stop for the search.
        return TargetRates(np.append(distinct, 2**63 - 1), np.append(rates, 0).astype(np.float32))

    def columns(self, keys: np.ndarray) -> Columns:
        places = np.searchsorted(self.keys, keys)
        alone, paired = np.where(self.keys[places] == keys, self.rates[places], 0)
        return {"class_rate": alone, "pair_rate": paired}
