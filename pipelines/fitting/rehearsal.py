"""Tries pseudo-labels on held-out items, whose true labels then show whether they help."""

from collections.abc import Container
from dataclasses import replace

from pipelines.fitting.held_out import held_out_cases
from pipelines.fitting.members import fit_members
from pipelines.fitting.publish import held_out_answers
from pipelines.fitting.state import Level1
from pipelines.members.network import NetworkMember
from pipelines.members.training_set import PseudoLabels
from pipelines.model.card import ModelCard
from stacking.policy import overruled
from stacking.statistics import standard_error
from taxostack_core.data.items import Items
from taxostack_core.numeric import ragged
from taxostack_core.runtime.clock import Deadline
from taxostack_core.store.run_store import Run


def with_members_retrained(
    run: Run, state: Level1, labels: PseudoLabels, names: Container[str]
) -> Level1:
    """Networks get as long as the fit had."""
    data = replace(state.training_set(run), pseudo_labels=labels)
    fitted, _ = fit_members(data, Deadline.after(state.config.time_limit), names)
    new = {member.card.name: member for member in fitted}
    return state.model_copy(update={"members": [new.get(m.card.name, m) for m in state.members]})


def rehearsed_gain(
    run: Run, state: Level1, card: ModelCard, level: int, confidence: float
) -> float | None:
    """On unfamiliar items; 0 within its standard error. None unless heads would be retrained.

    Each fold's fit meets that fold's items as unlabelled ones, under the answers that they got.
    """
    names = [
        m.name for m in state.cards if m.learns_pseudo_labels and not isinstance(m, NetworkMember)
    ]
    if level > 1 or not names:
        return None
    items = Items.load(run, state.items)
    cases, before = (
        held_out_cases(run, state.of_modality(card.modality), items),
        held_out_answers(run.model, card),
    )
    is_unfamiliar = cases.truth.view == 0
    if not (is_sure := is_unfamiliar & (before.scores[:, 0] >= confidence)).any():
        return 0
    guessed = replace(items.catalog.take(cases.item[is_sure]), labels=before.best[is_sure])
    photo = items.scan.photo[ragged.select(items.catalog.offsets, cases.item[is_sure])[1]]
    outputs = {name: trunk.read(run, "features") for name, trunk in state.trunks.items()}
    retrained = with_members_retrained(
        run, state, PseudoLabels(items.scan.pixels, outputs, photo, guessed), names
    )
    rival = held_out_cases(run, retrained.of_modality(card.modality), items).answers["blend"]
    right = [
        (top.best == cases.truth.labels)[is_unfamiliar]
        for top in (before, overruled(before, rival.best))
    ]
    gain = right[1].astype(float) - right[0]
    return (
        float(gain.mean())
        if gain.mean() > standard_error(gain, cases.truth.groups[is_unfamiliar])
        else 0
    )
