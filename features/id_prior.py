"""Products listed one after another tend to share a class."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from taxostack_core.topk import pair_keys


@dataclass(frozen=True)
class IdPrior:
    """The training items' ids, in order, and their classes."""

    ids: np.ndarray
    classes: np.ndarray

    @staticmethod
    def sort(ids: np.ndarray, classes: np.ndarray) -> "IdPrior":
        order = np.argsort(ids, kind="stable")
        return IdPrior(ids[order], classes[order])

    def merged(self, other: "IdPrior") -> "IdPrior":
        return IdPrior.sort(np.append(self.ids, other.ids), np.append(self.classes, other.classes))

    @cached_property
    def _by_class(self) -> np.ndarray:
        return np.sort(pair_keys(self.classes, np.arange(len(self.ids))))

    def share(
        self, ids: np.ndarray, owner: np.ndarray, classes: np.ndarray, window: int
    ) -> np.ndarray:
        """The share of `classes[i]` among the `window` training items around `ids[owner[i]]`."""
        window = min(window, len(self.ids))
        start = np.clip(np.searchsorted(self.ids, ids) - window // 2, 0, len(self.ids) - window)
        keys = pair_keys(classes, start[owner])
        order = np.argsort(keys)
        keys = keys[order]
        counts = np.empty(len(keys), np.float32)
        counts[order] = np.searchsorted(self._by_class, keys + window) - np.searchsorted(
            self._by_class, keys
        )
        return counts / max(window, 1)
