"""Retrains one level on confident predictions for unlabelled items.

The model as fitted stays, and gives every confidence. What is retrained stands beside it, and only
chooses the class of items in doubt. So no pseudo-label can reach a calibration or a threshold.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from features.observed import Observed
from pipelines.fitting.held_out import PseudoCases, held_out_cases
from pipelines.fitting.publish import expected_accuracy, held_out_answers, report_held_out
from pipelines.fitting.rehearsal import rehearsed_gain, with_members_retrained
from pipelines.fitting.state import Level1
from pipelines.fitting.upper_levels import Stacked, fit_level2, fit_level3
from pipelines.members.inputs import MemberInputs
from pipelines.members.training_set import PseudoLabels
from pipelines.model.card import SELF_TRAINED, ModelCard, SelfTrained
from pipelines.model.evidence import with_familiarity
from pipelines.model.predictor import Predictor
from pipelines.report.page import require_harmless_report
from stacking.policy import LAYERS, overruled
from taxostack_core.config import ColumnChanges
from taxostack_core.data.batches import PHOTOS_PER_BATCH, split
from taxostack_core.data.catalog import NO_LABEL
from taxostack_core.data.items import Items
from taxostack_core.data.modalities import NUMBERS, route
from taxostack_core.data.scan import Scan, scan
from taxostack_core.errors import UserError
from taxostack_core.numeric import ragged
from taxostack_core.numeric.topk import TopK
from taxostack_core.readers import Data
from taxostack_core.runtime.clock import Deadline
from taxostack_core.runtime.processes import with_torch_isolated
from taxostack_core.runtime.progress import progress, say
from taxostack_core.store.run_store import Run, claim_run

# On Grocery, further rounds gained nothing on held-out items.
CONFIDENCE, ROUNDS = 0.8, 2
UNCHANGED = "The model stays as it was."


def pseudo_label(
    folder: str | Path,
    data: Data,
    level: int = 1,
    confidence: float = CONFIDENCE,
    rounds: int = ROUNDS,
    scores: Sequence[Path] = (),
    columns: ColumnChanges = None,
) -> ModelCard:
    """Each round replaces the last round's pseudo-labels."""
    if level not in (1, 2, 3) or rounds < 1:
        raise UserError("The level must be 1, 2 or 3, and there must be at least one round.")
    with claim_run(folder) as run:
        state = Level1.of(run)
        model = Predictor(run.path, state.config.device)
        state.require_source_of(model.card)
        catalog = model.read(data, columns)
        require_harmless_report(run.path / "report.html", [catalog.source])
        outside = model.outside(scores, catalog)
        if not (
            scanned := _unseen(scan(catalog, run, model.card.side, state.config.cache_gb), model)
        ):
            what = "item" if model.card.details.names else "photo"
            say(f"Every {what} in {catalog.source} was trained on, so the model is unchanged.")
            return model.card
        gain = rehearsed_gain(run, state, model.card, level, confidence)
        if gain is not None:
            found = f"{100 * gain:.1f} points." if gain else f"nothing clear. {UNCHANGED}"
            say(f"Held-out items, treated as unlabelled, gain {found}")
            if not gain:
                return model.card
        learning = [card.name for card in state.cards if card.learns_pseudo_labels]
        photos = scanned.catalog, scanned.photo, pd.unique(scanned.hashes), scanned.pixels
        outside = {name: top[scanned.readable] for name, top in outside.items()}
        # Trunks are frozen, so every round can use the same outputs.
        outputs = model.runtime.trunk_outputs(scanned.pixels)
        for _ in range(rounds):
            inputs = MemberInputs(model.runtime, model.index.banks, *photos, outside, outputs)
            chosen, labels, pseudo = _confident(model, inputs, confidence, level)
            say(f"Pseudo-labelled {len(chosen):,} of {len(scanned.catalog):,} items")
            retrained = state
            if level == 1:
                taken = inputs.take(chosen)
                more = PseudoLabels(
                    scanned.pixels, outputs, taken.photo, replace(taken.catalog, labels=labels)
                )
                retrained = with_torch_isolated(with_members_retrained, run, state, more, learning)
            card = model.card.model_copy(deep=True)
            is_worse = _place_beside(run, card, state, retrained, pseudo)
            if is_worse and gain is None:
                say(f"The retrained stack is worse on held-out items. {UNCHANGED}")
                break
            run.model.publish(card, run.parts)
            report_held_out(run, card, state, Items.load(run, state.items))
            model = Predictor(run.path, state.config.device)
        return model.card


