"""Target encoding: how often a class, or a pair of classes, turned out to be right."""

from dataclasses import dataclass

import numpy as np

from features.columns import FeatureTable
from taxostack_core.numeric.candidates import Candidates
from taxostack_core.numeric.pairs import pair_keys, split_keys

RATE_COLUMNS = {"class_rate": 1, "pair_rate": 1}
PRIOR_ROWS = 20  # Imagined rows that pull a rate towards 0, by judgement.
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
    def learn(keys: np.ndarray, target: np.ndarray, probability: np.ndarray) -> TargetRates:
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

    def table(self, keys: np.ndarray) -> FeatureTable:
        places = np.searchsorted(self.keys, keys)
        return FeatureTable(
            RATE_COLUMNS, np.where(self.keys[places] == keys, self.rates[places], 0).T
        )


@dataclass(frozen=True)
class OutOfFoldRates:
    """For training rows: each gets the rates that the folds other than its own gave."""

    without: dict[int, TargetRates]
    fold: np.ndarray

    def table(self, keys: np.ndarray) -> FeatureTable:
        values = np.empty((len(self.fold), len(RATE_COLUMNS)), np.float32)
        for number, rates in self.without.items():
            values[self.fold == number] = rates.table(keys[:, self.fold == number]).values
        return FeatureTable(RATE_COLUMNS, values)


def fit_rates(
    candidates: Candidates, probability: np.ndarray, target: np.ndarray, fold: np.ndarray
) -> tuple[TargetRates, dict[int, TargetRates]]:
    """From all folds, and without each. Pseudo-labelled rows, in negative folds, never count."""
    keys, is_real = rate_keys(candidates, probability), fold >= 0

    def fit(rows: np.ndarray) -> TargetRates:
        return TargetRates.learn(keys[:, rows], target[rows], probability[rows])

    return fit(is_real), {number: fit(is_real & (fold != number)) for number in np.unique(fold)}


def with_rates(
    table: FeatureTable, candidates: Candidates, rates: TargetRates | OutOfFoldRates
) -> FeatureTable:
    return table.beside(rates.table(rate_keys(candidates, table.values[:, 0])))
