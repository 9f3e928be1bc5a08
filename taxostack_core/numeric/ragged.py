"""Operations on rows that are grouped by an offsets array: group i is offsets[i]:offsets[i+1]."""

from collections.abc import Iterator

import numpy as np


def offsets_of(sizes: np.ndarray | list[int]) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)


def owners(offsets: np.ndarray) -> np.ndarray:
    """The group of each row."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def positions(offsets: np.ndarray) -> np.ndarray:
    """Each row's place within its group."""
    return np.arange(offsets[-1]) - np.repeat(offsets[:-1], np.diff(offsets))


def select(offsets: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The offsets of the chosen groups, and their rows."""
    starts = offsets[groups]
    sizes = offsets[groups + 1] - starts
    chosen = offsets_of(sizes)
    return chosen, np.repeat(starts - chosen[:-1], sizes) + np.arange(chosen[-1])


def run_starts(values: np.ndarray) -> np.ndarray:
    """The first row of each run of equal values."""
    starts = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=starts[1:])
    return np.flatnonzero(starts)


def spread(reduce: np.ufunc, values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Each group's reduction, repeated on its rows. No group may be empty."""
    return np.repeat(reduce.reduceat(values, offsets[:-1]), np.diff(offsets), axis=0)


def descending(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """A stable order by group, then by falling value. Values must not be negative."""
    # Such floats order as their bits do, and one integer sort is far quicker than lexsort.
    bits = np.abs(values, dtype=np.float32).view(np.int32)
    return np.argsort((groups.astype(np.int64) << 32) - bits, kind="stable")


def ranks(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Each row's rank within its group; 0 is the largest."""
    result = np.empty(len(values), np.int32)
    result[descending(values, owners(offsets))] = positions(offsets)
    return result


def chunks(count: int, size: int) -> Iterator[np.ndarray]:
    for start in range(0, count, size):
        yield np.arange(start, min(start + size, count))


def slices(count: int, size: int) -> Iterator[slice]:
    """Like `chunks`, for rows that are read without being copied."""
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def sample(count: int, limit: int, seed: int = 0) -> np.ndarray:
    """At most `limit` of the numbers below `count`, in order."""
    if count <= limit:
        return np.arange(count)
    return np.sort(np.random.default_rng(seed).choice(count, limit, replace=False))


def rank_within(groups: np.ndarray) -> np.ndarray:
    """How many earlier rows share each row's group."""
    result = np.empty(len(groups), np.int64)
    result[np.argsort(groups, kind="stable")] = positions(offsets_of(np.bincount(groups)))
    return result


def sample_evenly(groups: np.ndarray, limit: int, seed: int = 0) -> np.ndarray:
    """At most `limit` rows, in order; small groups stay whole while large ones are thinned."""
    if len(groups) <= limit:
        return np.arange(len(groups))
    shuffled = np.random.default_rng(seed).permutation(len(groups))
    return np.sort(shuffled[np.argsort(rank_within(groups[shuffled]), kind="stable")[:limit]])
