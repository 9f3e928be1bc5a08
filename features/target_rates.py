"""Target encoding: how often a class, or a pair of classes, turned out to be right."""

from dataclasses import dataclass

import numpy as np

from features.columns import Table
from taxostack_core.candidates import Candidates
from taxostack_core.topk import pair_keys

RATE_COLUMNS = ["class_rate", "pair_rate"]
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

    def table(self, keys: np.ndarray) -> Table:
        places = np.searchsorted(self.keys, keys)
        return Table(RATE_COLUMNS, np.where(self.keys[places] == keys, self.rates[places], 0).T)


def cross_fitted_rates(
    candidates: Candidates, probabilities: np.ndarray, target: np.ndarray, fold: np.ndarray
) -> tuple[list[Table], TargetRates]:
    """Each source's rates, learnt from the first source's other folds, and the rates of all folds.

    `probabilities` is sources x rows.
    """
    keys = [rate_keys(candidates, probability) for probability in probabilities]

    def learn(rows: np.ndarray) -> TargetRates:
        return TargetRates.learn(keys[0][:, rows], target[rows], probabilities[0, rows])

    values = np.empty((*probabilities.shape, len(RATE_COLUMNS)), np.float32)
    for number in np.unique(fold):
        rates, rows = learn((fold != number) & (fold >= 0)), fold == number
        values[:, rows] = [rates.table(of_source[:, rows]).values for of_source in keys]
    return [Table(RATE_COLUMNS, of_source) for of_source in values], learn(fold >= 0)
