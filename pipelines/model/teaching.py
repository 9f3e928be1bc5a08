"""`add`, `rename` and `undo`: each changes a run's history, and the model then follows it."""

from difflib import get_close_matches
from pathlib import Path

import numpy as np

from features.hashes import HashTable
from pipelines.model import history
from pipelines.model.card import ModelCard
from pipelines.model.history import Entry, History
from pipelines.model.keeping_up import is_fitted, keep_up
from pipelines.model.learning import require_extendable, teach
from pipelines.model.taught import Taught
from taxostack_core.config import ColumnChanges
from taxostack_core.data.batches import read_batches, tracked
from taxostack_core.data.catalog import Catalog
from taxostack_core.data.labels import clean_label, near_twin
from taxostack_core.data.placeholders import find_placeholders
from taxostack_core.data.scan import CHECK_SIZE
from taxostack_core.errors import UserError
from taxostack_core.readers import Data, read_new_catalog
from taxostack_core.runtime.progress import say
from taxostack_core.store.model_folder import ModelFolder
from taxostack_core.store.run_store import Run, claim_model, run_of

NAMED_AT_MOST = 10


def add(path: str | Path, data: Data, columns: ColumnChanges = None) -> dict[str, int]:
    """Counts the items that were new or had another label, and the new classes."""
    with claim_model(path) as folder:
        card = folder.load(ModelCard)
        require_extendable(card)
        catalog = read_new_catalog(data, card.columns, columns, True, card.details)
        return add_taught(folder, card, as_taught(catalog, card, card.index(folder).hash_table))


def add_taught(folder: ModelFolder, card: ModelCard, taught: Taught) -> dict[str, int]:
    """The caller holds the model."""
    before = list(card.labels)
    if run := run_of(folder):
        entries = taught.entries(run)
        latest = History.of(run).entries[-len(entries) :]
        is_repeat = [e | {"step": 0} for e in entries] == [e | {"step": 0} for e in latest]
        if card.placeholders != folder.load(ModelCard).placeholders:
            folder.publish(card, folder)
        items = keep_up(run) if is_repeat else _take_step(run, entries)
        card = folder.load(ModelCard)
    else:
        items, card.has_unrecorded_items = teach(card, taught, folder), True
        folder.publish(card, folder)
    new = card.labels[len(before) :]
    twins = {label: near_twin(label, set(card.labels) - {label}) for label in new[:1000]}
    for label in sorted(twins, key=lambda label: not twins[label])[:NAMED_AT_MOST]:
        hint = f", which is much like '{twins[label]}'. `taxostack rename` merges them."
        say(f"New class: '{label}'{hint if twins[label] else ''}")
    if len(new) > NAMED_AT_MOST:
        say(f"and {len(new) - NAMED_AT_MOST:,} more")
    return {"items": items, "classes": len(new)}


def _take_step(run: Run, entries: list[Entry]) -> int:
    """One that fails or is interrupted leaves the history as it was."""
    step = history.append(run, entries)
    try:
        return keep_up(run)
    except BaseException:
        history.take_back(run, step)
        raise


def as_taught(catalog: Catalog, card: ModelCard, known: HashTable) -> Taught:
    """Under the model's present names. Any new placeholders join the card's."""
    catalog = catalog.coded_as(card.taxonomy.extended(catalog.taxonomy))
    hashes, kept = np.zeros(len(catalog.photos), np.int64), np.zeros(len(catalog.photos), bool)
    for batch in tracked("Reading", catalog, read_batches(catalog, CHECK_SIZE, card.placeholders)):
        hashes[batch.rows], kept[batch.rows] = batch.hashes[batch.photo], True
    if not catalog.details.has_any.any() and not kept.any():
        raise UserError(
            f"No {'item' if card.details.names else 'photo'} in {catalog.source} can be used."
        )
    card.placeholders += find_placeholders(catalog.with_photos(kept)[0], hashes[kept])
    kept &= ~np.isin(hashes, card.placeholders)
    catalog, hashes = catalog.with_photos(kept)[0], hashes[kept]
    uses = known.uses(hashes) + HashTable.count(hashes, catalog.photo_labels).uses(hashes)
    return Taught.of(catalog, hashes, uses)


def rename(path: str | Path, old: str, new: str) -> dict[str, int]:
    """Counts the classes that were renamed, and those of them that merged with another."""
    old, new = clean_label(old), clean_label(new)
    if not old or not new:
        raise UserError("A name cannot be empty.")
    with claim_model(path) as folder:
        if run := run_of(folder):
            keep_up(run)
        card = folder.load(ModelCard)
        before = card.taxonomy.merged()[0]
        after = before.renamed([(old, new)])
        pairs = zip(before.labels, before.paths, after.labels, after.paths, strict=True)
        if not (changed := sum(names[:2] != names[2:] for names in pairs)):
            names = [*before.labels, *before.categories[0]]
            close = [name for name in names if name.casefold().endswith(old.casefold())][:3]
            close = close or get_close_matches(old, names)
            hint = f" Close names: {'; '.join(close)}." if close else ""
            cause = "has that name already" if old in names else "is no class or branch"
            raise UserError(f"'{old}' {cause}.{hint}")
        merged = len(before) - len(after.merged()[0])
        if run:
            # Then renaming back would move too much.
            is_merge = before.renamed([(new, old)]).paths != before.paths
            _take_step(run, [{"rename": [old, new], "is_merge": is_merge}])
        else:
            card.name_classes(card.taxonomy.renamed([(old, new)]))
            folder.publish(card, folder)
        return {"renamed": changed, "merged": merged}


def undo(path: str | Path) -> str:
    """Takes back the last `add`, rename or decision, and says what that was."""
    with claim_model(path) as folder:
        if not (run := run_of(folder)):
            raise UserError(f"{path} is a model outside its run, and so has no history to undo.")
        last = History.of(run).entries[-1:]
        if last and last[0].get("is_merge") and is_fitted(run, last[0]["step"]):
            raise UserError(
                "The last fit has learnt this merge, so its classes cannot be told apart. Delete "
                f"the last line of {run.taught / history.RECORD}, and fit again."
            )
        taken = history.take_back(run)
        keep_up(run)
        return describe(taken)


def describe(step: list[Entry]) -> str:
    first = step[0]
    if "rename" in first:
        return "the rename of '{}' to '{}'".format(*first["rename"])
    if "skip" in first:
        return f"skipping '{first['id']}'"
    if len(step) == 1:
        return f"the label '{first['label']}' for '{first['id']}'"
    return f"the labels of {len(step):,} items"
