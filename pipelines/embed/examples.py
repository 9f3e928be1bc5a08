"""The photos that an embedding learns from, labelled or not."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pandas as pd

from taxostack_core.data.catalog import NO_LABEL, Catalog
from taxostack_core.data.scan import Scan, scan
from taxostack_core.errors import UserError
from taxostack_core.numeric import ragged
from taxostack_core.numeric.pairs import pair_keys
from taxostack_core.numeric.row_sources import Chained, RowSource, Subset
from taxostack_core.store.run_store import Run


@dataclass(frozen=True)
class Examples:
    """A row for each distinct (photo, class). Data sets never share a class or an item."""

    pixels: RowSource
    labels: np.ndarray
    data_set: np.ndarray
    item: np.ndarray
    texts: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: np.ndarray) -> Examples:
        columns = self.labels, self.data_set, self.item, self.texts
        return Examples(Subset(self.pixels, rows), *(column[rows] for column in columns))

    def then(self, other: Examples) -> Examples:
        names = "labels", "data_set", "item", "texts"
        columns = (np.append(getattr(self, name), getattr(other, name)) for name in names)
        return Examples(Chained(self.pixels, other.pixels), *columns)

    def thinned(self, limit: int) -> np.ndarray:
        """About `limit` rows, in whole items. Large classes lose theirs first."""
        items, first = np.unique(self.item, return_index=True)
        kept = ragged.sample_evenly(self.labels[first] + 1, -(-limit * len(items) // len(self)))
        return np.flatnonzero(np.isin(self.item, items[kept]))

    def chances(self) -> np.ndarray | None:
        """Each data set is drawn equally often, whatever its size."""
        weights = 1 / np.bincount(self.data_set)[self.data_set]
        return weights / weights.sum() if np.ptp(self.data_set) else None


def gather_examples(
    run: Run, catalogs: Sequence[Catalog], side: int, cache_gb: float
) -> tuple[Examples | None, Examples | None]:
    """Those with a label, and those without. The labels of a single class say nothing."""
    scans = [scan(catalog, run, side, cache_gb / len(catalogs)) for catalog in catalogs]
    run.drop_units("photos", keep={scanned.folder for scanned in scans})
    first_class = ragged.offsets_of([len(catalog.taxonomy) for catalog in catalogs])
    sets = [_of_scan(scanned, n, first_class[n]) for n, scanned in enumerate(scans)]
    if sum(map(len, sets)) < 2:
        raise UserError("An embedding needs at least two different readable photos.")
    if len(np.unique(np.concatenate([s.labels[s.labels != NO_LABEL] for s in sets]))) == 1:
        for examples in sets:
            examples.labels[:] = NO_LABEL

    def joined(is_labelled: bool) -> Examples | None:
        parts = [s.take(np.flatnonzero((s.labels != NO_LABEL) == is_labelled)) for s in sets]
        return reduce(Examples.then, filter(len, parts)) if any(parts) else None

    return joined(True), joined(False)


def _of_scan(scanned: Scan, number: int, first_class: int) -> Examples:
    catalog = scanned.catalog
    rows = np.flatnonzero(~pd.Index(pair_keys(scanned.photo, catalog.photo_labels)).duplicated())
    item, data_set = ragged.owners(catalog.offsets)[rows], np.full(len(rows), number)
    labels = catalog.labels[item]
    return Examples(
        Subset(scanned.pixels, scanned.photo[rows]),
        np.where(labels == NO_LABEL, NO_LABEL, labels + first_class),
        data_set,
        pair_keys(data_set, item),
        catalog.details.texts[item].to_numpy(object),
    )
