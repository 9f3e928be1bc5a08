"""The scanned catalogue and its folds, stored so that later stages need no DATA."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from taxostack_core.config import DetailColumns
from taxostack_core.data.catalog import Catalog
from taxostack_core.data.details import Details
from taxostack_core.data.folds import NEVER_HELD_OUT, Folds
from taxostack_core.data.scan import Pixels, Scan
from taxostack_core.data.taxonomy import Taxonomy
from taxostack_core.numeric import ragged
from taxostack_core.numeric.pairs import pair_keys
from taxostack_core.photos.sources import Photos
from taxostack_core.store.files import digest, read_arrays, read_json, write_arrays, write_json
from taxostack_core.store.run_store import Run

CATALOG_ARRAYS = ("offsets", "labels", "groups", "places")
SCAN_ARRAYS = ("hashes", "photo", "readable")
DETAIL_ARRAYS = ("numbers", "keys", "title_keys")


@dataclass(frozen=True)
class PhotoLabels:
    """For each photo of each item: its row in the pixels, its label, its fold in each view."""

    photo: np.ndarray
    labels: np.ndarray
    folds: np.ndarray
    groups: np.ndarray

    def with_pseudo(self, photo: np.ndarray, labels: np.ndarray) -> PhotoLabels:
        never = np.full((len(self.folds), len(photo)), NEVER_HELD_OUT, self.folds.dtype)
        return PhotoLabels(
            np.append(self.photo, photo),
            np.append(self.labels, labels),
            np.hstack([self.folds, never]),
            np.append(self.groups, never[0]),
        )

    def distinct(self, rows: np.ndarray) -> np.ndarray:
        """Of the rows marked, the first of each (photo, label): repeats would skew a fit."""
        marked = np.flatnonzero(rows)
        return marked[np.unique(self._pair[marked], return_index=True)[1]]

    def occur_in(self, rows: np.ndarray, marked: np.ndarray) -> np.ndarray:
        """Whether each row's (photo, label) is also that of a marked row."""
        return (np.bincount(self._pair, marked) > 0)[self._pair[rows]]

    @cached_property
    def _pair(self) -> np.ndarray:
        return np.unique(pair_keys(self.photo, self.labels), return_inverse=True)[1]

    @cached_property
    def key(self) -> str:
        return digest(self.photo, self.labels, self.folds, self.groups)


@dataclass(frozen=True)
class Items:
    """The items that a fit learns from, with their photos read and their folds cut."""

    scan: Scan
    folds: Folds

    @property
    def catalog(self) -> Catalog:
        return self.scan.catalog

    @cached_property
    def key(self) -> str:
        """Of the photos, details, labels and folds; not of file names, ids or other columns."""
        catalog, folds, details = self.catalog, self.folds, self.catalog.details
        contents = self.scan.hashes, catalog.offsets, details.keys, details.title_keys
        cut = folds.assignment, folds.groups, *([folds.is_picked] if folds.is_picked.any() else [])
        return digest(*contents, details.numbers, catalog.labels, *cut)

    def photo_labels(self) -> PhotoLabels:
        owner, folds = ragged.owners(self.catalog.offsets), self.folds
        return PhotoLabels(
            self.scan.photo,
            self.catalog.labels[owner],
            folds.assignment[:, owner],
            folds.groups[owner],
        )

    def store(self, run: Run) -> str:
        scan, catalog, pixels = self.scan, self.catalog, self.scan.pixels
        facts: dict[str, object] = {
            "source": catalog.source,
            "place_unit": catalog.place_unit,
            "taxonomy": [catalog.taxonomy.labels, catalog.taxonomy.paths],
            "skipped": scan.skipped,
            "pixels": [scan.folder.name, pixels.size, pixels.key],
        }
        # Columns go by their place, since one of them may be called "id".
        texts = catalog.columns.set_axis(map(str, range(catalog.columns.shape[1])), axis=1)
        texts, facts["columns"] = texts.assign(id=catalog.ids), list(catalog.columns)
        details, facts["details"] = catalog.details, catalog.details.columns

        def build(folder: Path) -> None:
            paths, arrays = catalog.photos.store(folder)
            arrays |= {name: getattr(catalog, name) for name in CATALOG_ARRAYS}
            arrays |= {name: getattr(scan, name) for name in SCAN_ARRAYS} | {"slots": pixels.slots}
            arrays |= {"assignment": self.folds.assignment, "fold_groups": self.folds.groups}
            arrays["is_picked"] = self.folds.is_picked
            if details.columns.names:
                arrays |= {name: getattr(details, name) for name in DETAIL_ARRAYS}
                cleaned = pd.DataFrame({"title": details.titles, "text": details.texts})
                cleaned.to_parquet(folder / "details.parquet")
            write_json(folder / "facts.json", facts | {"paths": paths})
            texts.to_parquet(folder / "ids.parquet", index=False)
            write_arrays(folder / "arrays.safetensors", arrays)

        inputs = self.key, texts, facts, catalog.places, catalog.photos.source_names, pixels.slots
        return run.unit("items", inputs, version=1).ensure(build).name

    @staticmethod
    def load(run: Run, name: str) -> Items:
        folder = run.units / name
        facts, arrays = read_json(folder / "facts.json"), read_arrays(folder / "arrays.safetensors")
        texts, (labels, paths) = pd.read_parquet(folder / "ids.parquet"), facts["taxonomy"]
        details = Details.none(len(texts))
        if (columns := DetailColumns(**facts.get("details", {}))).names:
            cleaned = pd.read_parquet(folder / "details.parquet")
            indexes = pd.Index(cleaned.title), pd.Index(cleaned.text)
            details = Details(columns, *indexes, *(arrays[name] for name in DETAIL_ARRAYS))
        catalog = Catalog(
            source=facts["source"],
            ids=pd.Index(texts.pop("id")),
            photos=Photos.load(folder, facts["paths"], arrays),
            taxonomy=Taxonomy(tuple(labels), tuple(map(tuple, paths))),
            columns=texts.set_axis(facts.get("columns", []), axis=1),
            details=details,
            place_unit=facts["place_unit"],
            **{name: arrays[name] for name in CATALOG_ARRAYS},
        )
        unit, size, *_, key = facts["pixels"]
        first = np.unique(arrays["photo"], return_index=True)[1]
        slots = arrays.get("slots", np.arange(len(first)))
        pixels = Pixels(catalog.photos.take(first), size, run.units / unit / "pixels", slots, key)
        hashes, photo, readable = (arrays[name] for name in SCAN_ARRAYS)
        scan = Scan(catalog, hashes, photo, pixels, facts["skipped"], run.units / unit, readable)
        is_picked = arrays.get("is_picked", np.zeros(1, bool))
        return Items(scan, Folds(arrays["assignment"], arrays["fold_groups"], is_picked))
