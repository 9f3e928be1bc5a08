"""Whole items, as the members that read text and numbers learn from them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pipelines.members.text import TextFeatures, TextModel
from taxostack_core.data.details import Details
from taxostack_core.data.folds import whole_classes
from taxostack_core.data.modalities import Has
from taxostack_core.numeric import ragged
from taxostack_core.numeric.ngrams import Sparse
from taxostack_core.numeric.row_sources import ByRow
from taxostack_core.store.files import digest

# The n-grams of this many items take up to 200 MB. Those of more are made again for each use.
REMEMBERED_ITEMS = 100_000


@dataclass(frozen=True)
class Examples:
    """A row an item; pseudo-labelled ones come last. `is_stacked` marks those that need scores."""

    details: Details
    parts: np.ndarray
    labels: np.ndarray
    folds: np.ndarray
    is_stacked: np.ndarray
    # Of each item's photos among the training set's rows.
    offsets: np.ndarray
    class_count: int
    text: TextModel | None
    sentences: ByRow

    @cached_property
    def key(self) -> str:
        details = self.details.keys, self.details.title_keys, self.details.numbers
        card = self.text.card if self.text else None
        return digest(details, self.labels, self.folds, self.is_stacked, card)

    def having(self, parts: Has) -> np.ndarray:
        return np.flatnonzero(parts.within(self.parts))

    def blocks(self) -> Iterator[tuple[int, np.ndarray]]:
        """Masks of held-out items: each view's folds, and then the strangers, as a last view."""
        for view, folds in enumerate(self.folds):
            for fold in np.unique(folds[folds >= 0]):
                yield view, folds == fold
        for held in whole_classes(self.labels, self.class_count):
            yield len(self.folds), held & (self.folds[0] >= 0)

    def sample(self, items: np.ndarray, limit: int) -> np.ndarray:
        """Small classes stay whole."""
        return items[ragged.sample_evenly(self.labels[items], limit)]

    def ngrams(self, items: np.ndarray) -> Sparse:
        assert self.text
        if len(self.labels) > REMEMBERED_ITEMS:
            return self.text.ngrams(self.details.take(items))
        return self._all_ngrams[items]

    @cached_property
    def _all_ngrams(self) -> Sparse:
        assert self.text
        return self.text.ngrams(self.details)

    def features(self, items: np.ndarray) -> TextFeatures:
        return TextFeatures(self.ngrams(items), self.sentences[items].astype(np.float32))
