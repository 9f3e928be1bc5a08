"""Folders, manifests, DataFrames and BSON files all become a Catalog."""

from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from taxostack_core.catalog import Catalog
from taxostack_core.config import Columns
from taxostack_core.errors import UserError
from taxostack_core.readers.bson_index import read_bson
from taxostack_core.readers.folder import read_folder
from taxostack_core.readers.manifest import read_manifest
from taxostack_core.readers.table import MissingColumn
from taxostack_core.readers.tree import read_tree
from taxostack_core.scan import require_most_paths
from taxostack_core.taxonomy import Taxonomy

Data: TypeAlias = str | Path | pd.DataFrame
TREE_FILE = "category_names.csv"


def read_catalog(
    data: Data, columns: Columns | None = None, tree: Path | None = None, labelled: bool = True
) -> Catalog:
    """Unless `labelled`, a manifest's labels and groups are not looked at."""
    columns = columns or Columns()
    if isinstance(data, pd.DataFrame):
        catalog = read_manifest(data, columns, labelled)
    else:
        path = Path(data)
        if not path.exists():
            raise UserError(f"{path} does not exist.")
        if path.is_dir():
            catalog = read_folder(path)
        elif path.suffix.lower() == ".bson":
            catalog = read_bson(path)
        else:
            catalog = read_manifest(path, columns, labelled)
        beside = (path if path.is_dir() else path.parent) / TREE_FILE
        tree = tree or (beside if beside.is_file() else None)
    if labelled:
        catalog.require_labels()
        if tree:
            return replace(catalog, taxonomy=Taxonomy.of(catalog.taxonomy.labels, read_tree(tree)))
    return catalog


def read_new_catalog(
    data: Data, trained_with: Columns, changes: dict[str, Any] | None, labelled: bool = False
) -> Catalog:
    """Data for a fitted model, which tries the fit's column names before the usual ones."""
    changes = changes or {}
    try:
        remembered = trained_with.model_copy(update={"group": None}).changed(**changes)
        catalog = read_catalog(data, remembered, labelled=labelled)
    except MissingColumn as error:
        try:
            catalog = read_catalog(data, Columns().changed(**changes), labelled=labelled)
        except MissingColumn:
            raise error from None
    require_most_paths(catalog)
    return catalog