def _unseen(scanned: Scan, model: Predictor) -> Scan | None:
    """Without what was trained on, which has a real label already."""
    scanned = scanned.with_photos(~np.isin(scanned.hashes, model.card.placeholders))
    catalog, known = scanned.catalog, model.index.hash_table
    rows = np.flatnonzero(known.uses(catalog.row_keys(scanned.hashes)) == 0)
    if not len(rows):
        return None
    scanned = scanned.with_items(
        np.isin(np.arange(len(catalog)), ragged.owners(catalog.row_offsets)[rows])
    )
    return scanned.with_photos(known.uses(scanned.hashes) == 0)


def _confident(
    model: Predictor, inputs: MemberInputs, confidence: float, level: int
) -> tuple[np.ndarray, np.ndarray, dict[str, PseudoCases]]:
    """The confident items, their predicted classes, and each modality's share of them."""
    labels, pseudo = np.full(len(inputs.catalog), NO_LABEL, np.int32), {}
    with progress("Predicting", len(labels)) as advance:
        for name, items in route(inputs.catalog.parts, model.deciders).items():
            decider, tops, parts = model.deciders[name], [], []
            policy, own = decider.card.policy, inputs.take(items).only(decider.needs)
            layer = (decider.card.self_trained or policy).layer
            for some in split(own.catalog, PHOTOS_PER_BATCH):
                parts.append(decider.observe_everything(own.take(some)))
                lookup = model.index.look_up(parts[-1])
                top = decider.self_trained.layers(parts[-1], lookup, layer)[layer]
                tops.append(
                    policy.decide({policy.layer: with_familiarity(top, lookup)}, cascade=False)
                )
                tops[-1].scores[decider.is_novel(lookup)] = 0
                advance(len(some))
            top = TopK.concatenate(tops)
            sure = np.flatnonzero(top.scores[:, 0] >= max(confidence, 1e-6))
            # Numbers alone have no trees to retrain, and are no ground for a label.
            if len(sure) and name != NUMBERS:
                labels[items[sure]] = top.best[sure]
                pseudo[name] = PseudoCases(
                    level, Observed.concatenate(parts).take(sure), top.best[sure]
                )
    if not pseudo:
        raise UserError(f"No item has a confidence of {confidence:g}, so the model is unchanged.")
    return np.flatnonzero(labels != NO_LABEL), labels[labels != NO_LABEL], pseudo


def _place_beside(
    run: Run, card: ModelCard, state: Level1, retrained: Level1, pseudo: dict[str, PseudoCases]
) -> bool:
    """Gives the modalities with pseudo-labels a retrained stack. True if held-out items lose."""
    is_worse = False
    items, new = Items.load(run, state.items), [m for m in retrained.cards if m not in state.cards]
    names = {member.name: f"{member.name}, {SELF_TRAINED}" for member in new}
    card.members = state.cards + [m.model_copy(update={"name": names[m.name]}) for m in new]
    for decider in card.deciders.values():
        decider.self_trained = None
    for modality, cases in pseudo.items():
        decider, level = card.deciders[modality], cases.level
        layer = max(decider.policy.layer, LAYERS[level - 1], key=LAYERS.index)
        stacked = _restacked(run, retrained.of_modality(modality), items, cases, layer)
        stack = stacked.card
        stack.weights = {names.get(name, name): weight for name, weight in stack.weights.items()}
        stack.trained_once = [names.get(name, name) for name in stack.trained_once]
        decider.self_trained = SelfTrained(stack=stack, layer=layer)
        if decider is card:
            # The pseudo-labels came from a model that saw every fold. So held-out items can show
            # a loss, but a gain may be a leak.
            before, truth = held_out_answers(run.model, card), stacked.cases.truth
            after = overruled(before, stacked.layers[layer].best)
            is_worse = (after.best == truth.labels).sum() < (before.best == truth.labels).sum()
            estimates = zip(
                *(expected_accuracy(top, truth) for top in (before, after)), strict=True
            )
            card.summary.expected = [min(pair, key=lambda e: e.accuracy) for pair in estimates]
    count = sum(len(cases.labels) for cases in pseudo.values())
    card.summary.notes = [note for note in card.summary.notes if not note.startswith("Retrained")]
    card.summary.notes.append(
        f"Retrained at level {level} with {count:,} pseudo-labels. They may "
        "change answers that are in doubt, and raise no confidence or figure."
    )
    return is_worse


def _restacked(run: Run, state: Level1, items: Items, pseudo: PseudoCases, layer: str) -> Stacked:
    """Up to `layer`."""
    config = state.config.changed(stack=dict.fromkeys(LAYERS[LAYERS.index(layer) + 1 :], ()))
    state = state.model_copy(update={"config": config})
    cases = held_out_cases(run, state, items, pseudo if pseudo.level > 1 else None)
    below = fit_level2(run, state, cases, Deadline())
    stacked = fit_level3(run, state, cases, below, Deadline(), pseudo.level == 3)
    if layer not in stacked.layers:
        raise UserError(f"There are too few items, or no learners, to retrain {layer}.")
    return stacked
