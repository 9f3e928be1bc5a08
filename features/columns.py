"""Named columns, laid out row by row as the learners read them."""

from dataclasses import dataclass

import numpy as np

from taxostack_core import ragged

Columns = dict[str, np.ndarray]
ROWS_IN_CACHE = 6_000


@dataclass(frozen=True)
class Table:
    """`values` is rows x names, in float32."""

    names: list[str]
    values: np.ndarray

    @staticmethod
    def of(columns: Columns) -> "Table":
        return Table(list(columns), np.array(list(columns.values()), np.float32).T)

    def __getitem__(self, rows: slice) -> "Table":
        return Table(self.names, self.values[rows])

    def beside(self, other: "Table") -> "Table":
        return Table(self.names + other.names, np.hstack([self.values, other.values]))

    def spread_after(self, columns: Columns, rows: np.ndarray) -> "Table":
        """`columns`, then these rows of this table, at about the speed of copying memory."""
        before, names = len(columns), [*columns, *self.names]
        padded = np.empty((len(self.values), len(names)), np.float32)
        padded[:, before:] = self.values
        values = np.empty((len(rows), len(names)), np.float32)
        for block in ragged.slices(len(rows), ROWS_IN_CACHE):
            # Unless it may clip, `take` goes through a buffer.
            padded.take(rows[block], axis=0, out=values[block], mode="clip")
            values[block, :before] = Table.of({n: c[block] for n, c in columns.items()}).values
        return Table(names, values)

    def select(self, names: list[str]) -> np.ndarray:
        if names == self.names:
            return np.ascontiguousarray(self.values)
        place = {name: number for number, name in enumerate(self.names)}
        return self.values.take([place[name] for name in names], axis=1)
