"""Folders, manifests, DataFrames and BSON files all become a Catalog."""

import glob
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from taxostack_core.config import NO_DETAILS, ColumnChanges, ColumnNames, DetailColumns
from taxostack_core.data.catalog import Catalog
from taxostack_core.data.taxonomy import Taxonomy
from taxostack_core.errors import UserError
from taxostack_core.links.urls import is_link
from taxostack_core.readers.details import with_details, worth_learning
from taxostack_core.readers.folder import METADATA_FILES, name_unlisted, read_folder, read_pattern
from taxostack_core.readers.loose import as_frame
from taxostack_core.readers.manifest import Source, read_manifest
from taxostack_core.readers.roles import Manifest, open_manifest
from taxostack_core.readers.table import MissingColumn
from taxostack_core.readers.text import is_photo
from taxostack_core.readers.tree import is_list, read_tree
from taxostack_core.runtime.progress import say

# A path, a DataFrame, or whatever `as_frame` takes.
type Data = Any
TREE_FILE = "category_names.csv"


def read_catalog(
    data: Data,
    columns: ColumnNames | None = None,
    tree: Path | None = None,
    labelled: bool = True,
    remembered: ColumnNames | None = None,
    details: DetailColumns | None = NO_DETAILS,
) -> Catalog:
    """If `labelled`, only the items that have a label."""
    catalog = read_source(data, columns, tree, labelled, remembered, details).catalog
    if not labelled:
        return catalog
    known, rest = catalog.split_by_label()
    if rest:
        say(f"Passed over {len(rest):,} items without a label, such as {rest.where(0)}")
    return known


def read_source(
    data: Data,
    columns: ColumnNames | None = None,
    tree: Path | None = None,
    labelled: bool = True,
    remembered: ColumnNames | None = None,
    details: DetailColumns | None = NO_DETAILS,
) -> Source:
    """Unless `labelled`, a manifest's labels and groups are not looked at.

    `details` are the text and number columns to read. With None they are chosen.
    """
    columns, remembered = columns or ColumnNames(), remembered or ColumnNames()
    opener = partial(
        open_manifest, columns=columns, remembered=remembered, labelled=labelled, learnt=details
    )
    if isinstance(data, str | os.PathLike) and not is_link(str(data)):
        source = _read_path(path := Path(data), opener, columns, labelled)
        beside = (path if path.is_dir() else path.parent) / TREE_FILE
        tree = tree or (beside if beside.is_file() else None)
    else:
        source = read_manifest(opener(as_frame(data)), labelled)
    catalog, manifest = source.catalog, source.manifest
    if labelled and tree:
        catalog = _placed_in(catalog, tree, columns.encoding)
    if not manifest and (named := (*(columns.text or ()), *(columns.number or ()), *columns.keep)):
        raise UserError(f"{catalog.source} is not a table, and so has no column '{named[0]}'.")
    if details is None:
        details = worth_learning(catalog, manifest.details if manifest else NO_DETAILS, columns)
    return replace(source, catalog=with_details(catalog, details))


def _read_path(
    path: Path, opener: Callable[[Path], Manifest], columns: ColumnNames, labelled: bool
) -> Source:
    if path.is_dir():
        if not (manifest := _metadata(path, opener, columns, labelled)):
            return Source(read_folder(path, labelled))
        name_unlisted(path, (source := read_manifest(manifest, labelled)).catalog)
        return source
    if is_photo(path.name) if path.exists() else glob.has_magic(str(path)):
        return Source(read_pattern(path))
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    if path.suffix.lower() == ".bson":
        return Source(_read_bson(path))
    return read_manifest(opener(path), labelled)


def _placed_in(catalog: Catalog, tree: Path, encoding: str | None) -> Catalog:
    taxonomy = Taxonomy.of(catalog.taxonomy.labels, read_tree(tree, encoding))
    if not is_list(tree, encoding):
        return replace(catalog, taxonomy=taxonomy)
    # A feed may give one category by its number here, and by its path there.
    return catalog.merged_as(taxonomy, by_path=True)


def read_new_catalog(
    data: Data,
    trained_with: ColumnNames,
    changes: ColumnChanges,
    labelled: bool | None = False,
    details: DetailColumns = NO_DETAILS,
) -> Catalog:
    """Data for a fitted model, which tries the fit's column names before the usual ones.

    If `labelled` is None, every item is read, with its label if it has one.
    """
    changes = changes or {}
    columns = ColumnNames().changed(**changes)
    remembered = trained_with.model_copy(update={"group": None}).changed(image=changes.get("image"))
    if labelled is None:
        catalog = read_source(data, columns, None, True, remembered, details).catalog
    else:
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
