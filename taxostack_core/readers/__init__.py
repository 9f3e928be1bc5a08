"""Folders, manifests, DataFrames and BSON files all become a Catalog."""

from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from taxostack_core.config import ColumnChanges, ColumnNames
from taxostack_core.data.catalog import Catalog
from taxostack_core.data.taxonomy import Taxonomy
from taxostack_core.errors import UserError
from taxostack_core.readers.folder import METADATA_FILES, name_unlisted, read_folder
from taxostack_core.readers.manifest import open_manifest, read_manifest
from taxostack_core.readers.table import MissingColumn
from taxostack_core.readers.tree import read_tree

Data: TypeAlias = str | Path | pd.DataFrame
TREE_FILE = "category_names.csv"


def read_catalog(
    data: Data,
    columns: ColumnNames | None = None,
    tree: Path | None = None,
    labelled: bool = True,
    remembered: ColumnNames | None = None,
) -> Catalog:
    """Unless `labelled`, a manifest's labels and groups are not looked at."""
    columns, remembered = columns or ColumnNames(), remembered or ColumnNames()
    if isinstance(data, pd.DataFrame):
        catalog = read_manifest(open_manifest(data, columns, remembered, labelled), labelled)
    else:
        path = Path(data)
        if not path.exists():
            raise UserError(f"{path} does not exist.")
        if path.is_dir():
            catalog = _read_folder(path, columns, remembered, labelled)
        elif path.suffix.lower() == ".bson":
            catalog = _read_bson(path)
        else:
            catalog = read_manifest(open_manifest(path, columns, remembered, labelled), labelled)
        beside = (path if path.is_dir() else path.parent) / TREE_FILE
        tree = tree or (beside if beside.is_file() else None)
    if labelled:
        catalog.require_labels()
        if tree:
            paths = read_tree(tree, columns.encoding)
            return replace(catalog, taxonomy=Taxonomy.of(catalog.taxonomy.labels, paths))
    return catalog


def read_new_catalog(
    data: Data, trained_with: ColumnNames, changes: ColumnChanges, labelled: bool = False
) -> Catalog:
    """Data for a fitted model, which tries the fit's column names before the usual ones."""
    changes = changes or {}
    columns = ColumnNames().changed(**changes)
    remembered = trained_with.model_copy(update={"group": None}).changed(image=changes.get("image"))
    catalog = read_catalog(data, columns, labelled=labelled, remembered=remembered)
    # One item says nothing about the paths in general, and gets its `unreadable` row.
    if labelled or len(catalog) > 1:
        catalog.require_most_photos()
    return catalog


def _read_folder(
    root: Path, columns: ColumnNames, remembered: ColumnNames, labelled: bool
) -> Catalog:
    """Through its metadata file, if that gives what is wanted: labels, or else ids."""
    for file in filter(Path.is_file, (root / name for name in METADATA_FILES)):
        try:
            manifest = open_manifest(file, columns, remembered, labelled)
        except MissingColumn:
            if columns != ColumnNames(encoding=columns.encoding):
                raise
            continue
        if ("label" if labelled else "id") in manifest.places:
            catalog = read_manifest(manifest, labelled)
            name_unlisted(root, catalog)
            return catalog
    return read_folder(root, labelled)


def _read_bson(path: Path) -> Catalog:
    try:
        from taxostack_core.readers.bson_index import read_bson
    except ImportError as error:
        raise UserError(
            f"Reading {path} needs pymongo's bson module, which PyPI's `bson` package overwrites. "
            "Run: pip uninstall bson && pip install --force-reinstall pymongo"
        ) from error
    return read_bson(path)
