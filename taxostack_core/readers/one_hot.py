"""Labels that are given as a column for each class."""

from collections.abc import Sequence

import numpy as np

from taxostack_core.errors import UserError
from taxostack_core.runtime.progress import say

YES, NO = {"1", "1.0", "true"}, {"0", "0.0", "false", ""}
# Of the marked items. Unrelated flags, such as `published` and `in stock`, overlap far more.
LEAST_WITH_ONE_MARK = 0.9


def one_hot_labels(
    source: str, columns: dict[str, list[str]], rows: Sequence[int]
) -> list[str] | None:
    """None unless the columns of ones and zeros exclude one another."""
    values = {name: {cell.casefold() for cell in set(cells)} for name, cells in columns.items()}
    names = [name for name, own in values.items() if own <= YES | NO and own & YES and own & NO]
    if len(names) < 2:
        return None
    marks = np.array([[cell.casefold() in YES for cell in columns[name]] for name in names])
    counts = marks.sum(axis=0)
    if np.mean(counts[counts > 0] == 1) < LEAST_WITH_ONE_MARK:
        return None
    if counts.max() > 1:
        both = " and ".join(np.array(names)[marks[:, counts.argmax()]])
        raise UserError(
            f"{source}, row {rows[int(counts.argmax())]}: one item is marked as {both}."
        )
    say(f"Labels come from {len(names):,} one-hot columns, such as '{names[0]}'.")
    return [names[m] if count else "" for m, count in zip(marks.argmax(0), counts, strict=True)]
