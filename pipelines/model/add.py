"""Teaches a fitted model new items and classes. Heads and evidence change; no network does."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

from features.corrections import Corrections
from features.hashes import HashTable
from features.index import LabelIndex
from features.lookup import APPEARANCE
from features.observed import Observed
from pipelines.members.inputs import MemberInputs
from pipelines.members.protocol import LabelChanges
from pipelines.members.runtime import Runtime
from pipelines.model.card import ModelCard
from pipelines.model.observing import observe
from pipelines.model.taught import Taught
from pipelines.model.thumbnails import Thumbnails, thumbnail
from taxostack_core.config import ColumnChanges
from taxostack_core.data.batches import read_batches, tracked
from taxostack_core.data.catalog import Catalog
from taxostack_core.data.placeholders import find_placeholders
from taxostack_core.data.scan import CHECK_SIZE
from taxostack_core.errors import UserError
from taxostack_core.numeric import ragged
from taxostack_core.readers import Data, read_new_catalog
from taxostack_core.runtime.progress import say
from taxostack_core.store.model_folder import Parts
from taxostack_core.store.run_store import claim_model, run_of

NEEDS_A_TRUNK = "`add` needs a model with a frozen trunk, as every preset but cdiscount has."


def add(path: str | Path, data: Data, columns: ColumnChanges = None) -> dict[str, int]:
    """Counts the items that were new or had another label, and the new classes."""
    with claim_model(path) as folder:
        card, run = folder.load(ModelCard), run_of(folder)
        if not card.trunks:
            raise UserError(NEEDS_A_TRUNK)
        taught = _read(read_new_catalog(data, card.columns, columns, labelled=True), card, folder)
        if run:
            taught.record(run)
        classes = len(card.labels)
        items = teach(card, taught, folder)
        card.has_unrecorded_items |= run is None
        if card.student and len(card.labels) > classes:
            say("The student cannot learn new classes, and was removed.")
            card.student = None
        folder.publish(card, folder)
        return {"items": items, "classes": len(card.labels) - classes}


def _read(catalog: Catalog, card: ModelCard, parts: Parts) -> Taught:
    """Any new placeholders join the card's."""
    hashes, kept = np.zeros(len(catalog.photos), np.int64), np.zeros(len(catalog.photos), bool)
    for batch in tracked("Reading", catalog, read_batches(catalog, CHECK_SIZE, card.placeholders)):
        hashes[batch.rows], kept[batch.rows] = batch.hashes[batch.photo], True
    if not kept.any():
        raise UserError(f"No photo in {catalog.source} can be used.")
    card.placeholders += find_placeholders(catalog.with_photos(kept)[0], hashes[kept])
    kept &= ~np.isin(hashes, card.placeholders)
    catalog, hashes = catalog.with_photos(kept)[0], hashes[kept]
    known = card.index(parts).hash_table
    uses = known.uses(hashes) + HashTable.count(hashes, catalog.photo_labels).uses(hashes)
    return Taught(catalog, hashes, uses == ragged.spread(np.minimum, uses, catalog.offsets))


def teach(card: ModelCard, taught: Taught, parts: Parts) -> int:
    """Changes `card` by whatever it does not know yet. Returns for how many items that was."""
    catalog, corrections = taught.coded_after(card.taxonomy, card.corrections(parts))
    card.corrections_part = parts.put_arrays(vars(corrections))
    card.added_classes += len(catalog.taxonomy) - len(card.labels)
    card.labels, card.paths = list(catalog.taxonomy.labels), list(catalog.taxonomy.paths)
    kept = ~np.isin(taught.hashes, card.placeholders)
    catalog, hashes = catalog.with_photos(kept)[0], taught.hashes[kept]
    index = card.index(parts)
    changes = _changes(index.hash_table, corrections, hashes, catalog.photo_labels)
    is_changed = np.isin(hashes, changes.hash)
    if not is_changed.any():
        return 0
    if not card.trunks:
        raise UserError(NEEDS_A_TRUNK)
    changed = catalog.take(catalog.items_with(is_changed))
    _learn(card, changed, changes, index.corrected(corrections), parts)
    card.added_items += len(changed)
    return len(changed)


def _changes(
    known: HashTable, corrections: Corrections, hashes: np.ndarray, labels: np.ndarray
) -> pd.DataFrame:
    """Each (hash, label) that the heads must gain, with the sign 1, or lose, with -1."""
    labels = corrections.of_photos(hashes, labels)
    new = ~known.holds(hashes, labels)
    wrong = corrections.of_photos(known.hashes, known.classes) != known.classes
    gained = pd.DataFrame({"hash": hashes[new], "label": labels[new], "sign": 1})
    lost = pd.DataFrame({"hash": known.hashes[wrong], "label": known.classes[wrong], "sign": -1})
    return pd.concat([gained.drop_duplicates(), lost], ignore_index=True)


def _learn(
    card: ModelCard, catalog: Catalog, changes: pd.DataFrame, index: LabelIndex, parts: Parts
) -> None:
    runtime, features = Runtime(card.trunks, parts, "auto"), defaultdict(list)
    jpegs: dict[int, bytes] = {}
    observed = []
    for batch in tracked("Adding", catalog, read_batches(catalog, card.side)):
        if batch.skipped:
            raise UserError(f"Photos of {catalog.source} have changed or gone. Add them again.")
        inputs = MemberInputs.of(batch, runtime, index.banks, {})
        for trunk in card.trunks:
            features[trunk].append(inputs.features([trunk]))
        observed.append(observe(card, inputs, spaces=index.banks))
        jpegs |= dict(zip(batch.hashes, map(thumbnail, batch.pixels), strict=True))
    items, labels, sign = Observed.concatenate(observed), changes.label, changes.sign
    row_of = dict(zip(items.hashes, range(len(items.hashes)), strict=True))
    rows = [row_of[key] for key in changes.hash]
    of_changes = {trunk: np.vstack(of_batches)[rows] for trunk, of_batches in features.items()}
    due = LabelChanges(of_changes, labels.to_numpy(), sign.to_numpy(), len(card.labels))
    card.members = [member.extend(due, parts) for member in card.members]
    _remember(card, index, items, catalog.labels, jpegs, parts)


def _remember(
    card: ModelCard,
    old: LabelIndex,
    observed: Observed,
    labels: np.ndarray,
    jpegs: dict[int, bytes],
    parts: Parts,
) -> None:
    """An item that only changed its label is in `old` already."""
    is_known = old.hash_table.holds(observed.hashes, labels.repeat(np.diff(observed.offsets)))
    new = np.flatnonzero(~np.logical_and.reduceat(is_known, observed.offsets[:-1]))
    learnt = LabelIndex.fit(observed.take(new), labels[new], len(card.labels), card.evidence)
    index = old.merged(learnt).corrected(card.corrections(parts))
    card.index_part = parts.put_arrays(index.arrays())
    if card.thumbnails_part:
        hashes = index.banks[APPEARANCE].hashes
        rows = np.arange(len(old.banks[APPEARANCE].hashes), len(hashes))
        thumbnails = Thumbnails(**parts.arrays(card.thumbnails_part)).extended(
            rows, [jpegs[key] for key in hashes[rows]]
        )
        card.thumbnails_part = parts.put_arrays(vars(thumbnails))
