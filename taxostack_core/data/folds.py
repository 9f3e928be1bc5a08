"""Which items are held out together."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from taxostack_core.numeric.topk import TopK

# The fold of rows that every model trains on and none is scored on, such as pseudo-labels.
NEVER_HELD_OUT = -1
# The fold of rows that only the final model scores, and none trains on.
NEVER_TRAINED_ON = -2


@dataclass(frozen=True)
class Folds:
    """One or two views of the same items; `assignment` is views x items.

    View 0 keeps `groups` together, so its held-out items are unfamiliar. A second view splits
    look-alikes and repeats at random, as happens when new data resembles the old.
    """

    assignment: np.ndarray
    groups: np.ndarray
    # Items that a review picked out. Members learn them, but they measure nothing.
    is_picked: np.ndarray = field(default_factory=lambda: np.zeros(1, bool))

    @property
    def views(self) -> int:
        return len(self.assignment)

    def blocks(self) -> Iterator[tuple[int, int, np.ndarray]]:
        """Each view and fold, with a mask of its held-out items."""
        for view, folds in enumerate(self.assignment):
            for fold in np.unique(folds):
                yield view, int(fold), folds == fold

    def sample(self, limit: int, seed: int, among: np.ndarray) -> np.ndarray:
        """About `limit` of those marked, in whole groups. A larger sample contains a smaller."""
        among = among & ~self.is_picked
        sizes = np.bincount(self.groups, among)
        order = np.random.default_rng(seed).permutation(len(sizes))
        chosen = np.zeros(len(sizes), bool)
        chosen[order] = np.cumsum(sizes[order]) - sizes[order] < limit
        return np.flatnonzero(chosen[self.groups] & among)


def assign_folds(labels: np.ndarray, groups: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Deal each class's groups out in turn, largest first. Memory is linear in the items."""
    random = np.random.default_rng(seed)
    _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    main_class = TopK.from_entries(group, labels, np.ones(len(group)), len(sizes), 1).best
    order = np.lexsort((random.random(len(sizes)), -sizes, main_class))
    # Without a shift, one fold could get the largest group of every class. Small classes carry
    # on where the last one stopped, which leaves no fold empty.
    fills_every_fold = np.bincount(main_class) >= count
    shift = np.where(fills_every_fold, random.integers(count, size=len(fills_every_fold)), 0)
    fold = np.empty(len(sizes), np.int8)
    fold[order] = (np.arange(len(sizes)) + shift[main_class[order]]) % count
    return fold[group]


def linked(item_count: int, items: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Group numbers such that items which share a key, directly or not, share a group."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    key = np.unique(keys, return_inverse=True)[1] + item_count
    nodes = int(key.max(initial=item_count)) + 1
    edges = coo_array((np.ones(len(items), bool), (items, key)), shape=(nodes, nodes))
    return connected_components(edges, directed=False)[1][:item_count]


def joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The finest grouping that keeps the groups of both together."""
    items = np.arange(len(first))
    return linked(len(first), np.tile(items, 2), np.concatenate([first, second + first.max() + 1]))


def whole_classes(labels: np.ndarray, class_count: int) -> list[np.ndarray]:
    """Two masks, each of a quarter of the classes. Held out, their items are strangers."""
    quarter = np.random.default_rng(0).permutation(class_count)[labels] % 4
    return [quarter == 0, quarter == 1]
