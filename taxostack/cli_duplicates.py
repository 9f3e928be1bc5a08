"""`taxostack duplicates`, as a command and as a function."""

import os
from pathlib import Path

import pandas as pd

from pipelines.command_line.options import DataPath, OutFile, with_column_options
from taxostack_core.config import ColumnChanges, ColumnNames
from taxostack_core.readers import Data, read_catalog


def duplicates(
    data: Data, out: str | Path | None = None, *, columns: ColumnChanges = None
) -> pd.DataFrame:
    """Rows of group, id and score, for each item that has a duplicate.

    With `out` they are also written there, and a page of the groups beside it.
    """
    from pipelines.duplicates.finder import find_duplicates
    from pipelines.duplicates.page import require_harmless_results, write_results

    if out is not None:
        require_harmless_results(
            Path(out), [Path(data)] if isinstance(data, str | os.PathLike) else []
        )
    names = ColumnNames().changed(**{**(columns or {}), "number": ()})
    found = find_duplicates(read_catalog(data, names, labelled=False, details=None))
    if out is not None:
        write_results(Path(out), found)
    return found.table()


@with_column_options("image", "id", "text")
def command(data: DataPath, out: OutFile, columns: ColumnChanges = None) -> None:
    """Group the items that have the same photo, even if cropped, resized or watermarked."""
    from pipelines.duplicates.page import page_beside

    rows = duplicates(data, out, columns=columns)
    print(
        f"{len(rows):,} items in {rows.group.nunique():,} groups. "
        f"Wrote {out} and {page_beside(out)}"
    )
