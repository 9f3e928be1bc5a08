"""Opens a table, and finds which of its columns plays which role."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from taxostack_core.config import PLACEHOLDER, ColumnNames, DetailColumns
from taxostack_core.readers.details import find_details, possible_names
from taxostack_core.readers.shops import SHOPS, Shop, label_column, recognise
from taxostack_core.readers.table import InputTable, MissingColumn, read_table

USUAL = {"id": ("id",), "label": ("label", "category"), "group": ("group",)}
# The second is Hugging Face's.
USUAL_IMAGE_COLUMNS = ("image", "file_name")
# Tried only if there is none of those.
OTHER_IMAGE_COLUMNS = ("images", "image_url")


@dataclass(frozen=True)
class Manifest:
    """`images` and `places` say in which columns the photos and each other role lie."""

    data: Path | pd.DataFrame
    table: InputTable
    images: list[int]
    places: dict[str, int]
    details: DetailColumns
    # By the model's name for each.
    detail_places: dict[str, int]
    kept_places: dict[str, int]
    image_path: str | None
    shop: Shop | None
    # Whether the user named the id column, which overrules a shop's rules on rows.
    has_named_id: bool

    @property
    def has_shop_labels(self) -> bool:
        """Another column that the user named holds plain labels."""
        own = (self.place_of((name,)) for name in (self.shop.labels if self.shop else ()))
        return self.places.get("label", -1) in own

    def place_of(self, names: tuple[str, ...]) -> int | None:
        return next((place for name in names for place in self.table.named(name)), None)


def open_manifest(
    data: Path | pd.DataFrame,
    columns: ColumnNames,
    remembered: ColumnNames,
    labelled: bool,
    learnt: DetailColumns | None,
) -> Manifest:
    """Each role takes the name in `columns`, else the `remembered`, the usual or a shop's."""
    named = {role: getattr(columns, role) for role in USUAL}
    tried = {role: [named[role] or getattr(remembered, role) or role, role] for role in USUAL}
    others = [name for role in USUAL for name in tried[role]]
    table, images = _table_and_images(data, columns, remembered, learnt, others)
    shop = recognise(table)
    if shop and not (images and _named_images(columns)):
        own = [place for name in shop.images for place in table.named(name)]
        images = own or images
    if shop:
        table = replace(table, body=iter(body := list(table.body)))
        tried["id"] += shop.ids
        tried["label"] += label_column(shop, table, [row for _, row in body])
        tried["group"] += shop.group
    places = {}
    for role in USUAL if labelled else ("id",):
        for name in (*tried[role], *USUAL[role]):
            if (place := table.column(name, required=bool(named[role]))) is not None:
                places[role] = place
                break
    # A model that learnt from a column reads it, even if this file's items go by it.
    taken = [*images, *(p for role, p in places.items() if learnt is None or role == "label")]
    details = find_details(table, columns, learnt, taken, shop.details if shop else {})
    kept = {name: table.column(name, required=True) or 0 for name in columns.keep}
    template = columns.image_path or remembered.image_path
    return Manifest(data, table, images, places, *details, kept, template, shop, bool(columns.id))


def _named_images(columns: ColumnNames) -> tuple[str, ...]:
    if in_path := PLACEHOLDER.findall(columns.image_path or "{}")[0]:
        return (in_path,)
    return columns.image if columns.image != ColumnNames().image else ()


def _table_and_images(
    data: Path | pd.DataFrame,
    columns: ColumnNames,
    remembered: ColumnNames,
    learnt: DetailColumns | None,
    others: list[str],
) -> tuple[InputTable, list[int]]:
    named, earlier = _named_images(columns), _named_images(remembered)
    keys = named or (*earlier, *USUAL_IMAGE_COLUMNS)
    try:
        table = read_table(data, keys, others, columns.encoding)
    except MissingColumn:
        if named or not (found := _table_without_usual_photos(data, columns, learnt, others)):
            raise
        table = found
    if not named:
        present = list(filter(table.has, (*keys, *OTHER_IMAGE_COLUMNS)))
        # A column such as `id` gives the photos only if no column is there for them.
        if earlier != remembered.image and set(present) - set(earlier):
            present = [name for name in present if name not in earlier]
        keys = tuple(name for name in present if name in earlier) or tuple(present[:1])
    return table, list(dict.fromkeys(place for name in keys for place in table.numbered(name)))


def _table_without_usual_photos(
    data: Path | pd.DataFrame, columns: ColumnNames, learnt: DetailColumns | None, others: list[str]
) -> InputTable | None:
    """Tried second, since a sheet of notes may well have a column such as `name`."""
    images = [*OTHER_IMAGE_COLUMNS, *(name for shop in SHOPS for name in shop.images)]
    with suppress(MissingColumn):
        names = [*possible_names(columns, learnt), *images]
        return read_table(data, names, others, columns.encoding)
    return None
