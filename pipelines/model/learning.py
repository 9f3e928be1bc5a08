"""Teaches a fitted model new items and classes. Heads and evidence change; no network does."""

from collections import defaultdict

import numpy as np
import pandas as pd

from features.corrections import Corrections
from features.hashes import HashTable
from features.index import LabelIndex
from features.lookup import APPEARANCE
from features.observed import Observed
from pipelines.members.inputs import MemberInputs
from pipelines.members.protocol import LabelChanges, Relabelled
from pipelines.members.runtime import Runtime
from pipelines.members.text import TextFeatures, TextModel
from pipelines.model.card import ModelCard
from pipelines.model.observing import observe
from pipelines.model.taught import Taught
from pipelines.model.thumbnails import Thumbnails, thumbnail
from taxostack_core.data.batches import read_batches, tracked
from taxostack_core.data.catalog import Catalog
from taxostack_core.data.modalities import Has
from taxostack_core.errors import UserError
from taxostack_core.numeric import ragged
from taxostack_core.runtime.progress import say
from taxostack_core.store.model_folder import Parts

NEEDS_A_TRUNK = "`add` needs a model with a frozen trunk, as every preset but cdiscount has."


def require_extendable(card: ModelCard) -> None:
    if card.reads_photos and not card.trunks:
        raise UserError(NEEDS_A_TRUNK)


def teach(card: ModelCard, taught: Taught | None, parts: Parts, warm: Runtime | None = None) -> int:
    """Changes `card` by whatever it does not know yet. Returns for how many items that was.

    `warm` has run this model's networks, perhaps on these very items.
    """
    if taught and not card.reads_photos:
        taught = taught.with_photos(np.zeros(len(taught.hashes), bool))
    if not taught:
        return 0
    catalog, corrections = taught.coded_after(card.taxonomy, card.corrections(parts))
    card.corrections_part = parts.put_arrays(vars(corrections))
    if new_classes := len(catalog.taxonomy) - len(card.labels):
        card.added_classes += new_classes
        card.text = card.text and TextModel(card.text, parts).with_names(catalog.taxonomy)
        if card.student:
            say("The student cannot learn new classes, and was removed.")
            card.student = None
    card.name_classes(catalog.taxonomy)
    kept = ~np.isin(taught.hashes, card.placeholders)
    catalog = catalog.with_photos(kept)[0]
    index, keys = card.index(parts), catalog.row_keys(taught.hashes[kept])
    changes = _changes(index.hash_table, corrections, keys, catalog.row_labels)
    rows = pd.DataFrame({"hash": keys, "item": ragged.owners(catalog.row_offsets)}).merge(changes)
    # An item that was labelled twice stands twice in the history.
    content = np.add.reduceat(keys, catalog.row_offsets[:-1]) + catalog.details.keys
    is_repeat = pd.MultiIndex.from_arrays([catalog.ids, content]).duplicated()
    rows = rows[~is_repeat[rows["item"]]]
    if not len(items := np.unique(rows["item"])):
        return 0
    require_extendable(card)
    rows["item"] = np.searchsorted(items, rows["item"])
    runtime = Runtime(card.trunks, card.text, parts, "auto", warm)
    _learn(card, catalog.take(items), rows, index.corrected(corrections), parts, runtime)
    card.added_items += len(items)
    return len(items)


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
    card: ModelCard,
    catalog: Catalog,
    changes: pd.DataFrame,
    index: LabelIndex,
    parts: Parts,
    runtime: Runtime,
) -> None:
    """`changes` also has each row's `item`."""
    text = None
    photos = changes[catalog.has_photos[changes["item"]]].drop_duplicates(["hash", "label"])
    texts = changes[catalog.details.has_text[changes["item"]]].drop_duplicates(["item", "label"])
    trunks = {name: np.zeros((0, trunk.width), np.float32) for name, trunk in card.trunks.items()}
    if len(photos):
        shown = catalog.take(np.flatnonzero(catalog.has_photos))
        observed, features, jpegs = _looked_at(card, shown, runtime, index)
        row_of = dict(zip(observed.hashes, range(len(observed.hashes)), strict=True))
        trunks = {
            name: rows[[row_of[key] for key in photos.hash]] for name, rows in features.items()
        }
        known, index = index, _with_items(card, index, observed, shown.labels)
        ids = dict(zip(observed.hashes, shown.ids[ragged.owners(shown.offsets)], strict=True))
        _remember_thumbnails(card, known, index, jpegs, ids, parts)
    if len(bare := catalog.take(np.flatnonzero(~catalog.has_photos))):
        index = _with_items(
            card, index, Observed.of(bare, *np.zeros((2, 0), np.int64)), bare.labels
        )
    if len(texts) and card.text:
        details = catalog.details.take(texts["item"].to_numpy())
        text = TextFeatures(runtime.text.ngrams(details), runtime.text.sentences(details))
    of_photos, of_texts = (
        Relabelled(t.label.to_numpy(), t.sign.to_numpy()) for t in (photos, texts)
    )
    due = LabelChanges(len(card.labels), of_photos, trunks, of_texts, text)
    card.members = [
        member.extend(due, parts) if text or Has.TEXT not in member.needs else member
        for member in card.members
    ]
    card.index_part = parts.put_arrays(index.corrected(card.corrections(parts)).arrays())


def _looked_at(
    card: ModelCard, catalog: Catalog, runtime: Runtime, index: LabelIndex
) -> tuple[Observed, dict[str, np.ndarray], dict[int, bytes]]:
    """With each trunk's features, and thumbnails by their hashes."""
    features, observed, jpegs = defaultdict(list), [], dict[int, bytes]()
    for batch in tracked("Adding", catalog, read_batches(catalog, card.side)):
        if batch.skipped:
            raise UserError(f"Photos of {catalog.source} have changed or gone. Add them again.")
        inputs = MemberInputs.of(batch, runtime, index.banks, {})
        for trunk in card.trunks:
            features[trunk].append(inputs.features([trunk]))
        observed.append(observe(card, inputs, spaces=index.banks))
        jpegs |= dict(zip(batch.hashes, map(thumbnail, batch.pixels), strict=True))
    stacked = {trunk: np.vstack(of_batches) for trunk, of_batches in features.items()}
    return Observed.concatenate(observed), stacked, jpegs


def _with_items(
    card: ModelCard, old: LabelIndex, observed: Observed, labels: np.ndarray
) -> LabelIndex:
    """An item that only changed its label is in `old` already."""
    is_known = old.hash_table.holds(observed.hashes, labels.repeat(np.diff(observed.offsets)))
    new = np.flatnonzero(~np.logical_and.reduceat(is_known, observed.offsets[:-1]))
    return old.merged(LabelIndex.fit(observed.take(new), labels[new], card.taxonomy, card.evidence))


def _remember_thumbnails(
    card: ModelCard,
    old: LabelIndex,
    new: LabelIndex,
    jpegs: dict[int, bytes],
    ids: dict[int, str],
    parts: Parts,
) -> None:
    if card.thumbnails_part:
        hashes = new.banks[APPEARANCE].hashes
        rows = np.arange(len(old.banks[APPEARANCE].hashes), len(hashes))
        thumbnails = Thumbnails(**parts.arrays(card.thumbnails_part)).extended(
            rows, [jpegs[key] for key in hashes[rows]], [ids[key] for key in hashes[rows]]
        )
        card.thumbnails_part = parts.put_arrays(vars(thumbnails))
