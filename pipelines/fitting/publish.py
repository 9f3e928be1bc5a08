"""Turns held-out answers into a finished model: its policy, its expected accuracy, its report."""

from typing import Any

import numpy as np
import pandas as pd

from features.lookup import APPEARANCE
from pipelines.fitting.held_out import HeldOut, held_out_cases, label_index
from pipelines.fitting.state import Level1
from pipelines.fitting.succession import replace_model
from pipelines.fitting.upper_levels import Stacked
from pipelines.members.network import NetworkMember
from pipelines.model.card import Decider, ModelCard
from pipelines.model.evidence import with_familiarity
from pipelines.model.held_out import read_held_out
from pipelines.model.thumbnails import Thumbnails
from pipelines.report.findings import Findings
from pipelines.report.page import write_report
from pipelines.report.summary import TARGETS, Coverage, Estimate, Summary, estimate
from stacking.calibration import SCORE_INPUTS, calibration_inputs
from stacking.policy import LAYERS, Truth, fit_policy, nested_decisions, nested_exits
from stacking.statistics import chance_agreement
from stacking.strangers import fit_known_class
from taxostack_core.data.items import Items
from taxostack_core.data.modalities import BOTH, TEXT, route
from taxostack_core.numeric.pairs import pair_keys
from taxostack_core.numeric.topk import TopK
from taxostack_core.store.files import flatten, nest
from taxostack_core.store.model_folder import Parts
from taxostack_core.store.run_store import Run

# This share of unfamiliar held-out items would be called unlike anything seen.
NOVEL_SHARE = 0.02
# After two trunks, most of the stack's cost has been paid.
MOST_EXITS = 2


def expected_accuracy(answers: TopK, truth: Truth) -> list[Estimate]:
    """For each view. It is never below chance: only held-out items can be.

    Where labels balance out among like photos, holding some out leaves the others in the majority.
    """
    estimates = []
    for view in np.unique(truth.view):
        cases, best = truth[truth.view == view], answers.best[truth.view == view]
        accuracy = max(float((best == cases.labels).mean()), chance_agreement(best, cases.labels))
        estimates.append(estimate(accuracy, cases.effective_count(best == cases.labels)))
    return estimates


def publish(run: Run, state: Level1, items: Items, stacks: dict[str, Stacked]) -> ModelCard:
    """`stacks` has one for each modality."""
    main, *others = state.modalities
    deciders: dict[str, Decider] = {}
    for name in sorted(stacks, key=lambda name: name == BOTH):
        by_text = deciders.get(TEXT) if name == BOTH else None
        deciders[name] = _decider(run, state.of_modality(name), stacks[name], by_text)
    index_part, catalog = label_index(run, state, items), items.catalog
    card = ModelCard(
        renames=state.renames,
        labels=list(catalog.taxonomy.labels),
        paths=list(catalog.taxonomy.paths),
        columns=state.config.columns,
        details=catalog.details.columns,
        side=items.scan.pixels.size,
        trunks={name: trunk.card for name, trunk in state.trunks.items()},
        text=state.text.card if state.text else None,
        members=state.cards,
        evidence=state.evidence,
        index_part=index_part,
        modality=main,
        fallbacks={name: deciders[name] for name in others},
        placeholders=state.placeholders,
        summary=_summary(run, state, items, stacks, deciders),
        **dict(deciders[main]),
    )
    if bank := card.index(run.parts).banks.get(APPEARANCE):
        card.thumbnails_part = run.unit("thumbnails", index_part, version=1).value(
            lambda: run.parts.put_arrays(vars(Thumbnails.of(bank, items.scan)))
        )
    replace_model(run, card)
    report_held_out(run, card, state, items)
    return card


def _decider(run: Run, state: Level1, stacked: Stacked, by_text: Decider | None) -> Decider:
    """Where text can answer first, no member that needs photos is asked alone."""
    cases, layers, truth = stacked.cases, stacked.layers, stacked.cases.truth
    exits, is_unfamiliar = [] if by_text else _exits(state), truth.view == 0
    answers = {
        n: with_familiarity(layers[n], cases.lookup) for n in (*exits, *LAYERS) if n in layers
    }
    decisions = nested_decisions(answers, exits, truth, cases.fold)
    inputs, closeness = (
        with_familiarity(decisions["cascade"], cases.lookup).inputs,
        cases.lookup.closeness(),
    )
    blended = fit_policy({"blend": answers["blend"]}, [], truth).decide(
        {"blend": cases.strangers}, False
    )
    strangers = calibration_inputs(blended, cases.strangers.inputs[:, SCORE_INPUTS:])
    known_class = fit_known_class(inputs[is_unfamiliar], strangers)
    least = float(np.quantile(closeness[is_unfamiliar], NOVEL_SHARE))
    doubts = {"known_odds": inputs @ known_class, "is_novel": closeness < least}
    text_exit = None
    if by_text:
        first, odds = _for_same_cases(nest(run.parts.arrays(str(by_text.held_out_part))), cases)
        text_exit, is_sure = nested_exits(first, decisions["full"], truth, cases.fold)
        decisions["cascade"][is_sure] = first[is_sure]
        doubts["known_odds"][is_sure], doubts["is_novel"][is_sure] = odds[is_sure], False
    return Decider(
        text_exit=text_exit,
        stack=stacked.card,
        policy=fit_policy(answers, exits, truth),
        held_out_part=run.parts.put_arrays(
            flatten({"truth": truth, "item": cases.item} | decisions | doubts)
        ),
        least_closeness=least,
        known_class=known_class,
    )


