"""The scanned catalogue and its folds, stored so that later stages need no DATA."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from stacking.policy import Truth
from stacking.statistics import expected_clump
from taxostack_core import ragged
from taxostack_core.catalog import Catalog
from taxostack_core.folds import NEVER_HELD_OUT, Folds, joined, linked
from taxostack_core.photos import PhotoFiles
from taxostack_core.run_store import Run
from taxostack_core.scan import Pixels, Scan
from taxostack_core.storage import digest, read_arrays, read_json, write_arrays, write_json
from taxostack_core.taxonomy import Taxonomy
from taxostack_core.topk import pair_keys


@dataclass(frozen=True)
class PhotoLabels:
    """For each photo of each item: its row in the pixels, its label, its fold in each view."""

    photo: np.ndarray
    labels: np.ndarray
    folds: np.ndarray
    groups: np.ndarray

    def with_pseudo(self, photo: np.ndarray, labels: np.ndarray) -> "PhotoLabels":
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
    scan: Scan
    folds: Folds

    @property
    def catalog(self) -> Catalog:
        return self.scan.catalog

    @cached_property
    def key(self) -> str:
        """Of all that a fit can learn from; file names and ids are not among it."""
        catalog, folds = self.catalog, self.folds
        return digest(
            self.scan.hashes, catalog.offsets, catalog.labels, folds.assignment, folds.groups
        )

    def photo_labels(self) -> PhotoLabels:
        owner, folds = ragged.owners(self.catalog.offsets), self.folds
        return PhotoLabels(
            self.scan.photo,
            self.catalog.labels[owner],
            folds.assignment[:, owner],
            folds.groups[owner],
        )

    def truth(self, item: np.ndarray, view: np.ndarray) -> Truth:
        """For held-out cases, each of which is an item in a view."""
        items, case = np.unique(item, return_inverse=True)
        offsets, rows = ragged.select(self.catalog.offsets, items)
        sharing = linked(len(items), ragged.owners(offsets), self.scan.photo[rows])
        groups = np.unique(self.folds.groups[items], return_inverse=True)[1]
        clump = expected_clump(joined(self.catalog.groups[items], sharing), groups)
        return Truth(self.catalog.labels[item], view, groups[case], clump[case])

    def store(self, run: Run) -> str:
        catalog, pixels, photos = self.catalog, self.scan.pixels, self.catalog.photos
        assert isinstance(photos, PhotoFiles)
        facts = {
            "source": catalog.source,
            "place_unit": catalog.place_unit,
            "taxonomy": [catalog.taxonomy.labels, catalog.taxonomy.paths],
            "paths": photos.paths,
            "skipped": self.scan.skipped,
            "pixels": [self.scan.folder.name, pixels.size, pixels.key],
        }

        def build(folder: Path) -> None:
            write_json(folder / "facts.json", facts)
            pd.DataFrame({"id": catalog.ids}).to_parquet(folder / "ids.parquet")
            arrays = {
                name: getattr(catalog, name) for name in ("offsets", "labels", "groups", "places")
            }
            arrays |= {name: getattr(photos, name) for name in ("file", "start", "length")}
            arrays |= {
                "hashes": self.scan.hashes,
                "photo": self.scan.photo,
                "readable": self.scan.readable,
                "slots": pixels.slots,
            }
            arrays |= {"assignment": self.folds.assignment, "fold_groups": self.folds.groups}
            write_arrays(folder / "arrays.safetensors", arrays)

        ids = [digest(catalog.ids[part].tolist()) for part in ragged.slices(len(catalog), 2**16)]
        names = facts | {"paths": photos.paths.tolist()}
        unit = run.unit("items", self.key, ids, catalog.places, names, pixels.slots)
        return unit.ensure(build).name

    @staticmethod
    def load(run: Run, name: str) -> "Items":
        folder = run.units / name
        facts, arrays = read_json(folder / "facts.json"), read_arrays(folder / "arrays.safetensors")
        photos = PhotoFiles(
            np.array(facts["paths"], object), arrays["file"], arrays["start"], arrays["length"]
        )
        labels, paths = facts["taxonomy"]
        catalog = Catalog(
            source=facts["source"],
            ids=pd.Index(pd.read_parquet(folder / "ids.parquet")["id"]),
            photos=photos,
            taxonomy=Taxonomy(tuple(labels), tuple(map(tuple, paths))),
            place_unit=facts["place_unit"],
            **{name: arrays[name] for name in ("offsets", "labels", "groups", "places")},
        )
        unit, size, *_, key = facts["pixels"]
        cache = run.units / unit / "pixels"
        first = np.unique(arrays["photo"], return_index=True)[1]
        slots = arrays.get("slots", np.arange(len(first)))
        pixels = Pixels(photos.take(first), size, cache, slots, key)
        scan = Scan(
            catalog,
            arrays["hashes"],
            arrays["photo"],
            pixels,
            facts["skipped"],
            cache.parent,
            arrays["readable"],
        )
        return Items(scan, Folds(arrays["assignment"], arrays["fold_groups"]))
