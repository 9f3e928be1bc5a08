"""The rows that a tree learner fits. Column 0 is the probability given by the layer below."""

from dataclasses import dataclass

import numpy as np

LARGE_TABLE_ROWS = 200_000  # docs/results.md has what sampling costs from here on.
# A row that the layer below misses by this much is always kept.
CLEAR_MISS = 0.1
LEAST_CHANCE = 0.1


@dataclass(frozen=True)
class TreeRows:
    """`monotone` is 1 or -1 for a column whose effect may only rise or fall, else 0."""

    table: np.ndarray
    target: np.ndarray
    monotone: np.ndarray
    seed: int
    # How many rows each stands for, in a large table.
    weight: np.ndarray | None = None

    @staticmethod
    def of(
        table: np.ndarray, target: np.ndarray, known: np.ndarray, monotone: np.ndarray, seed: int
    ) -> TreeRows:
        """Most rows of a large table are easy, and a weighted sample of those teaches as much."""
        rows, weight = np.flatnonzero(known), None
        if len(rows) > LARGE_TABLE_ROWS:
            chance = np.clip(np.abs(target[rows] - table[rows, 0]) / CLEAR_MISS, LEAST_CHANCE, 1)
            kept = np.random.default_rng(seed).random(len(rows)) < chance
            rows, weight = rows[kept], 1 / chance[kept]
        return TreeRows(table[rows], target[rows], monotone, seed, weight)

    @property
    def extra_depth(self) -> int:
        return 0 if self.weight is None else 2
