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
from pipelines.fitting.members import fit_members
from pipelines.fitting.publish import expected_accuracy, report_held_out
from pipelines.fitting.state import Level1
from pipelines.fitting.upper_levels import fit_level2, fit_level3
from pipelines.members.inputs import MemberInputs
from pipelines.members.training_set import PseudoLabels
from pipelines.model.card import SELF_TRAINED, ModelCard, SelfTrained
from pipelines.model.evidence import with_familiarity
from pipelines.model.predictor import Predictor
from pipelines.report.page import require_harmless_report
from stacking.policy import LAYERS, overruled
from taxostack_core.config import ColumnChanges
from taxostack_core.data.batches import PHOTOS_PER_BATCH, split
from taxostack_core.data.items import Items
from taxostack_core.data.scan import scan
from taxostack_core.errors import UserError
from taxostack_core.numeric.topk import TopK
from taxostack_core.readers import Data, read_new_catalog
from taxostack_core.runtime.clock import Deadline
from taxostack_core.runtime.processes import with_torch_isolated
from taxostack_core.runtime.progress import progress, say
from taxostack_core.store.files import nest
from taxostack_core.store.run_store import Run, claim_run

# On Grocery, further rounds gained nothing on held-out items.
CONFIDENCE, ROUNDS = 0.8, 2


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
        catalog = read_new_catalog(data, state.config.columns, columns)
        require_harmless_report(run.path / "report.html", [catalog.source])
        outside = model.outside(scores, catalog)
        scanned = scan(catalog, run, model.card.side, state.config.cache_gb)
        # A training photo has a real label already.
        is_new = model.index.hash_table.uses(scanned.hashes) == 0
        is_new &= ~np.isin(scanned.hashes, model.card.placeholders)
        if not is_new.any():
            say(f"Every photo in {catalog.source} was trained on, so the model is unchanged.")
            return model.card
        scanned = scanned.with_photos(is_new)
        photos = scanned.catalog, scanned.photo, pd.unique(scanned.hashes), scanned.pixels
        outside = {name: top[scanned.readable] for name, top in outside.items()}
        # Trunks are frozen, so every round can use the same outputs.
        outputs = model.runtime.trunk_outputs(scanned.pixels)
        for _ in range(rounds):
            inputs = MemberInputs(model.runtime, model.index.banks, *photos, outside, outputs)
            chosen, labels, observed = _confident(model, inputs, confidence)
            say(f"Pseudo-labelled {len(chosen):,} of {len(scanned.catalog):,} items")
            retrained = state
            if level == 1:
                of_photos = labels.repeat(np.diff(observed.offsets))
                more = PseudoLabels(scanned.pixels, outputs, inputs.take(chosen).photo, of_photos)
                retrained = with_torch_isolated(_with_members_retrained, run, state, more)
            _publish_beside(run, model.card, state, retrained, PseudoCases(level, observed, labels))
            model = Predictor(run.path, state.config.device)
        return model.card


def _confident(
    model: Predictor, inputs: MemberInputs, confidence: float
) -> tuple[np.ndarray, np.ndarray, Observed]:
    """The confident items, their predicted classes, and what the members say of them."""
    card, policy, tops, parts = model.card, model.card.policy, [], []
    layer = (card.self_trained or policy).layer
    with progress("Predicting", len(inputs.catalog)) as advance:
        for items in split(inputs.catalog, PHOTOS_PER_BATCH):
            parts.append(model.observe_everything(inputs.take(items)))
            lookup = model.index.look_up(parts[-1])
            top = model.self_trained.layers(parts[-1], lookup, layer)[layer]
            tops.append(policy.decide({policy.layer: with_familiarity(top, lookup)}, cascade=False))
            tops[-1].scores[lookup.closeness() < card.least_closeness] = 0
            advance(len(items))
    top = TopK.concatenate(tops)
    if not len(items := np.flatnonzero(top.scores[:, 0] >= max(confidence, 1e-6))):
        raise UserError(f"No item has a confidence of {confidence:g}, so the model is unchanged.")
    return items, top.best[items], Observed.concatenate(parts).take(items)


def _with_members_retrained(run: Run, state: Level1, labels: PseudoLabels) -> Level1:
    """Networks get as long as the fit had."""
    data = replace(state.training_set(run), pseudo_labels=labels)
    names = [card.name for card in state.cards if card.learns_pseudo_labels]
    fitted, _ = fit_members(data, Deadline.after(state.config.time_limit), names)
    new = {member.card.name: member for member in fitted}
    return state.model_copy(update={"members": [new.get(m.card.name, m) for m in state.members]})


def _publish_beside(
    run: Run, card: ModelCard, state: Level1, retrained: Level1, pseudo: PseudoCases
) -> None:
    layer = max(card.policy.layer, LAYERS[pseudo.level - 1], key=LAYERS.index)
    config = state.config.changed(stack=dict.fromkeys(LAYERS[LAYERS.index(layer) + 1 :], ()))
    retrained, items = retrained.model_copy(update={"config": config}), Items.load(run, state.items)
    cases = held_out_cases(run, retrained, items, pseudo if pseudo.level > 1 else None)
    below = fit_level2(run, config, cases, Deadline())
    stacked = fit_level3(run, retrained, cases, below, Deadline(), pseudo.level == 3)
    if layer not in stacked.layers:
        raise UserError(f"There are too few items, or no learners, to retrain {layer}.")
    new = [member for member in retrained.cards if member not in state.cards]
    names, stack = {member.name: f"{member.name}, {SELF_TRAINED}" for member in new}, stacked.card
    card.members = state.cards + [m.model_copy(update={"name": names[m.name]}) for m in new]
    stack.weights = {names.get(name, name): weight for name, weight in stack.weights.items()}
    stack.trained_once = [names.get(name, name) for name in stack.trained_once]
    card.self_trained = SelfTrained(stack=stack, layer=layer)
    # The pseudo-labels came from a model that saw every fold. So held-out items can show a loss,
    # but a gain may be a leak.
    before = TopK(**nest(run.model.arrays(card.held_out_part))["cascade"])
    after = overruled(before, stacked.layers[layer].best)
    estimates = zip(*(expected_accuracy(top, cases.truth) for top in (before, after)), strict=True)
    card.summary.expected = [min(pair, key=lambda e: e.accuracy) for pair in estimates]
    card.summary.notes = [note for note in card.summary.notes if not note.startswith("Retrained")]
    card.summary.notes.append(
        f"Retrained at level {pseudo.level} with {len(pseudo.labels):,} pseudo-labels. They may "
        "change answers that are in doubt, and raise no confidence or figure."
    )
    run.model.publish(card, run.parts)
    report_held_out(run, card, state, items, held_out_cases(run, state, items), before)
