"""What a new model takes over from the one that it replaces."""

from contextlib import suppress

import numpy as np

from features.hashes import HashTable
from pipelines.fitting.state import Level1
from pipelines.model.card import ModelCard
from pipelines.model.history import History
from pipelines.model.keeping_up import forget_earlier_models, learn_history
from pipelines.model.taught import Taught
from taxostack_core.data.items import Items
from taxostack_core.data.scan import Scan
from taxostack_core.data.taxonomy import Taxonomy
from taxostack_core.errors import UserError
from taxostack_core.runtime.progress import say
from taxostack_core.store.model_folder import part_names
from taxostack_core.store.run_store import Run


def current_model(run: Run) -> ModelCard | None:
    """A fit may replace a damaged model."""
    with suppress(UserError, OSError):
        return run.model.load(ModelCard)
    return None


def replace_model(run: Run, card: ModelCard) -> None:
    learn_history(card, run, History.of(run), run.parts)
    old = current_model(run)
    if old and old.student:
        if reason := _why_student_is_stale(run, old, card):
            say(f"The student was removed: {reason}. `taxostack distil` trains a new one.")
        else:
            card.student = old.student
    if old and any(decider.self_trained for decider in old.deciders.values()):
        say("The new model has no pseudo-labels. `pipelines.pseudo_label` adds them again.")
    forget_earlier_models(run)
    run.model.publish(card, run.parts)


def _why_student_is_stale(run: Run, old: ModelCard, new: ModelCard) -> str | None:
    assert old.student
    if old.labels != new.labels:
        return "the classes have changed"
    if not new.reads_photos:
        return "the new model has no photos"
    if old.side != new.side:
        return "the photos' size has changed"
    try:
        for part in part_names(old.student):
            run.model.as_stored(part)
        before, after = old.index(run.model).hash_table, new.index(run.parts).hash_table
    except UserError:
        return "its model was damaged"
    relabelled = (after.uses(before.hashes) > 0) & ~after.holds(before.hashes, before.classes)
    return "labels that it learnt have changed" if relabelled.any() else None


def require_additions_kept(run: Run, scanned: Scan, placeholders: tuple[int, ...]) -> str:
    """Refuses a fit on `scanned` that would lose items from `add` of which the run has no record.

    Returns the name of the index that was checked.
    """
    old = current_model(run)
    if not old or not old.has_unrecorded_items:
        return ""
    known, taught = (
        old.index(run.model).hash_table,
        Taught.recorded(run, History.of(run), old.details),
    )
    is_kept = _has_labelled(scanned, known, old.taxonomy)
    is_kept |= np.isin(known.hashes, [*placeholders, *old.placeholders])
    if taught:
        is_kept |= np.isin(known.hashes, taught.catalog.row_keys(taught.hashes))
    with suppress(UserError, OSError):
        # What the last fit had from its DATA was not added.
        is_kept |= _has_labelled(Items.load(run, Level1.of(run).items).scan, known, old.taxonomy)
    if lost := old.taxonomy.names(known.classes[~is_kept]).tolist():
        raise UserError(
            f"A new model would lose {len(lost):,} photos from `add`, such as one of '{lost[-1]}', "
            f"since {run.path} has no copy of them. Run that `taxostack add` again, which makes "
            "one. Or fit on DATA that includes them, or choose another --out."
        )
    return old.index_part


def _has_labelled(scanned: Scan, known: HashTable, taxonomy: Taxonomy) -> np.ndarray:
    labels, keys = (
        scanned.catalog.coded_as(taxonomy).row_labels,
        scanned.catalog.row_keys(scanned.hashes),
    )
    present = HashTable.count(keys[labels >= 0], labels[labels >= 0])
    return present.holds(known.hashes, known.classes)
