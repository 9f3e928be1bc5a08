"""The default model's speed of prediction and its size, beside the probe or the recipe."""

from pathlib import Path
from typing import Any

import pandas as pd
import typer

from benchmarks.accuracy import percent
from benchmarks.autogluon import CONVNEXT
from benchmarks.cases import Case, predict
from benchmarks.datasets import prepare
from benchmarks.measure import markdown
from benchmarks.speed import first_rows

LIMITS = {"grocery": 600, "caltech": 600, "listings": 300}


def on_test(case: Case) -> pd.DataFrame:
    return predict(case.run, case.data / "test.csv")


def compared(case: Case) -> dict[str, Any]:
    """Start-up is timed on one row and taken off. The peer's is part of its fit."""

    def measure() -> dict[str, Any]:
        one, rows = predict(case.run, first_rows(case.data, 1)), on_test(case)
        seconds = rows.attrs["seconds"] - one.attrs["seconds"]
        size = sum(file.stat().st_size for file in (case.run / "model").iterdir())
        return {
            "items": len(rows),
            "seconds": seconds,
            "accuracy": rows.correct.mean(),
            "size": size,
        }

    fit, ours = case.fit(), case.kept("prediction", measure)
    peer = case.probe(CONVNEXT, 224, "recipe" if case.data.name == "listings" else "linear_probe")
    hurried = Case(case.data, round(peer["seconds"] / 2))
    quick = hurried.fit()["seconds"]
    early = hurried.kept("accuracy", lambda: {"accuracy": on_test(hurried).correct.mean()})
    return {
        "Case": case.name,
        "Fit": f"{percent(ours['accuracy'])} in {fit['seconds']:.0f} s",
        "Items a second": f"{ours['items'] / ours['seconds']:.1f}",
        "Peer's fit": f"{percent(peer['accuracy'])} in {peer['seconds']:.0f} s",
        "Peer's items a second": f"{ours['items'] / peer['predict_seconds']:.1f}",
        "Ratio": f"{peer['predict_seconds'] / ours['seconds']:.2f}",
        "MB": round(ours["size"] / 1e6),
        "Given half the peer's time": f"{percent(early['accuracy'])} in {quick:.0f} s",
    }


def main(
    work: Path,
    grocery: Path | None = None,
    caltech: Path | None = None,
    listings: Path | None = None,
) -> None:
    sources = {"grocery": grocery, "caltech": caltech, "listings": listings}
    cases = [Case(prepare(n, source, work), LIMITS[n]) for n, source in sources.items() if source]
    print(markdown(list(map(compared, cases))))


if __name__ == "__main__":
    typer.run(main)
