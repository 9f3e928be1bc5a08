"""Folders, manifests, DataFrames and BSON files all become a Catalog."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from taxostack_core.config import NO_DETAILS, ColumnChanges, ColumnNames, DetailColumns
from taxostack_core.data.catalog import Catalog
from taxostack_core.data.taxonomy import Taxonomy
from taxostack_core.errors import UserError
from taxostack_core.readers.details import with_details, worth_learning
from taxostack_core.readers.folder import METADATA_FILES, name_unlisted, read_folder
from taxostack_core.readers.manifest import Manifest, open_manifest, read_manifest
from taxostack_core.readers.table import MissingColumn
from taxostack_core.readers.tree import read_tree
from taxostack_core.runtime.progress import say

Data: TypeAlias = str | Path | pd.DataFrame
TREE_FILE = "category_names.csv"


def read_catalog(
    data: Data,
    columns: ColumnNames | None = None,
    tree: Path | None = None,
    labelled: bool = True,
    remembered: ColumnNames | None = None,
    details: DetailColumns | None = NO_DETAILS,
) -> Catalog:
    """Unless `labelled`, a manifest's labels and groups are not looked at.

    `details` are the text and number columns to read. With None they are chosen.
    """
    columns, remembered = columns or ColumnNames(), remembered or ColumnNames()
    opener = partial(
        open_manifest, columns=columns, remembered=remembered, labelled=labelled, learnt=details
    )
    if isinstance(data, pd.DataFrame):
        catalog = read_manifest(manifest := opener(data), labelled)
    else:
        path, manifest = Path(data), None
        if not path.exists():
            raise UserError(f"{path} does not exist.")
        if path.suffix.lower() == ".bson" and not path.is_dir():
            catalog = _read_bson(path)
        elif (
            manifest := _metadata(path, opener, columns, labelled)
            if path.is_dir()
            else opener(path)
        ):
            catalog = read_manifest(manifest, labelled)
            if path.is_dir():
                name_unlisted(path, catalog)
        else:
            catalog = read_folder(path, labelled)
        beside = (path if path.is_dir() else path.parent) / TREE_FILE
        tree = tree or (beside if beside.is_file() else None)
    if labelled:
        catalog.require_labels()
        if tree:
            paths = read_tree(tree, columns.encoding)
            catalog = replace(catalog, taxonomy=Taxonomy.of(catalog.taxonomy.labels, paths))
    if not manifest and (named := (*(columns.text or ()), *(columns.number or ()))):
        raise UserError(f"{catalog.source} is not a table, and so has no column '{named[0]}'.")
    if details is None:
        details = worth_learning(catalog, manifest.details, columns) if manifest else NO_DETAILS
    return with_details(catalog, details)


def read_new_catalog(
    data: Data,
    trained_with: ColumnNames,
    changes: ColumnChanges,
    labelled: bool = False,
    details: DetailColumns = NO_DETAILS,
) -> Catalog:
    """Data for a fitted model, which tries the fit's column names before the usual ones."""
    changes = changes or {}
    columns = ColumnNames().changed(**changes)
    remembered = trained_with.model_copy(update={"group": None}).changed(image=changes.get("image"))
    catalog = read_catalog(data, columns, None, labelled, remembered, details)
    if absent := [name for name in details.names if name not in catalog.columns]:
        say(f"{catalog.source} lacks columns that the model reads: {', '.join(absent)}.")
    # One item says nothing about the paths in general, and gets its `unreadable` row.
    if (labelled or len(catalog) > 1) and not catalog.details.has_text.any():
        catalog.require_most_photos()
    return catalog


def _metadata(
    root: Path, opener: Callable[[Path], Manifest], columns: ColumnNames, labelled: bool
) -> Manifest | None:
    """A folder's metadata file, if that gives what is wanted: labels, or else ids or text."""
    for file in filter(Path.is_file, (root / name for name in METADATA_FILES)):
        try:
            manifest = opener(file)
        except MissingColumn:
            if any(columns.model_dump(exclude_defaults=True).values()):
                raise
            continue
        has_more = "id" in manifest.places or manifest.detail_places
        if manifest.images and ("label" in manifest.places if labelled else has_more):
            return manifest
    return None


def _read_bson(path: Path) -> Catalog:
    try:
        from taxostack_core.readers.bson_index import read_bson
    except ImportError as error:
        raise UserError(
            f"Reading {path} needs pymongo's bson module, which PyPI's `bson` package overwrites. "
            "Run: pip uninstall bson && pip install --force-reinstall pymongo"
        ) from error
    return read_bson(path)
