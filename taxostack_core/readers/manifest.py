"""A table of photos, text and labels. Rows that share an id are one item."""

import os
import re
from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import repeat

import numpy as np
import pandas as pd

from taxostack_core.data.catalog import NO_LABEL, Catalog
from taxostack_core.data.labels import clean_label, label_path
from taxostack_core.data.taxonomy import Taxonomy
from taxostack_core.errors import UserError
from taxostack_core.links.urls import is_link, without_credentials
from taxostack_core.numeric.pairs import pair_keys
from taxostack_core.photos.sources import InMemory, Photos
from taxostack_core.readers.cells import with_named_index
from taxostack_core.readers.held import HeldPhotos
from taxostack_core.readers.one_hot import one_hot_labels
from taxostack_core.readers.paths import PhotoFinder
from taxostack_core.readers.products import products
from taxostack_core.readers.roles import Manifest
from taxostack_core.runtime.progress import say

ROUNDED_NUMBER = re.compile(r"\d[.,]\d+E\+\d\d")


@dataclass(frozen=True)
class Source:
    """A catalogue, and what `fill` needs to know of its table."""

    catalog: Catalog
    manifest: Manifest | None = None
    # The item of each row that should have a label, and has none.
    blank_rows: dict[int, int] = field(default_factory=dict)
    is_one_hot: bool = False


class _Shared:
    """A value that an item's rows must agree on. Flat arrays, since items may be millions."""

    def __init__(self, role: str) -> None:
        self.role, self.values, self.rows = role, list[str](), array("q")
        self._clean = cache(clean_label)

    def add(self, item: int, text: str, row: int) -> str | None:
        """Returns the disagreement, if there is one."""
        value = self._clean(text)
        if item == len(self.values):
            self.values.append(value)
            self.rows.append(row)
        elif not self.values[item]:
            self.values[item], self.rows[item] = value, row
        elif value and label_path(value) != label_path(self.values[item]):
            first = f"'{self.values[item]}' in row {self.rows[item]}"
            return f"has the {self.role} '{value}' here and {first}"
        return None


def read_manifest(manifest: Manifest, labelled: bool) -> Source:
    """Without an id column each row is an item, except that a labelled repeat counts once."""
    data, table, images, places = manifest.data, manifest.table, manifest.images, manifest.places
    base = os.getcwd() if isinstance(data, pd.DataFrame) else str(data.absolute().parent)
    shop = manifest.shop
    finder = PhotoFinder(base, manifest.image_path, shop.photo_folders if shop else ())
    used = [*images, *places.values(), *manifest.detail_places.values()]
    others = {name: place for place, name in enumerate(table.header) if name and place not in used}
    others |= manifest.kept_places | manifest.detail_places
    rows: Iterable[tuple[int, list[str]]] = table.rows(used)
    overruling: Iterable[dict[str, str]] = repeat({})
    if shop:
        rows = (found := products(manifest, used)).rows
        overruling = (
            {"id": own} | ({"group": group} if group else {})
            for own, group in zip(found.ids, found.groups, strict=True)
        )
    items: dict[str | int, int] = {}
    shared: dict[str, _Shared] = {}
    first_rows, owners, names, blank_rows = array("q"), array("q"), [], {}
    paths: list[str | InMemory] = []
    columns: dict[str, list[str]] = {name: [] for name in others}
    for (number, cells), own in zip(rows, overruling, strict=False):
        where = f"{table.source}, row {number}"
        values = {role: cells[place] for role, place in places.items()} | own
        for role, value in values.items():
            if ROUNDED_NUMBER.fullmatch(value):
                raise UserError(
                    f"{where}: the {role} {value} was stored as a number and has lost digits. "
                    "Store that column as text."
                )
        filled = [cells[place] for place in images if cells[place]]
        described = [cells[place] for place in manifest.detail_places.values()]
        has_id = "id" in values
        key: str | int = values.pop("id", "")
        item_id = without_credentials(str(key))
        if not has_id:
            item_id = (_named_after(filled[0], finder) if filled else "") or str(number)
            is_own_item = not labelled or (described and not filled)
            key = number if is_own_item else "\n".join(filled + described)
        if not key:
            raise UserError(f"{where}: the {'id' if has_id else 'image'} cell is empty.")
        item = items.setdefault(key, len(items))
        if is_first := item == len(first_rows):
            first_rows.append(number)
            names.append(item_id)
            for column in columns.values():
                column.append("")
        if labelled and not values.get("label") and (is_first or not shop):
            blank_rows[number] = item
        for name, place in others.items():
            columns[name][item] = columns[name][item] or cells[place]
        for cell in filled:
            for part in cell.photos if isinstance(cell, HeldPhotos) else [cell]:
                paths += finder.paths(part) if isinstance(part, str) else [part]
        owners.extend([item] * (len(paths) - len(owners)))
        for role, value in values.items():
            shared[role] = shared.get(role) or _Shared(role)
            if disagreement := shared[role].add(item, value, number):
                raise UserError(f"{where}: item '{item_id}' {disagreement}.")
    ids = pd.Index(names, dtype=str)
    del items, names
    labels = shared["label"].values if "label" in shared else None
    if is_one_hot := labelled and labels is None and not shop:
        labels = one_hot_labels(table.source, columns, first_rows)
    sizes, photos = _by_item(np.asarray(owners), Photos.at(paths), len(ids))
    catalog = Catalog.build(
        source=table.source,
        ids=ids,
        sizes=sizes,
        photos=photos,
        labels=labels,
        groups=_groups(shared["group"].values) if "group" in shared else None,
        places=np.asarray(first_rows),
        place_unit="row",
        columns=columns,
    )
    if shop:
        catalog = _as_in_shop(catalog, manifest, found.in_several_categories)
    if "id" in places or is_one_hot:  # Then a blank row of a labelled item only continues it.
        blank_rows = {r: item for r, item in blank_rows.items() if catalog.labels[item] == NO_LABEL}
    if isinstance(data, pd.DataFrame):
        first = catalog.places - 1
        given = pd.Series(ids)
        if "id" in places:
            given = with_named_index(data).iloc[first, places["id"]]
        catalog = replace(catalog, frame_ids=given.set_axis(data.index[first]))
    return Source(catalog, manifest, blank_rows, is_one_hot and labels is not None)


