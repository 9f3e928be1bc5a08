"""Stores a layer's training rows, a chunk at a time."""

from collections.abc import Callable, Iterator
from itertools import compress

import numpy as np

from features.columns import Table
from stacking.cross_fit import Problem


def write_problem(
    problem: Problem,
    chunks: Callable[[], Iterator[list[Table]]],
    target: np.ndarray,
    fold: np.ndarray,
) -> dict[str, int]:
    """A chunk has some rows of each table. Returns the columns kept, as Table.monotone.

    Most columns are constant when items have one photo and no repeats, and those are dropped.
    """
    first = next(chunks())[0]
    varies = np.any([(chunk[0].values != first.values[0]).any(axis=0) for chunk in chunks()], 0)
    varies[0] = True
    kept = {name: first.monotone[name] for name in compress(first.names, varies)}
    selected = (np.stack([table.select(list(kept)) for table in chunk]) for chunk in chunks())
    problem.write(selected, target, fold, np.array(list(kept.values())))
    return kept
