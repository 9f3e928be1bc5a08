"""Tells which columns a fit reads, and warns of any that gives the label away."""

import re

import numpy as np
import pandas as pd

from taxostack_core.data.catalog import Catalog
from taxostack_core.numeric import ragged

ITEMS_SAMPLED = 20_000
# Of the items that have the column filled in. By judgement.
RESTATING_SHARE = 0.9
NAMED_AT_MOST = 12


def describe_columns(catalog: Catalog) -> list[str]:
    used, lines = catalog.details.columns, []
    if used.names and not len(catalog.photos):
        lines.append("No photos are named. (--image-column names their column.)")
    for title, names in (("Text", used.text), ("Numbers", used.number)):
        if names:
            lines.append(f"{title} from: {', '.join(names)}")
    for name, numbers in zip(used.number, catalog.details.numbers.T, strict=True):
        unread = catalog.columns[name][np.isnan(numbers) & (catalog.columns[name] != "")]
        if len(unread):
            lines.append(
                f"{len(unread):,} cells of '{name}', such as '{unread.iloc[0][:40]}', hold no "
                "number and count as empty."
            )
    if left := [name for name in catalog.columns if name not in used.names]:
        more = f" and {len(left) - NAMED_AT_MOST:,} more" if len(left) > NAMED_AT_MOST else ""
        lines.append(
            f"Columns left out: {', '.join(left[:NAMED_AT_MOST])}{more} "
            "(see --text-column and --number-column)"
        )
    return lines


def restating_columns(catalog: Catalog) -> list[str]:
    """A note for each column in use that names the class, or has about one value for each."""
    sample = catalog.take(ragged.sample(len(catalog), ITEMS_SAMPLED))
    names = [_plain(path[-1]) for path in catalog.taxonomy.paths]
    notes = []
    for name in catalog.details.columns.names:
        filled = pd.DataFrame({"cell": sample.columns[name].map(_plain), "label": sample.labels})
        filled = filled[filled.cell != _plain("")]
        naming = [names[label] in cell for cell, label in filled.itertuples(index=False)]
        commonest = filled.value_counts().groupby("cell").max()
        # The first use of each value could not have been foreseen.
        foreseen = (commonest - 1).sum() / max(len(filled) - filled.label.nunique(), 1)
        is_code = len(commonest) <= 2 * filled.label.nunique() and foreseen >= RESTATING_SHARE
        if naming and (is_code or np.mean(naming) >= RESTATING_SHARE):
            notes.append(
                f"The column '{name}' nearly restates the label. The figures hold only if new "
                "items have it too; if not, name the other columns, or use --photos-only."
            )
    return notes


def _plain(text: str) -> str:
    """Words between spaces, so that one text is in another only as whole words."""
    return " {} ".format(" ".join(re.findall(r"[^\W_]+", text.casefold())))