def _named_after(cell: str, finder: PhotoFinder) -> str:
    """An id for an item that has none. A photo in memory may have no name."""
    if isinstance(cell, HeldPhotos):
        name = first if isinstance(first := cell.photos[0], str) else first.name
        return "" if name == InMemory.name else without_credentials(name)
    return without_credentials(finder.paths(cell)[0]) if is_link(cell) else cell


def _as_in_shop(catalog: Catalog, manifest: Manifest, in_several: int) -> Catalog:
    """Says what was recognised. Labels keep the shop's spelling, so that it can import them."""
    shop, labels = manifest.shop, catalog.taxonomy.labels
    assert shop
    found = f"{catalog.source} is a {shop.name}: {len(catalog):,} products"
    if (place := manifest.places.get("label")) is not None:
        found += f", {len(labels):,} classes in '{manifest.table.header[place]}'"
    say(f"{found}.")
    if in_several:
        say(f"{in_several:,} products are in several categories. The deepest counts.")
    if shop.photo_folders and (missing := catalog.photos.mostly_missing()):
        say(
            f"Its photos, such as {missing}, are not here, and are left out. Say where they are "
            "with --image-path 'https://SHOP/media/catalog/product/{}'."
        )
        catalog = catalog.without_photos()
    paths = tuple(map(shop.path if manifest.has_shop_labels else label_path, labels))
    return replace(catalog, taxonomy=Taxonomy(labels, paths))


def _by_item(owners: np.ndarray, photos: Photos, count: int) -> tuple[np.ndarray, Photos]:
    """How many photos each item has, and those photos. A file counts once for an item."""
    rows = np.sort(np.unique(pair_keys(owners, photos.file), return_index=True)[1])
    rows = rows[np.argsort(owners[rows], kind="stable")]
    return np.bincount(owners[rows], minlength=count), photos.take(rows)


def _groups(names: list[str]) -> np.ndarray:
    """An item without a group is one by itself."""
    groups = pd.factorize(np.array([name or None for name in names], object))[0]
    return np.where(groups < 0, np.arange(len(names)), len(names) + groups)
