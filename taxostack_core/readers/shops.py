"""The exports of shop systems: their columns' names, and how they write categories."""

import re
from collections import Counter
from dataclasses import dataclass, field

from taxostack_core.data.labels import clean_label
from taxostack_core.readers.table import InputTable

Names = tuple[str, ...]


@dataclass(frozen=True)
class Shop:
    """Of the names for one role, the first that the file has is used; of `images`, all."""

    name: str
    # An export has every column of one of these sets.
    marks: tuple[Names, ...]
    ids: Names
    labels: Names
    images: Names
    # By the usual name of each.
    details: dict[str, Names] = field(default_factory=dict)
    group: Names = ()
    # A row that names a product here continues that product.
    parent: Names = ()
    # Lists the products that are held out with this one, as `sku=...`.
    variants: Names = ()
    between_categories: str = r"\n"
    between_levels: str = ">"
    uncategorised: Names = ("uncategorized", "uncategorised")
    # Where the photos may lie, from the export's folder.
    photo_folders: Names = ()

    def path(self, category: str) -> Names:
        steps = re.split(rf"(?<!\\){self.between_levels}", category)
        return tuple(re.sub(r"\\([,/])", r"\1", step).strip() for step in steps if step.strip())

    def categories(self, cell: str) -> list[str]:
        """Without those that are only the parents of others."""
        listed = (clean_label(part) for part in re.split(self.between_categories, cell))
        paths = {c: self.path(c) for c in listed if c and c.casefold() not in self.uncategorised}
        parents = {path[:depth] for path in paths.values() for depth in range(len(path))}
        return [category for category, path in paths.items() if path not in parents]

    def chosen(self, cells: list[str]) -> tuple[list[str], int]:
        """A category for each cell, and how many had several.

        The deepest wins, then the one that most often stands alone, then the first.
        """
        listed = {cell: self.categories(cell) for cell in set(cells)}
        alone = Counter(listed[cell][0] for cell in cells if len(listed[cell]) == 1)
        best = {
            cell: max(own, key=lambda c: (len(self.path(c)), alone[c]), default="")
            for cell, own in listed.items()
        }
        return [best[cell] for cell in cells], sum(len(listed[cell]) > 1 for cell in cells)


SHOPS = (
    Shop(
        "Shopify export",
        marks=(("Handle", "Title"), ("URL handle", "Title"), ("Handle", "Image Src")),
        ids=("Handle", "URL handle"),
        labels=("Product Category", "Standardized Product Type", "Type", "Custom Product Type"),
        images=("Image Src", "Product image URL", "Variant Image", "Variant image URL"),
        details={
            "description": ("Body (HTML)",),
            "brand": ("Vendor",),
            "price": ("Variant Price",),
        },
    ),
    Shop(
        "Magento export",
        marks=(("sku", "attribute_set_code"), ("sku", "store_view_code"), ("sku", "base_image")),
        ids=("sku",),
        labels=("categories",),
        images=("base_image", "small_image", "thumbnail_image", "additional_images"),
        details={"title": ("name",), "description": ("description", "short_description")},
        variants=("configurable_variations",),
        # It does not escape a comma within a name, but puts no space after one between names.
        between_categories=r",(?! )|, (?=Default Category/)",
        between_levels="/",
        uncategorised=("default category",),
        photo_folders=("", "pub/media/catalog/product", "media/catalog/product", "catalog/product"),
    ),
    Shop(
        "WooCommerce export",
        marks=(
            ("Name", "Categories", "ID"),
            ("Name", "Categories", "Images"),
            ("Name", "Regular price"),
        ),
        ids=("ID", "SKU"),
        labels=("Categories",),
        images=("Images",),
        details={
            "title": ("Name",),
            "brand": ("Brands",),
            "description": ("Description", "Short description"),
            "price": ("Regular price",),
        },
        parent=("Parent",),
        between_categories=r"(?<!\\),",
    ),
    Shop(
        "Google Merchant feed",
        marks=(("id", "image_link"), ("id", "google_product_category")),
        ids=("id",),
        labels=("google_product_category", "product_type"),
        images=("image_link", "additional_image_link"),
        details={"description": ("description", "summary")},
        group=("item_group_id",),
        between_categories=r"\n|,(?![ \d])",
    ),
)


def recognise(table: InputTable) -> Shop | None:
    """A table with the usual `label` column is read as it stands."""
    matching = (s for s in SHOPS if any(all(map(table.named, names)) for names in s.marks))
    return None if table.named("label") else next(matching, None)


def label_column(shop: Shop, table: InputTable, rows: list[list[str]]) -> list[str]:
    """The shop's category columns that the file has; first those with two categories or more."""

    def is_unused(name: str) -> bool:
        place = table.named(name)[0]
        cells = {cell for row in rows for cell in row[place : place + 1]}
        return len({category for cell in cells for category in shop.categories(cell)}) < 2

    return sorted(filter(table.named, shop.labels), key=is_unused)
