"""Arrays that are read by row and are cheap to send to another process."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from taxostack_core.store.files import digest


class ByRow(Protocol):
    """Anything that gives an array for some row numbers."""

    def __len__(self) -> int: ...
    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray: ...


class RowSource(ByRow, Protocol):
    """Rows on which a cached unit can depend."""

    @property
    def key(self) -> str:
        """Changes with the content."""


@dataclass(frozen=True)
class RowsOnDisk:
    """A file of float16 rows in a unit, whose name is its key."""

    path: Path
    shape: tuple[int, ...]

    @property
    def key(self) -> str:
        return self.path.parent.name

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(np.memmap(self.path, np.float16, "r", shape=self.shape)[rows])


@dataclass(frozen=True)
class RowsInMemory:
    """An array as a RowSource."""

    array: np.ndarray

    @property
    def key(self) -> str:
        return digest(self.array)

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self.array[rows]


@dataclass(frozen=True)
class Subset:
    """Some rows of another source."""

    source: RowSource
    rows: np.ndarray

    @property
    def key(self) -> str:
        return digest(self.source.key, self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self.source[self.rows[rows]]


@dataclass(frozen=True)
class Chained:
    """The rows of one source, then those of another."""

    first: RowSource
    second: RowSource

    @property
    def key(self) -> str:
        return f"{self.first.key}+{self.second.key}"

    def __len__(self) -> int:
        return len(self.first) + len(self.second)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        later = rows >= len(self.first)
        early = self.first[rows[~later]]
        result = np.empty((len(rows), *early.shape[1:]), early.dtype)
        result[~later], result[later] = early, self.second[rows[later] - len(self.first)]
        return result


@dataclass(frozen=True)
class SideBySide:
    """The columns of several sources, joined only for the rows that are read."""

    parts: Sequence[ByRow]

    def __len__(self) -> int:
        return len(self.parts[0])

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return np.hstack([part[rows] for part in self.parts])
