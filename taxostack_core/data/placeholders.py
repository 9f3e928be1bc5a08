"""Photos such as "no image available", which so many classes share that they say nothing."""

import numpy as np
import pandas as pd

from taxostack_core.data.catalog import Catalog
from taxostack_core.numeric.pairs import pair_keys, split_keys
from taxostack_core.runtime.progress import say

PLACEHOLDER = "a placeholder, shared by many classes"
# One product may be filed under a few classes. A photo that has only a few therefore needs many
# uses as well.
MANY_CLASSES, FEW_CLASSES, MANY_USES = 5, 3, 10
NAMED_AT_MOST = 5


def find_placeholders(catalog: Catalog, hashes: np.ndarray) -> tuple[int, ...]:
    """The hashes of the placeholders, each of which is named."""
    number, distinct = pd.factorize(hashes)
    uses, labels = np.bincount(number), catalog.photo_labels
    rows = np.flatnonzero(uses[number] >= MANY_CLASSES)
    pairs, counts = np.unique(pair_keys(number[rows], labels[rows]), return_counts=True)
    photo, label = split_keys(pairs)
    shares = np.bincount(catalog.labels) / len(catalog)
    classes = np.bincount(photo, minlength=len(uses))
    few = np.clip(np.count_nonzero(shares), 2, FEW_CLASSES)
    is_placeholder = (classes >= MANY_CLASSES) | ((classes >= few) & (uses >= MANY_USES))
    # A photo that takes some class halfway from its usual share to certainty is still evidence.
    is_placeholder[photo[counts / uses[photo] > (1 + shares[label]) / 2]] = False
    if is_placeholder.sum() > len(uses) / 2:  # Then it is the labels that say nothing.
        return ()
    found = np.flatnonzero(is_placeholder)
    for one in found[np.argsort(-uses[found])[:NAMED_AT_MOST]]:
        say(
            f"{catalog.photos.name(int(np.argmax(number == one)))} appears {uses[one]:,} "
            f"times in {classes[one]:,} classes. It is a placeholder, and counts as absent."
        )
    if len(found) > NAMED_AT_MOST:
        say(f"So do {len(found) - NAMED_AT_MOST:,} more photos.")
    return tuple(distinct[found].tolist())
