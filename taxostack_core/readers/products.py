"""Applies a shop's rules to its export's rows, so that they read as any manifest's do."""

import re
from dataclasses import dataclass

from taxostack_core.readers.roles import Manifest
from taxostack_core.runtime.progress import say


@dataclass(frozen=True)
class Products:
    """Each product's own row comes before those that continue it."""

    rows: list[tuple[int, list[str]]]
    # For each row. Groups are empty unless products list their variants.
    ids: list[str]
    groups: list[str]
    in_several_categories: int


def products(manifest: Manifest, used: list[int]) -> Products:
    shop, places = manifest.shop, manifest.places
    assert shop
    rows = list(manifest.table.rows(used))

    def column(place: int | None) -> list[str]:
        return ["" if place is None else cells[place] for _, cells in rows]

    ids = column(places.get("id"))
    if not manifest.has_named_id:
        spellings = [ids, *(column(manifest.place_of((name,))) for name in shop.ids)]
        ids = [next(filter(None, own), "") for own in zip(*spellings, strict=True)]
        parents = [cell.removeprefix("id:") for cell in column(manifest.place_of(shop.parent))]
        id_of = {name: i for names in spellings for name, i in zip(names, ids, strict=True) if name}
        if orphans := sum(bool(parent) and parent not in id_of for parent in parents):
            say(f"Passed over {orphans:,} variations whose product is not in the file.")
        order = [n for n, parent in enumerate(parents) if not parent]
        order += [n for n, parent in enumerate(parents) if parent in id_of]
        rows, ids = [rows[n] for n in order], [id_of.get(parents[n], ids[n]) for n in order]
    ids = [own or f"row {number}" for own, (number, _) in zip(ids, rows, strict=True)]
    parent_of: dict[str, str] = {}
    for own, cell in zip(ids, column(manifest.place_of(shop.variants)), strict=True):
        parent_of |= dict.fromkeys(re.findall(r"(?:^|[,|])sku=([^,|]+)", cell), own)
    groups = [parent_of.get(own, own) if parent_of else "" for own in ids]
    several = 0
    if manifest.has_shop_labels:
        place = places["label"]
        # A row that continues a product may repeat its categories, or some of them.
        seen: set[str] = set()
        for own, (_, cells) in zip(ids, rows, strict=True):
            if own in seen and not manifest.has_named_id:
                cells[place] = ""
            if shop.categories(cells[place]):
                seen.add(own)
        labels, several = shop.chosen(column(place))
        for (_, cells), label in zip(rows, labels, strict=True):
            cells[place] = label
    return Products(rows, ids, groups, several)
