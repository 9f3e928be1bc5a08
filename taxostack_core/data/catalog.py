"""Items, their photos and their classes, in flat arrays."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from taxostack_core.data.details import Details
from taxostack_core.data.labels import one_spelling_each
from taxostack_core.data.modalities import Has
from taxostack_core.data.taxonomy import Taxonomy
from taxostack_core.errors import UserError
from taxostack_core.limits import MAX_PHOTOS_PER_ITEM
from taxostack_core.numeric import ragged
from taxostack_core.numeric.pairs import pair_keys, split_keys
from taxostack_core.photos.sources import InMemory, Photos

NO_LABEL = -1


@dataclass(frozen=True)
class Catalog:
    """Items with their photos, labels and other columns, whatever they were read from.

    Item i owns the photos offsets[i]:offsets[i+1], which may be none. A group must share a fold.
    """

    source: str
    ids: pd.Index
    offsets: np.ndarray
    photos: Photos
    labels: np.ndarray
    taxonomy: Taxonomy
    groups: np.ndarray
    # Where each item starts in the source, counted in `place_unit`; for messages.
    places: np.ndarray
    # The source's other columns as text, with a row an item.
    columns: pd.DataFrame
    # What a model reads of those.
    details: Details
    place_unit: str | None = None
    # If the source is a DataFrame: the ids as it has them, with the index of each item's first row.
    frame_ids: pd.Series | None = None

    @staticmethod
    def build(
        source: str,
        ids: list[str] | pd.Index,
        sizes: np.ndarray,
        photos: Photos,
        labels: list[str] | pd.Categorical | None = None,
        groups: np.ndarray | None = None,
        places: np.ndarray | None = None,
        place_unit: str | None = None,
        columns: Mapping[str, Sequence[str]] | None = None,
    ) -> Catalog:
        """An empty label means that the item has none."""
        named = pd.Categorical([""] * len(ids) if labels is None else labels)
        taxonomy = Taxonomy.of(one_spelling_each(set(named.categories) - {""}))
        numbers = np.arange(len(ids))
        catalog = Catalog(
            source=source,
            ids=pd.Index(ids, dtype=str),
            offsets=ragged.offsets_of(sizes),
            photos=photos,
            labels=taxonomy.codes(named.categories).astype(np.int32)[named.codes],
            taxonomy=taxonomy,
            groups=numbers if groups is None else groups,
            places=numbers if places is None else places,
            columns=pd.DataFrame(columns, pd.RangeIndex(len(ids)), dtype=str),
            details=Details.none(len(ids)),
            place_unit=place_unit,
        )
        if not len(ids):
            raise UserError(f"{source} holds no items.")
        if sizes.max() > MAX_PHOTOS_PER_ITEM:
            raise UserError(
                f"{catalog.where(int(sizes.argmax()))} has {sizes.max():,} photos; "
                f"the limit is {MAX_PHOTOS_PER_ITEM:,} an item. Is this the right id column?"
            )
        return catalog

    @staticmethod
    def of_uploads(
        items: list[list[bytes]],
        ids: list[str] | None = None,
        columns: Mapping[str, Sequence[str]] | None = None,
    ) -> Catalog:
        photos = Photos.of([InMemory(photo) for item in items for photo in item])
        sizes = np.array(list(map(len, items)))
        return Catalog.build("the upload", ids or [""] * len(items), sizes, photos, columns=columns)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def photo_labels(self) -> np.ndarray:
        return np.repeat(self.labels, np.diff(self.offsets))

    @property
    def has_photos(self) -> np.ndarray:
        return np.diff(self.offsets) > 0

    @property
    def parts(self) -> np.ndarray:
        """What each item has, as the flags of `Has`."""
        present = self.has_photos, self.details.has_text, self.details.has_numbers
        return sum(np.uint8(flag) * has for flag, has in zip(Has, present, strict=True))  # type: ignore[return-value]

    def with_stand_ins(self, of_photos: np.ndarray, of_items: np.ndarray | int) -> np.ndarray:
        """Values for `row_offsets`: an item's photos', or its own if it has none."""
        bare = ~self.has_photos
        stand_ins = np.broadcast_to(of_items, len(self))[bare]
        return np.insert(of_photos, self.offsets[:-1][bare], stand_ins) if bare.any() else of_photos

    @property
    def row_offsets(self) -> np.ndarray:
        """An item has a row for each photo. Without any, one row stands for its details."""
        return ragged.offsets_of(np.maximum(np.diff(self.offsets), 1))

    @property
    def row_labels(self) -> np.ndarray:
        return np.repeat(self.labels, np.diff(self.row_offsets))

    def row_keys(self, hashes: np.ndarray) -> np.ndarray:
        return self.with_stand_ins(hashes, self.details.keys)

    def groups_per_class(self) -> np.ndarray:
        """A class in fewer than two is unknown to the model whenever its items are held out."""
        classes = split_keys(pd.unique(pair_keys(self.groups, self.labels)))[1]
        return np.bincount(classes, minlength=len(self.taxonomy))

    def where(self, item: int) -> str:
        place = f", {self.place_unit} {self.places[item]}" if self.place_unit else ""
        return f"{self.source}{place}: item '{self.ids[item]}'"

    def take(self, items: np.ndarray) -> Catalog:
        offsets, rows = ragged.select(self.offsets, items)
        return replace(
            self,
            ids=self.ids[items],
            offsets=offsets,
            photos=self.photos.take(rows),
            labels=self.labels[items],
            groups=self.groups[items],
            places=self.places[items],
            columns=self.columns.take(items),
            details=self.details.take(items),
            frame_ids=None if self.frame_ids is None else self.frame_ids.iloc[items],
        )

    def joined(self, parts: Iterable[pd.DataFrame]) -> pd.DataFrame:
        """A result with a row for each item, which lines up with the source if that is a frame."""
        rows = pd.concat(parts, ignore_index=True)
        if self.frame_ids is None:
            return rows
        # pandas cannot merge or group on a name that is both a column and an index level.
        names = [None if name in rows else name for name in self.frame_ids.index.names]
        rows["id"] = self.frame_ids.reset_index(drop=True)
        return rows.set_axis(self.frame_ids.index.set_names(names))

    def without_faults(self, faults: dict[int, str]) -> tuple[np.ndarray, list[dict[str, str]]]:
        """A mask of the sound photos, and a line for each faulty one and each empty item."""
        sound = np.ones(len(self.photos), bool)
        sound[list(faults)] = False
        owner = ragged.owners(self.offsets)
        lines = [
            (self.ids[owner[row]], self.photos.name(row), faults[row]) for row in sorted(faults)
        ]
        cause = "no photo is named" + (", and it has no text" if self.details.columns.text else "")
        lines += [(item, "", cause) for item in self.ids[self.parts == 0]]
        return sound, [dict(zip(("id", "file", "cause"), line, strict=True)) for line in lines]

    def items_with(self, photos: np.ndarray) -> np.ndarray:
        """The numbers of the items that have one of the photos marked."""
        return np.flatnonzero(np.diff(ragged.offsets_of(photos)[self.offsets]))

    def with_photos(self, kept: np.ndarray) -> tuple[Catalog, np.ndarray]:
        """Only the photos marked `kept`, and the items that still have anything, numbered."""
        if kept.all() and self.parts.all():
            return self, np.arange(len(self))
        offsets = ragged.offsets_of(kept)[self.offsets]
        thinned = replace(self, offsets=offsets, photos=self.photos.take(np.flatnonzero(kept)))
        items = np.flatnonzero(thinned.parts)
        return thinned.take(items), items

    def without_photos(self) -> Catalog:
        return replace(self, offsets=0 * self.offsets, photos=self.photos.take(np.arange(0)))

    def only(self, parts: Has) -> Catalog:
        """As if the items had no other photos or text. They keep their numbers."""
        catalog = self if Has.PHOTOS in parts else self.without_photos()
        return (
            catalog if Has.TEXT in parts else replace(catalog, details=self.details.without_text())
        )

    def coded_as(self, taxonomy: Taxonomy) -> Catalog:
        """Labels matched by name. One that `taxonomy` lacks becomes NO_LABEL."""
        codes = np.append(taxonomy.codes(self.taxonomy.labels), NO_LABEL).astype(np.int32)
        return replace(self, labels=codes[self.labels], taxonomy=taxonomy)

    def merged_as(self, taxonomy: Taxonomy, by_path: bool = False) -> Catalog:
        """`taxonomy` has other names for the same codes."""
        merged, codes = taxonomy.merged(by_path)
        return replace(self, labels=codes[self.labels], taxonomy=merged)

    def split_by_label(self) -> tuple[Catalog, Catalog]:
        """The items that have a label, of which there must be some, and the others."""
        is_missing = self.labels == NO_LABEL
        if is_missing.all():
            raise UserError(
                f"{self.source} has no labels. Put photos in class folders, "
                "or give a manifest with a 'label' column (see --label-column). "
                "`fit --classes` starts without any."
            )
        known = self.take(np.flatnonzero(~is_missing)) if is_missing.any() else self
        return known, self.take(np.flatnonzero(is_missing))

    def require_most_photos(self) -> None:
        if not self.parts.any():
            more = ", and has no text" if self.details.columns.text else ""
            raise UserError(f"{self.source} names no photos{more}.")
        if missing := self.photos.mostly_missing():
            raise UserError(
                f"Most photos in {self.source} are missing. One was looked for at "
                f"{missing} (paths are relative to the manifest; --image-path says where else)."
            )

    def id_numbers(self, strict: bool = True) -> np.ndarray:
        """Unless `strict`, an id that is not a number is -1."""
        whole = np.asarray(self.ids.str.fullmatch(r"[0-9]{1,18}"))
        if strict and not whole.all():
            raise UserError(
                f"{self.where(int(whole.argmin()))}: the ID prior needs ids that are whole "
                "numbers of up to 18 digits (see evidence.id_prior)."
            )
        return self.ids.where(whole, "-1").astype("int64[pyarrow]").to_numpy(np.int64)
