"""Teaches a fitted model new items and classes. Heads and evidence change; no network does."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from features.corrections import Corrections
from features.hashes import HashTable
from features.memory import Memory
from features.observed import Observed
from features.recall import LOOKS
from pipelines.card import HeadCard, ModelCard
from pipelines.prediction.batches import read_batches, tracked
from pipelines.prediction.members import MemberRunner
from pipelines.taught import Taught
from pipelines.thumbnails import Thumbnails, thumbnail
from stacking.heads import ClassMeans, tempered
from taxostack_core import ragged
from taxostack_core.catalog import Catalog
from taxostack_core.errors import UserError
from taxostack_core.model_folder import Parts
from taxostack_core.placeholders import find_placeholders
from taxostack_core.progress import say
from taxostack_core.readers import Data, read_new_catalog
from taxostack_core.run_store import claim_model, run_of
from taxostack_core.scan import CHECK_SIZE
from taxostack_core.storage import flatten

NEEDS_A_TRUNK = "`add` needs a model with a frozen trunk, as every preset but cdiscount has."


def add(path: str | Path, data: Data, columns: dict[str, Any] | None = None) -> dict[str, int]:
    """Counts the items that were new or had another label, and the new classes."""
    with claim_model(path) as folder:
        card, run = folder.load(ModelCard), run_of(folder)
        if not card.members.trunks:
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
    known = card.memory(parts).hash_table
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
    memory = card.memory(parts)
    changes = _changes(memory.hash_table, corrections, hashes, catalog.photo_labels)
    is_changed = np.isin(hashes, changes.hash)
    if not is_changed.any():
        return 0
    if not card.members.trunks:
        raise UserError(NEEDS_A_TRUNK)
    changed = catalog.take(catalog.items_with(is_changed))
    _learn(card, changed, changes, memory.corrected(corrections), parts)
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
    card: ModelCard, catalog: Catalog, changes: pd.DataFrame, memory: Memory, parts: Parts
) -> None:
    members, classes = MemberRunner(card, parts, memory, "auto"), len(card.labels)
    heads = {name: head for name, head in card.members.heads.items() if head.moments_part}
    means: dict[str, ClassMeans] = {}
    jpegs: dict[int, bytes] = {}
    observed, labels = [], []
    batches = read_batches(catalog, card.members.side, card.placeholders)
    for batch in tracked("Adding", catalog, batches):
        if not len(batch.catalog):
            continue
        here = changes.hash.isin(batch.hashes)
        due, changes = changes[here], changes[~here]
        photos = pd.Index(batch.hashes).get_indexer(due.hash)
        for name in heads if len(due) else ():
            features = members.features(name, batch, photos)
            more = ClassMeans.of(features, due.label.to_numpy(), classes, due.sign.to_numpy())
            means[name] = means[name].plus(more) if name in means else more
        observed.append(members.observe(batch, np.arange(len(batch.catalog)), [], memory.banks, {}))
        labels.append(batch.catalog.labels)
        jpegs |= dict(zip(batch.hashes, map(thumbnail, batch.pixels), strict=True))
    if len(changes):
        raise UserError(f"Photos of {catalog.source} have changed or gone. Add them again.")
    for name, head in heads.items():
        _refit(head, means[name], parts)
    _remember(card, memory, Observed.concatenate(observed), np.concatenate(labels), jpegs, parts)


def _refit(head: HeadCard, more: ClassMeans, parts: Parts) -> None:
    """The shared covariance stays: a few photos would barely move it."""
    assert head.moments_part
    stored = parts.arrays(head.moments_part)
    factor = stored.pop("factor")
    classes = ClassMeans(**stored).plus(more)
    head.part = parts.put_arrays(vars(tempered(classes.head(factor), head.temperature)))
    head.moments_part = parts.put_arrays(vars(classes) | {"factor": factor})


def _remember(
    card: ModelCard,
    old: Memory,
    observed: Observed,
    labels: np.ndarray,
    jpegs: dict[int, bytes],
    parts: Parts,
) -> None:
    """An item that only changed its label is in `old` already."""
    is_known = old.hash_table.holds(observed.hashes, labels.repeat(np.diff(observed.offsets)))
    is_new = ~np.logical_and.reduceat(is_known, observed.offsets[:-1])
    learnt = Memory.learn(observed, labels, is_new, len(card.labels), card.evidence)
    memory = old.merged(learnt).corrected(card.corrections(parts))
    card.memory_part = parts.put_arrays(flatten(memory))
    if card.thumbnails_part:
        hashes = memory.banks[LOOKS].hashes
        rows = np.arange(len(old.banks[LOOKS].hashes), len(hashes))
        thumbnails = Thumbnails(**parts.arrays(card.thumbnails_part)).extended(
            rows, [jpegs[key] for key in hashes[rows]]
        )
        card.thumbnails_part = parts.put_arrays(vars(thumbnails))
