"""Turns held-out answers into a finished model: its policy, its expected accuracy, its report."""

import numpy as np

from features.lookup import APPEARANCE
from pipelines.fitting.held_out import HeldOut
from pipelines.fitting.state import Level1
from pipelines.fitting.succession import replace_model
from pipelines.fitting.upper_levels import Stacked
from pipelines.model.card import ModelCard
from pipelines.model.evidence import with_familiarity
from pipelines.model.thumbnails import Thumbnails
from pipelines.report.findings import Findings
from pipelines.report.page import write_report
from pipelines.report.summary import Estimate, Summary, estimate
from stacking.policy import LAYERS, Truth, fit_policy, nested_decisions
from stacking.statistics import chance_agreement
from taxostack_core.data.items import Items
from taxostack_core.numeric.topk import TopK
from taxostack_core.store.files import flatten
from taxostack_core.store.run_store import Run

# This share of unfamiliar held-out items would be called unlike anything seen.
NOVEL_SHARE = 0.01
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


def publish(run: Run, state: Level1, items: Items, stacked: Stacked) -> ModelCard:
    stack, cases, layers, notes = stacked.card, stacked.cases, stacked.layers, stacked.notes
    truth, catalog = cases.truth, items.catalog
    cheap = [member.name for member in state.cards if member.is_cheap]
    exits = cheap[: min(MOST_EXITS, len(state.members) - 1)]
    answers = {
        n: with_familiarity(layers[n], cases.lookup) for n in (*exits, *LAYERS) if n in layers
    }
    policy = fit_policy(answers, exits, truth)
    decisions = nested_decisions(answers, exits, truth, cases.fold)
    views = [truth.view == view for view in range(items.folds.views)]
    if unused := [layer for layer in LAYERS[LAYERS.index(policy.layer) + 1 :] if layer in layers]:
        others = " and ".join(unused)
        notes.append(f"The model uses {policy.layer}: {others} did not beat it on held-out items.")
    if once := ", ".join(stack.trained_once):
        notes.append(f"Trained once, so in the model but not in these figures: {once}.")
    summary = Summary(
        items=len(catalog),
        views=["unfamiliar", "familiar"] if len(views) > 1 else ["held out"],
        layers={
            name: [float((top.best == truth.labels)[v].mean()) for v in views]
            for name, top in layers.items()
        },
        expected=expected_accuracy(decisions["cascade"], truth),
        notes=notes,
    )
    card = ModelCard(
        labels=list(catalog.taxonomy.labels),
        paths=list(catalog.taxonomy.paths),
        columns=state.config.columns,
        side=items.scan.pixels.size,
        trunks={name: trunk.card for name, trunk in state.trunks.items()},
        members=state.cards,
        evidence=state.evidence,
        index_part=cases.index_part,
        stack=stack,
        placeholders=state.placeholders,
        policy=policy,
        held_out_part=run.parts.put_arrays(
            flatten({"truth": truth, "item": cases.item} | decisions)
        ),
        least_closeness=float(np.quantile(cases.lookup.closeness()[views[0]], NOVEL_SHARE)),
        summary=summary,
    )
    if bank := card.index(run.parts).banks.get(APPEARANCE):
        card.thumbnails_part = run.unit("thumbnails", cases.index_part, version=1).value(
            lambda: run.parts.put_arrays(vars(Thumbnails.of(bank, items.scan)))
        )
    replace_model(run, card)
    report_held_out(run, card, state, items, cases, decisions["cascade"])
    return card


def report_held_out(
    run: Run, card: ModelCard, state: Level1, items: Items, cases: HeldOut, decided: TopK
) -> None:
    findings = Findings(
        title="Held-out results",
        summary=card.summary,
        layer=card.policy.layer,
        weights=card.stack.weights,
        catalog=items.catalog,
        hashes=items.scan.hashes,
        skipped=items.scan.skipped,
        curves={member.card.name: member.curve for member in state.members if member.curve},
        item=cases.item,
        view=cases.truth.view,
        decided=decided,
        by_members=cases.answers["blend"],
        judged=(cases.truth.view == cases.truth.view.max())
        & (items.catalog.groups_per_class()[cases.truth.labels] > 1),
    )
    write_report(run.path / "report.html", findings)
