"""Levels 2 and 3 and prediction at Cdiscount's size, on simulated scores."""

import json
import shutil
import sys
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer

from benchmarks.measure import timed
from benchmarks.simulation import record_level1, simulate
from pipelines.evidence import member_answers, with_familiarity
from pipelines.held_out import read_labelled, write_labelled
from pipelines.prediction.predictor import Predictor
from pipelines.prediction.rows import Decided, prediction_rows
from taxostack_core import ragged
from taxostack_core.config import load_config
from taxostack_core.output import write_table
from taxostack_core.run_store import claim_run
from taxostack_core.workers import in_child, keep_freed_memory

FULL_SIZE, FULL_TEST_SIZE, CLASSES = 7_069_896, 1_768_182, 5_270
ITEMS_AT_ONCE = 20_000


def class_sizes(counts: Path | None) -> np.ndarray:
    return (
        pd.read_csv(counts, header=None)[1].to_numpy()
        if counts
        else 1 / np.arange(20, CLASSES + 20)
    )


def prepare(
    run: Path, items: int, counts: Path | None, stack_items: int, config: Path | None
) -> None:
    sizes, test_items = class_sizes(counts), round(items * FULL_TEST_SIZE / FULL_SIZE)
    window = max(round(50_000 * items / FULL_SIZE), 100)
    data = simulate(items + test_items, sizes, run_length=2 * window)
    is_test = np.isin(np.arange(items + test_items), ragged.sample(items + test_items, test_items))
    settings = load_config(config, stack={"max_items": stack_items})
    settings = settings.changed(evidence={"id_prior": True, "id_window": window})
    shutil.rmtree(run, ignore_errors=True)
    with claim_run(run, create=True) as claimed:
        record_level1(claimed, data.take(np.flatnonzero(~is_test)), len(sizes), settings)
    test = data.take(np.flatnonzero(is_test))
    write_labelled(run / "test", test.observed, test.labels)


def predict(run: Path) -> None:
    """The predictor's own steps, from the point where the networks have spoken."""
    keep_freed_memory()
    model, (observed, labels) = Predictor(run), read_labelled(run / "test")
    right: dict[str, float] = {}

    def frames():
        for items in ragged.chunks(len(labels), ITEMS_AT_ONCE):
            part = observed.take(items)
            recall, policy = model.memory.recall(part), model.card.policy
            layers = member_answers(part) | model.stack.layers(part, recall)
            layers["final"] = policy.decide(
                {policy.layer: with_familiarity(layers[policy.layer], recall)}, False
            )
            for name, top in layers.items():
                right[name] = right.get(name, 0) + (top.best == labels[items]).sum() / len(labels)
            right["confidence"] = right.get("confidence", 0) + float(
                layers["final"].scores[:, 0].sum()
            ) / len(labels)
            decided = Decided(layers["final"], np.zeros(len(items), bool))
            yield prediction_rows(pd.Index(part.id_numbers), decided, model.taxonomy, None, 1)

    write_table(run / "predictions.parquet", frames())
    print(json.dumps({name: round(value, 4) for name, value in right.items()}))


def main(
    items: int = FULL_SIZE,
    counts: Annotated[Path | None, typer.Option(help="product_count_by_category_id.csv")] = None,
    stack_items: Annotated[
        int, typer.Option(help="Vary this for a learning curve.")
    ] = load_config().stack.max_items,
    config: Path | None = None,
    run: Path = Path("scale-run"),
    predict_only: Annotated[bool, typer.Option(hidden=True)] = False,
) -> None:
    if predict_only:
        return predict(run)
    if run.exists():
        with claim_run(run, create=True):  # Refuses a folder that is not a run.
            pass
    in_child(prepare, run, items, counts, stack_items, config)
    steps = {
        level: timed(sys.executable, "-m", f"pipelines.{level}", run)
        for level in ("level2", "level3")
    }
    steps["predict"] = timed(
        sys.executable, "-m", "benchmarks.scale", "--predict-only", "--run", run
    )
    total = {
        "seconds": sum(s["seconds"] for s in steps.values()),
        "peak_gib": max(s["peak_gib"] for s in steps.values()),
    }
    print(
        json.dumps(
            steps | {"total": total, "report_mb": (run / "report.html").stat().st_size / 1e6}
        )
    )


if __name__ == "__main__":
    typer.run(main)
