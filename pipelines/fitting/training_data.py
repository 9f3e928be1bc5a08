"""From DATA to the items that a fit learns from."""

from dataclasses import replace

import numpy as np
import pandas as pd

from cnn.backbone import input_size
from pipelines.model.taught import Taught
from taxostack_core.config import Backbone, Config
from taxostack_core.data.catalog import Catalog
from taxostack_core.data.placeholders import PLACEHOLDER, find_placeholders
from taxostack_core.data.scan import Scan, scan, square_size
from taxostack_core.errors import UserError
from taxostack_core.numeric import ragged
from taxostack_core.runtime.progress import say
from taxostack_core.store.run_store import Run

NAMED_CLASSES = 5


def read_training_photos(
    run: Run, catalog: Catalog, taught: Taught | None, config: Config
) -> tuple[Scan, tuple[int, ...]]:
    """With what was `taught`, and without the placeholders, whose hashes are returned too."""
    named = [Backbone(name=name, size=config.image_size) for name in config.backbones]
    sizes = map(input_size, [*named, *(config.trunks or ()), *(config.networks or ())])
    joined = taught.appended_to(catalog) if taught else catalog
    if not joined:
        raise UserError(f"{catalog.source} has no labels. `taxostack fit` can start without any.")
    side = square_size((catalog or joined).photos, max([config.image_size, *sizes]))
    scanned = scan(joined, run, side, config.cache_gb, not config.has_scores_alone)
    scanned = taught.applied_to(scanned) if taught else scanned
    placeholders = find_placeholders(scanned.catalog, scanned.hashes)
    rows = np.flatnonzero(np.isin(scanned.hashes, placeholders))
    kept, skipped = scanned.catalog.without_faults(dict.fromkeys(rows.tolist(), PLACEHOLDER))
    scanned = replace(scanned.with_photos(kept), skipped=scanned.skipped + skipped)
    catalog = scanned.catalog
    if len(np.unique(catalog.photo_labels)) == 1 and catalog.details.has_any.any():
        say("The readable photos are all of one class, and are left out.")
        scanned = scanned.with_photos(np.zeros(len(scanned.hashes), bool))
    _require_trainable(scanned.catalog)
    return scanned, placeholders


def thinned(scanned: Scan, share: float, taught: Taught | None) -> Scan:
    """About that share of the distinct photos. Small classes stay whole, as does what was taught.

    An item that only repeats photos which are kept costs nothing, and stays too.
    """
    catalog, starts = scanned.catalog, scanned.catalog.offsets[:-1]
    owner, is_first = ragged.owners(catalog.offsets), ~pd.Index(scanned.photo).duplicated()
    items = np.unique(owner[is_first])
    items = items[ragged.sample_evenly(catalog.labels[items], round(share * len(items)))]
    if taught:
        items = np.append(items, owner[np.isin(scanned.hashes, taught.hashes)])
    is_dropped = ~np.isin(scanned.photo, scanned.photo[np.isin(owner, items)])
    dropped = ragged.offsets_of(is_dropped)
    return scanned.with_items(dropped[catalog.offsets[1:]] == dropped[starts])


def _require_trainable(catalog: Catalog) -> None:
    if len(np.unique(catalog.labels)) < 2:
        raise UserError(
            f"{catalog.source} has usable items of only one class; at least two are needed."
        )
    if len(np.unique(catalog.groups)) < 2:
        raise UserError(f"All items of {catalog.source} are in one group, so none can be held out.")


def thin_classes(catalog: Catalog) -> list[str]:
    """Notes on the classes that cannot be learnt, and those that cannot be held out."""
    groups = catalog.groups_per_class()
    notes = []
    lacking = "known only by name" if catalog.details.has_text.any() else "never predicted"
    for count, fault in enumerate((f"No usable item, so {lacking}", "Too few items to check")):
        if names := catalog.taxonomy.names(np.flatnonzero(groups == count)).tolist():
            more = len(names) - NAMED_CLASSES
            rest = f" and {more:,} more classes" if more > 0 else ""
            notes.append(f"{fault}: {', '.join(names[:NAMED_CLASSES])}{rest}.")
    return notes
