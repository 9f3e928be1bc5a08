"""Turns held-out answers into a finished model: its policy, its expected accuracy, its report."""

from contextlib import suppress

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
from pipelines.thumbnails import Thumbnails
from stacking.policy import LAYERS, Truth, fit_policy, nested_decisions
from stacking.statistics import effective_count, wilson_interval
from taxostack_core.errors import UserError
from taxostack_core.progress import say
from taxostack_core.run_store import Run
from taxostack_core.storage import flatten
from taxostack_core.topk import TopK

# This share of unfamiliar held-out items would be called unlike anything seen.
NOVEL_SHARE = 0.01


def estimate(correct: np.ndarray, groups: np.ndarray) -> Estimate:
    low, high = wilson_interval(float(correct.mean()), effective_count(correct, groups))
    return Estimate(accuracy=float(correct.mean()), low=low, high=high)


def held_out_arrays(truth: Truth, decisions: dict[str, TopK]) -> dict[str, np.ndarray]:
    """What a precision target is checked against."""
    return flatten({"truth": truth, **decisions})


def publish(
    run: Run,
    state: Level1,
    items: Items,
    cases: HeldOut,
    stack: StackCard,
    layers: dict[str, TopK],
    notes: list[str],
) -> ModelCard:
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
    if once := [name for name in state.members.names if name not in layers]:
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
        expected=[
            estimate((decisions["cascade"].best == truth.labels)[v], truth.groups[v]) for v in views
        ],
        notes=notes,
    )
    bank = Memory.from_arrays(run.parts.arrays(cases.memory_part), state.config.evidence).banks.get(
        LOOKS
    )
    card = ModelCard(
        labels=list(catalog.taxonomy.labels),
        paths=list(catalog.taxonomy.paths),
        columns=state.config.columns,
        members=state.members,
        evidence=state.config.evidence,
        memory_part=cases.memory_part,
        stack=stack,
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
    with suppress(UserError, OSError):
        if added := run.model.load(ModelCard).added_items:
            say(
                f"The new model replaces one to which {added:,} items were added. It knows "
                "its DATA alone."
            )
    run.model.publish(card, run.parts)
    findings = Findings(
        title="Held-out results",
        summary=summary,
        layer=policy.layer,
        weights=stack.weights,
        catalog=catalog,
        hashes=items.scan.hashes,
        skipped=items.scan.skipped,
        curves=state.curves,
        item=cases.item,
        view=truth.view,
        decided=decisions["cascade"],
        by_members=layers["blend"],
    )
    write_report(run.path / "report.html", findings)
    return card
