"""Items that wait for a person."""

from functools import cache

import numpy as np

from pipelines.model.history import Entry
from taxostack_core.data.catalog import Catalog
from taxostack_core.numeric.topk import TopK
from taxostack_core.store.files import digest

# While fair labels are wanted, one item in this many is drawn at random.
FAIR_EVERY = 5


class Queue:
    """The arrays have a row for each item of `catalog`. Those in `order` wait, unless done."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog, self.order = catalog, np.arange(0)
        self.choices = TopK.empty(len(catalog))
        # The class names that `choices` are coded by.
        self.labels: list[str] = []
        # False while a model of photos has had no label, and so can only guess.
        self.has_choices = True
        self.reasons = np.full(len(catalog), "", object)
        self.vectors = np.zeros((len(catalog), 0), np.float16)
        self.is_done = np.zeros(len(catalog), bool)
        self.skipped: list[int] = []
        # If so, the catalogue is in random order, and `drawn` has the items shown as its next.
        self.draws_at_random, self.drawn = False, set[int]()
        self.key = cache(self._key)

    def _key(self, item: int) -> str:
        """An id alone may be a row number, which another file gives to another item."""
        own = self.catalog.take(np.array([item]))
        return digest(own.ids[0], own.details.keys, own.photos.source_names)

    def mark(self, entries: list[Entry]) -> None:
        """By the whole history, which another process may have changed too."""
        latest = {entry["item"]: entry for entry in entries if "item" in entry}
        named = np.flatnonzero(self.catalog.ids.isin([entry["id"] for entry in latest.values()]))
        found = {item: latest[key] for item in named.tolist() if (key := self.key(item)) in latest}
        is_done = np.zeros_like(self.is_done)
        is_done[[item for item, entry in found.items() if "skip" not in entry]] = True
        skipped = [item for item, entry in found.items() if "skip" in entry]
        self.is_done, self.skipped = is_done, sorted(skipped, key=lambda i: found[i]["step"])

    @property
    def waiting(self) -> np.ndarray:
        return self.order[~self.is_done[self.order]]

    def next(self, count: int) -> list[int]:
        """Skipped items come again after all the others."""
        waiting = self.waiting
        fresh = waiting[~np.isin(waiting, self.skipped)]
        items = fresh[:count].tolist()
        if self.draws_at_random:
            first = -(self.is_done.sum() + 1) % FAIR_EVERY
            places = range(first, len(items), FAIR_EVERY)
            drawn = np.sort(fresh)[: len(places)].tolist()
            self.drawn.update(drawn)
            items = [item for item in items if item not in drawn]
            for place, item in zip(places, drawn, strict=True):
                items.insert(place, item)
        again = np.array(self.skipped, int)
        return [*items, *again[np.isin(again, waiting)].tolist()][:count]

    def like(self, item: int, count: int) -> list[int]:
        """It comes first. If there are choices, all have its best class."""
        others = self.waiting[self.waiting != item]
        if self.has_choices:
            others = others[self.choices.best[others] == self.choices.best[item]]
        likeness = self.vectors[others].astype(np.float32) @ self.vectors[item].astype(np.float32)
        nearest = np.lexsort((-self.choices.scores[others, 0], -likeness))
        return [item, *others[nearest[: count - 1]].tolist()]
