"""What a notebook passes in place of a table: photos and paths, alone or in lists."""

import os
from collections.abc import Iterable
from typing import Any

import pandas as pd

from taxostack_core.errors import UserError
from taxostack_core.links.urls import is_link
from taxostack_core.readers.held import is_one_photo
from taxostack_core.readers.text import is_photo


def as_frame(data: Any) -> pd.DataFrame:
    """A row an item. Texts of which none names a photo are titles."""
    if isinstance(data, pd.DataFrame):
        return data
    if is_one_photo(data) or isinstance(data, str | os.PathLike | dict):
        data = [data]
    try:
        items = list(data)
    except TypeError:
        raise UserError(f"A {type(data).__name__} is no path, table, photo or list.") from None
    if not items:
        raise UserError("The list holds no items.")
    index = data.index if isinstance(data, pd.Series) else None
    if all(isinstance(item, dict) and "bytes" not in item for item in items):
        return pd.DataFrame(items, index)
    given = [item for item in items if item is not None and not isinstance(item, float)]
    are_titles = all(isinstance(item, str) and not _names_a_photo(item) for item in given)
    cells = pd.Series(None, range(len(items)), object)
    for row, item in enumerate(items):  # pandas would unpack arrays that it got all at once.
        cells.iat[row] = item
    frame = pd.DataFrame({"title" if are_titles else "image": cells})
    return frame if index is None else frame.set_axis(index)


def with_labels(frame: pd.DataFrame, labels: Iterable[object], column: str) -> pd.DataFrame:
    if len(labels := list(labels)) != len(frame):
        raise UserError(f"There are {len(frame):,} items and {len(labels):,} labels.")
    return frame.assign(**{column: labels})


def _names_a_photo(text: str) -> bool:
    return is_link(text) or is_photo(text) or os.path.isfile(text)
