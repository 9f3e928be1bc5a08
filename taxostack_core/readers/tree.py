"""A category tree in the shape of Cdiscount's category_names.csv."""

from pathlib import Path

from taxostack_core.data.taxonomy import clean_label
from taxostack_core.errors import UserError
from taxostack_core.readers.table import read_table


def read_tree(path: Path, encoding: str | None) -> dict[str, tuple[str, ...]]:
    """Each class's path, from the `category_id` column and the `category_level` columns."""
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
