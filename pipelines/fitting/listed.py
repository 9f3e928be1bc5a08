"""The classes from `--classes`. The run keeps them, so that later fits have them too."""

from dataclasses import replace
from pathlib import Path

from taxostack_core.data.catalog import Catalog
from taxostack_core.data.labels import Rename, one_spelling_each
from taxostack_core.data.taxonomy import Taxonomy
from taxostack_core.readers.text import kind_of
from taxostack_core.readers.tree import read_list, read_tree
from taxostack_core.store.files import read_json, write_json
from taxostack_core.store.run_store import Run


def read_classes(path: Path, encoding: str | None) -> Taxonomy:
    """A path a line, or a tree like category_names.csv."""
    if kind_of(path) != ".txt" and b"category_id" in path.read_bytes()[:200]:
        return Taxonomy.of(tree := read_tree(path, encoding), tree)
    return Taxonomy.of(one_spelling_each(read_list(path, encoding)))


def record_classes(run: Run, classes: Taxonomy) -> None:
    run.taught.mkdir(exist_ok=True)
    write_json(_file(run), dict(zip(classes.labels, classes.paths, strict=True)))


def has_listed_classes(run: Run) -> bool:
    return _file(run).exists()


def with_listed_classes(run: Run, catalog: Catalog, renames: tuple[Rename, ...]) -> Catalog:
    """All under their latest names."""
    taxonomy = catalog.taxonomy
    if has_listed_classes(run):
        tree = {label: tuple(path) for label, path in read_json(_file(run)).items()}
        taxonomy = taxonomy.extended(Taxonomy.of(tree, tree))
    merged = catalog.merged_as(taxonomy.renamed(renames))
    return replace(merged, taxonomy=replace(merged.taxonomy, renames=()))


def _file(run: Run) -> Path:
    return run.taught / "classes.json"