def _for_same_cases(other: dict[str, Any], cases: HeldOut) -> tuple[TopK, np.ndarray]:
    """Another modality's held-out answers and odds. It may have held out fewer of the items."""
    known = pd.Index(pair_keys(other["item"], other["truth"]["view"]))
    rows = known.get_indexer(pair_keys(cases.item, cases.truth.view))
    top = TopK.concatenate([TopK(**other["cascade"]), TopK.empty(1)])
    return top[rows], other["known_odds"][rows]


def _exits(state: Level1) -> list[str]:
    cheap = [member.name for member in state.cards if member.is_cheap]
    if not any(isinstance(member, NetworkMember) for member in state.cards):
        # After the last trunk there is nothing left to save.
        cheap = [name for name in cheap if name not in list(state.trunks)[-1:]]
    return cheap[: min(MOST_EXITS, len(state.members) - 1)]


def held_out_answers(parts: Parts, decider: Decider) -> TopK:
    assert decider.held_out_part
    return TopK(**nest(parts.arrays(decider.held_out_part))["cascade"])


def _summary(
    run: Run, state: Level1, items: Items, stacks: dict[str, Stacked], deciders: dict[str, Decider]
) -> Summary:
    main, *others = state.modalities
    layers, truth, used = stacks[main].layers, stacks[main].cases.truth, deciders[main].policy.layer
    expected = {
        name: expected_accuracy(held_out_answers(run.parts, decider), stacks[name].cases.truth)
        for name, decider in deciders.items()
    }
    arrays = run.parts.arrays(str(deciders[main].held_out_part))
    held_out = read_held_out(arrays, "cascade", items.catalog.taxonomy)
    coverage = [Coverage(target=target, shares=held_out.shares(target)) for target in TARGETS]
    notes = [held_out.out_of_reach(row.target) for row in coverage if not row.shares[0][0]][:1]
    if others:
        rest = "; ".join(f"{name} alone, {expected[name][0]}" for name in others if name != BOTH)
        rest += f"; {BOTH}, {expected[BOTH][0]}" if BOTH in others else ""
        notes.append(f"These figures are for items with {main}. With {rest}.")
    notes += [*state.notes, *stacks[main].notes]
    if unused := [layer for layer in LAYERS[LAYERS.index(used) + 1 :] if layer in layers]:
        notes.append(
            f"The model uses {used}: {' and '.join(unused)} did not beat it on held-out items."
        )
    if once := ", ".join(stacks[main].card.trained_once):
        notes.append(f"Trained once, so in the model but not in these figures: {once}.")
    views = [truth.view == view for view in range(items.folds.views)]
    return Summary(
        items=len(items.catalog),
        views=["unfamiliar", "familiar"] if len(views) > 1 else ["held out"],
        layers={
            name: [float((top.best == truth.labels)[v].mean()) for v in views]
            for name, top in layers.items()
        },
        expected=expected[main],
        coverage=coverage,
        notes=notes,
    )


def report_held_out(run: Run, card: ModelCard, state: Level1, items: Items) -> None:
    write_report(run.path / "report.html", held_out_findings(run, card, state, items))


def held_out_findings(run: Run, card: ModelCard, state: Level1, items: Items) -> Findings:
    """Each item is shown as its own modality answered it."""
    numbers, decided, blended = [], [], []
    for name, own in route(items.catalog.parts, card.deciders).items():
        cases = held_out_cases(run, state.of_modality(name), items)
        shown = np.isin(cases.item, own)
        numbers.append(np.stack([cases.item, cases.truth.view])[:, shown])
        decided.append(held_out_answers(run.model, card.deciders[name])[shown])
        blended.append(cases.answers["blend"][shown])
    item, view = np.hstack(numbers)
    can_be_held_out = items.catalog.groups_per_class()[items.catalog.labels[item]] > 1
    return Findings(
        title="Held-out results",
        summary=card.summary,
        layer=card.policy.layer,
        weights=card.stack.weights,
        catalog=items.catalog,
        hashes=items.scan.hashes,
        skipped=items.scan.skipped,
        curves={member.card.name: member.curve for member in state.members if member.curve},
        item=item,
        view=view,
        decided=TopK.concatenate(decided),
        by_members=TopK.concatenate(blended),
        judged=(view == view.max()) & can_be_held_out,
    )
