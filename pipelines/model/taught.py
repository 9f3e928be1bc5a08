"""What people have taught a run with `add`: RUN/taught, which every later fit replays."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from features.corrections import Corrections
from features.hashes import HashTable
from taxostack_core.data.catalog import Catalog
from taxostack_core.data.scan import Scan
from taxostack_core.data.taxonomy import Taxonomy
from taxostack_core.errors import UserError
from taxostack_core.numeric import ragged
from taxostack_core.photos.sources import Photos
from taxostack_core.runtime.progress import say
from taxostack_core.store.files import write_file
from taxostack_core.store.run_store import Run

RECORD = "items.jsonl"


@dataclass(frozen=True)
class Taught:
    """Items that a person labelled, oldest first. The arrays have a row a photo."""

    catalog: Catalog
    hashes: np.ndarray
    is_own: np.ndarray

    @staticmethod
    def recorded(run: Run) -> "Taught | None":
        if not (entries := _entries(run.taught / RECORD)):
            return None
        photos = [photo for entry in entries for photo in entry["photos"]]
        files = [_file(run, photo["hash"]) for photo in photos]
        if missing := [file for file in files if not file.is_file()]:
            raise UserError(
                f"{missing[0]}, a photo from `add`, is missing. Add it again, or remove its item "
                f"from {RECORD} in that folder."
            )
        catalog = Catalog.build(
            str(run.taught / RECORD),
            [entry["id"] for entry in entries],
            np.array([len(entry["photos"]) for entry in entries]),
            Photos.in_files(list(map(str, files))),
            [entry["label"] for entry in entries],
            columns=pd.DataFrame([e["columns"] for e in entries]).fillna("").to_dict("list"),
        )
        tree = {entry["label"]: tuple(entry["path"]) for entry in entries}
        return Taught(
            replace(catalog, taxonomy=Taxonomy.of(catalog.taxonomy.labels, tree)),
            np.array([photo["hash"] for photo in photos], np.int64),
            np.array([photo["own"] for photo in photos], bool),
        )

    def record(self, run: Run) -> None:
        """Copies the photos too, since the originals may move."""
        catalog, entries = self.catalog, _entries(run.taught / RECORD)
        run.taught.mkdir(exist_ok=True)
        for row, key in enumerate(self.hashes):
            if not _file(run, key).exists():
                write_file(_file(run, key), catalog.photos.read(row))
        photos = [
            {"hash": int(key), "own": bool(own)}
            for key, own in zip(self.hashes, self.is_own, strict=True)
        ]
        for item, code in enumerate(catalog.labels):
            label = {"label": catalog.taxonomy.labels[code], "path": catalog.taxonomy.paths[code]}
            own = photos[catalog.offsets[item] : catalog.offsets[item + 1]]
            columns = {name: column.iloc[item] for name, column in catalog.columns.items()}
            entries.append({"id": catalog.ids[item], **label, "photos": own, "columns": columns})
        lines = pd.Series([json.dumps(entry) + "\n" for entry in entries])
        write_file(run.taught / RECORD, "".join(lines.drop_duplicates(keep="last")).encode())

    def coded_after(self, taxonomy: Taxonomy, earlier: Corrections) -> tuple[Catalog, Corrections]:
        """The items under their latest labels, and all corrections. New classes go last."""
        own = Corrections(self.hashes, self.catalog.photo_labels, self.is_own)
        latest = Corrections().then(own)
        labels = latest.of_items(self.catalog.offsets, self.hashes, self.catalog.labels)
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
        alone = data.groups.max() + 1 + pd.factorize(more.ids)[0]
        groups = [group_of.get(name, new) for name, new in zip(more.ids, alone, strict=True)]
        return replace(
            data,
            ids=data.ids.append(more.ids),
            offsets=np.append(data.offsets, data.offsets[-1] + more.offsets[1:]),
            photos=data.photos.followed_by(more.photos),
            labels=np.append(data.labels, more.labels),
            taxonomy=more.taxonomy,
            groups=np.append(data.groups, groups),
            places=np.append(data.places, more.places),
            columns=pd.concat([data.columns, more.columns])[list(data.columns)].fillna(""),
        )

    def applied_to(self, scanned: Scan) -> Scan:
        """For a scan of `appended_to`'s result: corrects its labels, and keeps each item once.

        An item that stood twice would be held out beside its own copy.
        """
        catalog, hashes = scanned.catalog, scanned.hashes
        corrections = self.coded_after(catalog.taxonomy, Corrections())[1]
        corrected = replace(
            catalog, labels=corrections.of_items(catalog.offsets, hashes, catalog.labels)
        )
        first = scanned.readable[: -len(self.hashes)].sum()
        labels, owner = corrected.photo_labels, ragged.owners(catalog.offsets)
        is_known = HashTable.count(hashes[:first], labels[:first]).holds(
            hashes[first:], labels[first:]
        )
        is_known |= pd.MultiIndex.from_arrays([hashes[first:], labels[first:]]).duplicated()
        new = np.unique(owner[first:][~is_known])
        say(
            f"From `add`: {len(new):,} more items, and new labels for "
            f"{(corrected.labels != catalog.labels).sum():,} ({self.catalog.source})"
        )
        kept = (np.arange(len(owner)) < first) | np.isin(owner, new)
        return replace(scanned, catalog=corrected).with_photos(kept)


def _file(run: Run, key: int) -> Path:
    return run.taught / f"{int(key) % 2**64:016x}"


def _entries(path: Path) -> list[dict[str, Any]]:
    try:
        lines = path.read_bytes().splitlines() if path.exists() else []
        return [json.loads(line) for line in lines if line.strip()]
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}") from error
