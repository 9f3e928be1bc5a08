"""Levels 2 and 3 and prediction at Cdiscount's size, on simulated scores."""

import json
import resource
import shutil
import sys
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer

from benchmarks.measure import timed
from benchmarks.simulation import Simulated, record_level1, shape_of, simulate
from pipelines.fitting.state import Level1
from pipelines.model.evidence import member_answers, with_familiarity
from pipelines.model.predictor import Predictor
from pipelines.model.rows import Decided, prediction_rows
from taxostack_core.config import load_config
from taxostack_core.numeric import ragged
from taxostack_core.runtime.allocator import keep_freed_memory
from taxostack_core.runtime.processes import in_child
from taxostack_core.store.files import flatten, write_arrays
from taxostack_core.store.output import write_table
from taxostack_core.store.run_store import claim_run

FULL_SIZE, FULL_TEST_SIZE, CLASSES = 7_069_896, 1_768_182, 5_270
ITEMS_AT_ONCE = 20_000


def class_sizes(counts: Path | None) -> np.ndarray:
    """Without the real counts, sizes that are about as uneven."""
    if counts:
        return pd.read_csv(counts, header=None)[1].to_numpy()
    return np.random.default_rng(0).lognormal(0, 1.95, CLASSES)


def simulate_split(items: int, sizes: np.ndarray) -> tuple[Simulated, Simulated, dict, dict]:
    """Items to fit and to predict, the evidence settings for them, and the shape of them all."""
    test_items = round(items * FULL_TEST_SIZE / FULL_SIZE)
    window = max(round(50_000 * items / FULL_SIZE), 100)
    data = simulate(items + test_items, sizes, run_length=2 * window)
    is_test = np.isin(np.arange(items + test_items), ragged.sample(items + test_items, test_items))
    train, test = (data.take(np.flatnonzero(mask)) for mask in (~is_test, is_test))
    return train, test, {"id_prior": True, "id_window": window}, shape_of(data)


def prepare(run: Path, items: int, counts: Path | None, config: Path | None) -> dict[str, float]:
    sizes = class_sizes(counts)
    train, test, evidence, shape = simulate_split(items, sizes)
    settings = load_config(config, evidence=evidence)
    with claim_run(run, create=True) as claimed:
        # Units left by an earlier run would make this one look quick.
        shutil.rmtree(claimed.units, ignore_errors=True)
        record_level1(claimed, train, len(sizes), settings)
    write_arrays(run / "test", flatten(test))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return shape | {"peak_gib": peak}


def sample_for_learners(run: Path, stack_items: int) -> None:
    with claim_run(run) as claimed:
        state = Level1.of(claimed)
        state.plan.stack_items = stack_items
        claimed.record("level1", state)


def predict(run: Path) -> None:
    """The predictor's own steps, from the point where the networks have spoken."""
    keep_freed_memory()
    model, test = Predictor(run), Simulated.load(run / "test")
    observed, labels = test.observed, test.labels
    totals = Counter()

    def frames() -> Iterator[pd.DataFrame]:
        for items in ragged.chunks(len(labels), ITEMS_AT_ONCE):
            part = observed.take(items)
            lookup, policy = model.index.look_up(part), model.card.policy
            layers = member_answers(part) | model.stack.layers(part, lookup)
            layers["final"] = policy.decide(
                {policy.layer: with_familiarity(layers[policy.layer], lookup)}, False
            )
            totals.update({name: (top.best == labels[items]).sum() for name, top in layers.items()})
            totals["confidence"] += float(layers["final"].scores[:, 0].sum())
            decided = replace(Decided.empty(len(items)), top=layers["final"])
            yield prediction_rows(
                pd.Index(part.id_numbers), decided, model.taxonomy, 1, None, False
            )

    write_table(run / "predictions.parquet", frames())
    print(json.dumps({name: round(total / len(labels), 5) for name, total in totals.items()}))


def fit_and_predict(run: Path) -> dict[str, Any]:
    """Each step is a process of its own, as from the command line."""
    commands = {
        "level2": ("pipelines.level2", run),
        "level3": ("pipelines.level3", run),
        "predict": ("benchmarks.scale", "--predict-only", "--run", run),
    }
    steps = {name: timed(sys.executable, "-m", *command) for name, command in commands.items()}
    return steps | {
        "seconds": sum(step["seconds"] for step in steps.values()),
        "peak_gib": max(step["peak_gib"] for step in steps.values()),
        "report_mb": (run / "report.html").stat().st_size / 1e6,
    }


def main(
    items: Annotated[int, typer.Option(min=1_000)] = FULL_SIZE,
    counts: Annotated[
        Path | None, typer.Option(exists=True, help="product_count_by_category_id.csv")
    ] = None,
    stack_items: Annotated[
        list[int] | None, typer.Option(help="Repeat this for a learning curve.")
    ] = None,
    config: Path | None = None,
    run: Annotated[Path | None, typer.Option(help="Keep the run in this folder.")] = None,
    predict_only: Annotated[bool, typer.Option(hidden=True)] = False,
) -> None:
    """Prints a line of JSON for the simulation, and one for each fit."""
    if predict_only:
        return predict(run)
    with TemporaryDirectory(prefix="scale-", dir=".") as folder:
        run, started = run or Path(folder), time.perf_counter()
        shape = in_child(prepare, run, items, counts, config)
        print(json.dumps({"simulated": shape | {"seconds": time.perf_counter() - started}}))
        for sample in stack_items or [load_config(config).stack.max_items]:
            sample_for_learners(run, sample)
            print(json.dumps({"stack_items": sample} | fit_and_predict(run)), flush=True)


if __name__ == "__main__":
    typer.run(main)
