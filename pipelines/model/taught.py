"""What people have taught a run with `add` or `review`. Every later fit replays it."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from features.corrections import Corrections
from features.hashes import HashTable
from pipelines.model.history import RECORD, Entry, History
from taxostack_core.config import DetailColumns
from taxostack_core.data.catalog import NO_LABEL, Catalog
from taxostack_core.data.details import Details
from taxostack_core.data.scan import Scan
from taxostack_core.data.taxonomy import Taxonomy
from taxostack_core.errors import UserError
from taxostack_core.numeric import ragged
from taxostack_core.photos.sources import Photos
from taxostack_core.readers.details import with_details
from taxostack_core.runtime.progress import say
from taxostack_core.store.files import write_file
from taxostack_core.store.run_store import Run

# The place of an item that only the history has.
NOT_IN_DATA = -1


@dataclass(frozen=True)
class Taught:
    """Items that a person labelled, oldest first. The arrays have a row a photo.

    An item without photos is known by its text and numbers.
    """

    catalog: Catalog
    hashes: np.ndarray
    is_own: np.ndarray
    # The row keys of items that a person or the queue picked out. They are no fair sample.
    picked: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))

    @staticmethod
    def of(catalog: Catalog, hashes: np.ndarray, uses: np.ndarray) -> Taught:
        """`uses` counts the items that have each photo. An item's own are its rarest."""
        fewest = ragged.spread(np.minimum, uses, np.unique(catalog.offsets))
        return Taught(catalog, hashes, uses == fewest)

    @staticmethod
    def recorded(run: Run, history: History, details: DetailColumns) -> Taught | None:
        if not (entries := history.items):
            return None
        photos = [photo for entry in entries for photo in entry["photos"]]
        files = [photo_file(run, photo["hash"]) for photo in photos]
        if missing := [file for file in files if not file.is_file()]:
            raise UserError(
                f"{missing[0]}, a photo from `add`, is missing. Add it again, or remove its item "
                f"from {RECORD} in that folder."
            )
        catalog = Catalog.build(
            str(run.taught / RECORD),
            [entry["id"] for entry in entries],
            np.array([len(entry["photos"]) for entry in entries]),
            Photos.at(list(map(str, files))),
            [entry["label"] for entry in entries],
            columns=pd.DataFrame([e["columns"] for e in entries]).fillna("").to_dict("list"),
        )
        catalog = with_details(catalog, details)
        tree = {entry["label"]: tuple(entry["path"]) for entry in entries}
        hashes = np.array([photo["hash"] for photo in photos], np.int64)
        is_picked = np.repeat([e["picked"] for e in entries], np.diff(catalog.row_offsets))
        taught = Taught(
            replace(catalog, taxonomy=Taxonomy.of(catalog.taxonomy.labels, tree)),
            hashes,
            np.array([photo["own"] for photo in photos], bool),
            catalog.row_keys(hashes)[is_picked],
        )
        return taught.with_photos(np.ones(len(photos), bool))

    def with_photos(self, kept: np.ndarray) -> Taught | None:
        """With the items that still have anything that the model reads."""
        catalog = self.catalog.with_photos(kept)[0]
        thinned = Taught(catalog, self.hashes[kept], self.is_own[kept], self.picked)
        return thinned if len(catalog) else None

    def take(self, items: np.ndarray) -> Taught:
        rows = ragged.select(self.catalog.offsets, items)[1]
        return Taught(self.catalog.take(items), self.hashes[rows], self.is_own[rows], self.picked)

    def unknown_to(self, known: HashTable, corrections: Corrections) -> np.ndarray:
        """The items that a model has not met under their label, and that nobody has corrected."""
        catalog, keys = self.catalog, self.catalog.row_keys(self.hashes)
        starts, none = catalog.row_offsets[:-1], np.full(len(catalog), NO_LABEL)
        is_new = np.logical_or.reduceat(~known.holds(keys, catalog.row_labels), starts)
        is_corrected = corrections.of_items(catalog.row_offsets, keys, none) != NO_LABEL
        return np.flatnonzero(is_new & ~is_corrected)

    def entries(self, run: Run, are_picked: bool = False) -> list[Entry]:
        """For the record. The photos are copied now, since the originals may move."""
        catalog, entries = self.catalog, []
        run.taught.mkdir(exist_ok=True)
        for row, key in enumerate(self.hashes):
            if not photo_file(run, key).exists():
                write_file(photo_file(run, key), catalog.photos.read(row))
        photos = [
            {"hash": int(key), "own": bool(own)}
            for key, own in zip(self.hashes, self.is_own, strict=True)
        ]
        for item, code in enumerate(catalog.labels):
            label = {
                "label": catalog.taxonomy.labels[code],
                "path": [*catalog.taxonomy.paths[code]],
            }
            own = photos[catalog.offsets[item] : catalog.offsets[item + 1]]
            columns = {name: column.iloc[item] for name, column in catalog.columns.items()}
            more = {"photos": own, "columns": columns, "picked": are_picked}
            entries.append({"id": catalog.ids[item], **label, **more})
        return entries

    def coded_after(self, taxonomy: Taxonomy, earlier: Corrections) -> tuple[Catalog, Corrections]:
        """The items under their latest labels, and all corrections. New classes go last."""
        given, keys = self.catalog, self.catalog.row_keys(self.hashes)
        own = Corrections(keys, given.row_labels, given.with_stand_ins(self.is_own, True))
        latest = Corrections().then(own)
        labels = latest.of_items(given.row_offsets, keys, given.labels)
        # A class that a later `add` took back, such as a misspelt one, is not made.
        used = np.unique(np.append(labels, latest.classes))
        taxonomy = taxonomy.extended(self.catalog.taxonomy.take(used))
        codes = taxonomy.codes(self.catalog.taxonomy.labels).astype(np.int32)
        catalog = replace(self.catalog, labels=codes[labels], taxonomy=taxonomy)
        return catalog, earlier.then(replace(latest, classes=codes[latest.classes]))

    def appended_to(self, data: Catalog) -> Catalog:
        more = self.coded_after(data.taxonomy, Corrections())[0]
        # Further photos of a known product must be held out with it.
        group_of = pd.Series(data.groups, data.ids)[data.ids.isin(more.ids)].to_dict()
        alone = data.groups.max(initial=0) + 1 + pd.factorize(more.ids)[0]
        groups = [group_of.get(name, new) for name, new in zip(more.ids, alone, strict=True)]
        return replace(
            data,
            ids=data.ids.append(more.ids),
            offsets=np.append(data.offsets, data.offsets[-1] + more.offsets[1:]),
            photos=data.photos.followed_by(more.photos),
            labels=np.append(data.labels, more.labels),
            taxonomy=more.taxonomy,
            groups=np.append(data.groups, groups),
            places=np.append(data.places, np.full(len(more), NOT_IN_DATA)),
            columns=pd.concat([data.columns, more.columns])[list(data.columns)].fillna(""),
            details=Details.concatenate([data.details, more.details]),
            frame_ids=None,
        )

    def picked_among(self, scanned: Scan) -> np.ndarray:
        """An item of DATA stays fair. Without its suspects, the rest would look too easy."""
        catalog = scanned.catalog
        is_picked = np.isin(catalog.row_keys(scanned.hashes), self.picked)
        is_picked = np.logical_and.reduceat(is_picked, catalog.row_offsets[:-1])
        return is_picked & (catalog.places == NOT_IN_DATA)

    def applied_to(self, scanned: Scan) -> Scan:
        """For a scan of `appended_to`'s result: corrects its labels, and keeps each item once.

        An item that stood twice would be held out beside its own copy.
        """
        catalog, keys = scanned.catalog, scanned.catalog.row_keys(scanned.hashes)
        corrections = self.coded_after(catalog.taxonomy, Corrections())[1]
        corrected = replace(
            catalog, labels=corrections.of_items(catalog.row_offsets, keys, catalog.labels)
        )
        owner, first = ragged.owners(catalog.row_offsets), len(catalog) - len(self.catalog)
        rows = pd.DataFrame({"key": keys, "label": corrected.row_labels})
        # A known photo under new text is a new item.
        is_new = ~rows.duplicated().to_numpy()
        described = pd.DataFrame({"key": catalog.details.keys, "label": corrected.labels})
        kept = catalog.details.has_any & ~described.duplicated().to_numpy()
        kept[owner[is_new]] = kept[:first] = True
        say(
            f"From `add` and `review`: {kept[first:].sum():,} more items, and new labels for "
            f"{(corrected.labels != catalog.labels).sum():,} ({self.catalog.source})"
        )
        return replace(scanned, catalog=corrected).with_items(kept)


def photo_file(run: Run, key: int) -> Path:
    return run.taught / f"{int(key) % 2**64:016x}"
