"""Labels that a person gave to exact photos. They overrule the model."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from taxostack_core.data.catalog import NO_LABEL
from taxostack_core.numeric import ragged


@dataclass(frozen=True)
class Corrections:
    """A row a photo, oldest first.

    `is_own` is false for a photo that more items use than its item's other photos, such as a size
    chart. That one must not carry the label to all of those items.
    """

    hashes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    classes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))
    is_own: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))

    def then(self, later: Corrections) -> Corrections:
        """A photo keeps its latest label as an item's own, or failing that its latest."""
        hashes = np.append(self.hashes, later.hashes)
        is_own = np.append(self.is_own, later.is_own)
        order = np.argsort(is_own, kind="stable")
        kept = np.sort(order[~pd.Index(hashes[order]).duplicated("last")])
        return Corrections(hashes[kept], np.append(self.classes, later.classes)[kept], is_own[kept])

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self.hashes)

    def _own_rows(self, hashes: np.ndarray) -> np.ndarray:
        rows = self._index.get_indexer(hashes)
        return np.where(np.append(self.is_own, False)[rows], rows, -1)

    def _class_of(self, rows: np.ndarray) -> np.ndarray:
        return np.append(self.classes, np.int32(NO_LABEL))[rows]

    def of_photos(self, hashes: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """`classes`, with those of corrected photos replaced."""
        rows = self._own_rows(hashes)
        return np.where(rows < 0, classes, self._class_of(rows))

    def of_items(self, offsets: np.ndarray, hashes: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """`classes`, replaced where an item has a corrected photo or is made of one item's."""
        own = np.maximum.reduceat(self._own_rows(hashes), offsets[:-1])
        given = self._class_of(self._index.get_indexer(hashes))
        differs = given != ragged.spread(np.maximum, given, offsets)
        agreed = np.where(
            np.logical_or.reduceat(differs, offsets[:-1]), NO_LABEL, given[offsets[:-1]]
        )
        corrected = np.where(own < 0, agreed, self._class_of(own))
        return np.where(corrected == NO_LABEL, classes, corrected).astype(np.int32)
