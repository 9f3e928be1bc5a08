"""Named columns, laid out row by row as the learners read them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from taxostack_core.numeric import ragged

ROWS_IN_CACHE = 6_000  # About 3 MB of table.


class Column(NamedTuple):
    """A value for each (item, candidate), and the monotone constraint that the trees obey.

    Held-out evidence leans against a fold's own classes, and free trees would learn to invert
    it. So a column that differs between an item's candidates must say which way it points.
    """

    values: np.ndarray
    monotone: int


FeatureColumns = dict[str, Column]


def increasing(values: np.ndarray) -> Column:
    """More can only speak for the candidate."""
    return Column(values, 1)


def decreasing(values: np.ndarray) -> Column:
    """More can only speak against the candidate."""
    return Column(values, -1)


def context(values: np.ndarray) -> Column:
    """The same for all of an item's candidates, so it needs no constraint."""
    return Column(values, 0)


@dataclass(frozen=True)
class FeatureTable:
    """`values` is rows x columns, in float32. `monotone` names the columns, in order."""

    monotone: dict[str, int]
    values: np.ndarray

    @staticmethod
    def of(columns: FeatureColumns, rows: slice = slice(None)) -> FeatureTable:
        values = np.array([column.values[rows] for column in columns.values()], np.float32)
        return FeatureTable({name: column.monotone for name, column in columns.items()}, values.T)

    @property
    def names(self) -> list[str]:
        return list(self.monotone)

    def __getitem__(self, rows: slice) -> FeatureTable:
        return FeatureTable(self.monotone, self.values[rows])

    def beside(self, other: FeatureTable) -> FeatureTable:
        return FeatureTable(self.monotone | other.monotone, np.hstack([self.values, other.values]))

    def spread_after(self, columns: FeatureColumns, rows: np.ndarray) -> FeatureTable:
        """`columns`, then these rows of this table, at about the speed of copying index."""
        before, monotone = len(columns), FeatureTable.of(columns, slice(0)).monotone | self.monotone
        padded = np.empty((len(self.values), len(monotone)), np.float32)
        padded[:, before:] = self.values
        values = np.empty((len(rows), len(monotone)), np.float32)
        for block in ragged.slices(len(rows), ROWS_IN_CACHE):
            # Unless it may clip, `take` goes through a buffer.
            padded.take(rows[block], axis=0, out=values[block], mode="clip")
            values[block, :before] = FeatureTable.of(columns, block).values
        return FeatureTable(monotone, values)

    def select(self, names: Sequence[str]) -> np.ndarray:
        if names == self.names:
            return np.ascontiguousarray(self.values)
        place = {name: number for number, name in enumerate(self.monotone)}
        return self.values.take([place[name] for name in names], axis=1)
