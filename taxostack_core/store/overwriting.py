"""What a result may replace: nothing but an empty file, or an earlier result of its kind."""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq

from taxostack_core.errors import UserError
from taxostack_core.store.run_store import require_outside_runs


def require_harmless(
    path: Path,
    suffixes: Iterable[str],
    is_earlier_result: Callable[[Path], bool],
    inputs: Iterable[str | Path],
) -> None:
    """Checks before any work. `inputs` are needed because a result can be read as a manifest."""
    if path.suffix.lower() not in suffixes:
        raise UserError(f"{path}: the name must end in {', '.join(suffixes)}.")
    require_outside_runs(path)
    real = Path(os.path.realpath(path))
    if not os.path.lexists(real):
        real.parent.mkdir(parents=True, exist_ok=True)
    elif not real.is_file():
        raise UserError(f"{path} is {'a folder' if real.is_dir() else 'not a regular file'}.")
    elif any(os.path.exists(file) and path.samefile(file) for file in inputs):
        raise UserError(f"{path} is an input, and will not be overwritten. Move or rename it.")
    elif path.stat().st_size and not is_earlier_result(path):
        raise UserError(
            f"{path} exists and is not an earlier result of this command, so it will not be "
            "overwritten. Choose another name, or move or delete it."
        )


def has_header(pattern: str) -> Callable[[Path], bool]:
    """Knows a table by its column names, joined by commas. An added column is a user's work."""

    def check(path: Path) -> bool:
        try:
            return bool(re.fullmatch(pattern, ",".join(_header(path))))
        except Exception:  # Whatever cannot be read was not written here.
            return False

    return check


def _header(path: Path) -> Iterable[str]:
    match path.suffix.lower():
        case ".parquet":
            return pq.read_schema(path).names
        case ".jsonl":
            return pd.read_json(path, lines=True, nrows=1).columns
        case ".xlsx":
            (only_sheet,) = pd.read_excel(path, sheet_name=None, nrows=0).values()
            return only_sheet.columns
        case suffix:
            return pd.read_csv(path, sep="\t" if suffix == ".tsv" else ",", nrows=0).columns
