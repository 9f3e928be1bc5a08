"""A category tree: a table like Cdiscount's category_names.csv, or a list of paths."""

import re
from pathlib import Path

from taxostack_core.data.labels import clean_label, label_path
from taxostack_core.errors import UserError
from taxostack_core.readers.table import read_table
from taxostack_core.readers.text import kind_of, read_text

# Google writes `2271 - A > B`, and Shopify `gid://shopify/TaxonomyCategory/aa-1 : A > B`.
LISTED = re.compile(r"(?:(\d+) - |(gid://\S+/(\S+)) +: )?(.+)")


def is_list(path: Path, encoding: str | None) -> bool:
    return kind_of(path) == ".txt" and "category_id" not in read_text(path, encoding)[:200]


def read_list(path: Path, encoding: str | None) -> dict[str, list[str]]:
    """Each category's path as a label, with the ids that the list gives it."""
    lines = (line.strip() for line in read_text(path, encoding).splitlines())
    matches = [LISTED.fullmatch(line) for line in lines if not line.startswith("#")]
    listed = {clean_label(m[4]): list(filter(None, m.groups()[:3])) for m in matches if m}
    if not listed:
        raise UserError(f"{path} lists no categories.")
    return listed


def read_tree(path: Path, encoding: str | None) -> dict[str, tuple[str, ...]]:
    """Each class's path, from the `category_id` column and the `category_level` columns."""
    if is_list(path, encoding):
        listed = read_list(path, encoding).items()
        return {name: label_path(label) for label, ids in listed for name in (label, *ids)}
    table = read_table(path, ["category_id"], [], encoding)
    key, levels = table.column("category_id", required=True), table.numbered("category_level")
    assert key is not None
    tree: dict[str, tuple[str, ...]] = {}
    for number, cells in table.rows([key, *levels]):
        label = clean_label(cells[key])
        steps = tuple(clean_label(cells[level]) for level in levels if cells[level]) or (label,)
        if tree.setdefault(label, steps) != steps:
            raise UserError(f"{path}, row {number}: category '{label}' has two places in the tree.")
    return tree
