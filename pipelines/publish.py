"""Turns held-out answers into a finished model: its policy, its expected accuracy, its report."""

from dataclasses import dataclass

import numpy as np

from features.memory import Memory
from features.recall import LOOKS
from pipelines.card import Estimate, ModelCard, StackCard, Summary
from pipelines.evidence import with_familiarity
from pipelines.held_out import HeldOut
from pipelines.items import Items
from pipelines.report.findings import Findings
from pipelines.report.page import write_report
from pipelines.state import Level1
from pipelines.succession import replace_model
from pipelines.thumbnails import Thumbnails
from stacking.policy import LAYERS, Truth, fit_policy, nested_decisions
from stacking.statistics import chance_agreement, wilson_interval
from taxostack_core.run_store import Run
from taxostack_core.storage import flatten
from taxostack_core.topk import TopK

# This share of unfamiliar held-out items would be called unlike anything seen.
NOVEL_SHARE = 0.01


@dataclass(frozen=True)
class Stacked:
    """The fitted trees, and every member's and layer's answer for each held-out case."""

    card: StackCard
    cases: HeldOut
    layers: dict[str, TopK]
    notes: list[str]


def estimate(accuracy: float, count: float) -> Estimate:
    low, high = wilson_interval(accuracy, count)
    return Estimate(accuracy=accuracy, low=low, high=high)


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


def held_out_arrays(truth: Truth, decisions: dict[str, TopK]) -> dict[str, np.ndarray]:
    """What a precision target is checked against."""
    return flatten({"truth": truth, **decisions})


def publish(run: Run, state: Level1, items: Items, stacked: Stacked) -> ModelCard:
    stack, cases, layers, notes = stacked.card, stacked.cases, stacked.layers, stacked.notes
    truth, catalog = cases.truth, items.catalog
    exits = state.members.exits
    answers = {
        n: with_familiarity(layers[n], cases.recall) for n in (*exits, *LAYERS) if n in layers
    }
    policy = fit_policy(answers, exits, truth)
    decisions = nested_decisions(answers, exits, truth, cases.fold)
    views = [truth.view == view for view in range(items.folds.views)]
    if unused := [layer for layer in LAYERS[LAYERS.index(policy.layer) + 1 :] if layer in layers]:
        notes = [
            *notes,
            f"The model uses {policy.layer}: {' and '.join(unused)} did not beat it on "
            "held-out items.",
        ]
    if once := stack.trained_once:
        notes = [
            *notes,
            f"Trained once, so in the model but not in these figures: {', '.join(once)}.",
        ]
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
    bank = Memory.from_arrays(run.parts.arrays(cases.memory_part), state.config.evidence).banks.get(
        LOOKS
    )
    card = ModelCard(
        labels=list(catalog.taxonomy.labels),
        paths=list(catalog.taxonomy.paths),
        columns=state.config.columns,
        members=state.members.model_copy(deep=True),
        evidence=state.config.evidence,
        memory_part=cases.memory_part,
        stack=stack,
        placeholders=state.placeholders,
        policy=policy,
        held_out_part=run.parts.put_arrays(
            held_out_arrays(truth, decisions) | {"item": cases.item}
        ),
        least_closeness=float(np.quantile(cases.recall.closeness()[views[0]], NOVEL_SHARE)),
        summary=summary,
    )
    if bank:
        card.thumbnails_part = run.unit("thumbnails", cases.memory_part).value(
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
        curves=state.curves,
        item=cases.item,
        view=cases.truth.view,
        decided=decided,
        by_members=cases.answers["blend"],
        judged=(cases.truth.view == cases.truth.view.max())
        & (items.catalog.groups_per_class()[cases.truth.labels] > 1),
    )
    write_report(run.path / "report.html", findings)
