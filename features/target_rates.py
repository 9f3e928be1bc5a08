"""Target encoding: how often a class, or a pair of classes, turned out to be right."""

from dataclasses import dataclass

import numpy as np

from features.columns import Table
from taxostack_core.candidates import Candidates
from taxostack_core.topk import pair_keys, split_keys

RATE_COLUMNS = {"class_rate": 1, "pair_rate": 1}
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
        """A pair's surplus also counts, negated, for the reverse pair.

        Otherwise "when A leads it is B" and "when B leads it is A" could both be learnt, which
        is the inversion that held-out scores invite.
        """
        leader, candidate = split_keys(keys[1])
        keys, gap = np.append(keys, pair_keys(candidate, leader)), target - probability
        distinct, inverse = np.unique(keys, return_inverse=True)
        surplus = np.bincount(inverse, np.concatenate([gap, gap, -gap]), len(distinct))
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
