"""Stores a layer's training rows, a chunk at a time."""

from collections.abc import Callable, Iterator

import numpy as np

from features.columns import Table
from features.table import RISING
from stacking.cross_fit import Problem


def write_problem(
    problem: Problem,
    chunks: Callable[[], Iterator[list[Table]]],
    target: np.ndarray,
    fold: np.ndarray,
) -> list[str]:
    """A chunk has some rows of each table. Returns the columns kept.

    Most columns are constant when items have one photo and no repeats, and those are dropped.
    """
    first = next(chunks())[0]
    varies = np.any([(chunk[0].values != first.values[0]).any(axis=0) for chunk in chunks()], 0)
    varies[0] = True
    kept = [name for name, is_kept in zip(first.names, varies, strict=True) if is_kept]
    rising = np.array([name.endswith(RISING) for name in kept])
    selected = (np.stack([table.select(kept) for table in chunk]) for chunk in chunks())
    problem.write(selected, target, fold, rising)
    return kept
