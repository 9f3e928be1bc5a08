"""Accuracy with titles, descriptions and prices, beside the recipe and AutoGluon."""

from pathlib import Path
from typing import Any

import pandas as pd
import typer

from benchmarks.accuracy import ablation, percent, precision
from benchmarks.autogluon import CONVNEXT, MOBILENET, autogluon
from benchmarks.cases import Case
from benchmarks.datasets import prepare
from benchmarks.measure import markdown

LIMITS = {"listings": (300, 30), "myntra": (300,)}
# Myntra's photos are 60 x 80 pixels.
RECIPE_SIZES = {"listings": 224, "myntra": 64}
ALONE = {"listings": ("text", "photos"), "myntra": ("text",)}
LEFT_OUT = {"text": ["image"], "photos": ["title", "description", "price"]}


def alone(case: Case, part: str) -> Case:
    """The same set without its other parts. Its test file also stands beside the whole set's."""
    folder = case.data.with_name(f"{case.data.name}-{part}")
    folder.mkdir(exist_ok=True)
    for split in ("train", "test"):
        table = pd.read_csv(case.data / f"{split}.csv", dtype=str, keep_default_na=False)
        table = table.drop(columns=LEFT_OUT[part], errors="ignore").drop_duplicates()
        table.to_csv(folder / f"{split}.csv", index=False)
    table.to_csv(case.data / f"test-{part}.csv", index=False)
    return Case(folder, case.seconds)


def timed_result(result: dict[str, Any]) -> str:
    return f"{percent(result['accuracy'])} in {result['seconds']:.0f} s"


def headline(case: Case, python: Path | None) -> dict[str, Any]:
    fit, test = case.fit(), case.test()
    row = {
        "Case": case.name,
        "taxostack": timed_result(fit | {"accuracy": test["accuracy"]}),
        "Top level": percent(test["accuracy_by_level"][0]),
        "Mean confidence": percent(test["mean_confidence"]),
        "GiB": f"{fit['peak_gib']:.1f}",
    }
    if case.seconds == LIMITS[case.data.name][0]:
        recipe = case.probe(CONVNEXT, RECIPE_SIZES[case.data.name], "recipe")
        row |= {"Recipe": timed_result(recipe), "Its top level": percent(recipe["top_level"])}
        if python:
            row["AutoGluon"] = timed_result(autogluon(python, case.data, case.seconds, MOBILENET))
    return row


def missing_parts(case: Case, part: str) -> dict[str, Any]:
    own, whole = alone(case, part).test(), case.test(f"test-{part}")
    return {
        "Case": f"{case.name}, {part}",
        "Accuracy": percent(whole["accuracy"]),
        "Mean confidence": percent(whole["mean_confidence"]),
        "Fitted on that alone": percent(own["accuracy"]),
    }


def main(
    work: Path,
    listings: Path | None = None,
    myntra: Path | None = None,
    autogluon_python: Path | None = None,
) -> None:
    """Results are kept in WORK, so a second call does only what is missing."""
    sources = {"listings": listings, "myntra": myntra}
    data = {name: prepare(name, source, work) for name, source in sources.items() if source}
    cases = [Case(folder, seconds) for name, folder in data.items() for seconds in LIMITS[name]]
    for table in (ablation, precision):
        print(markdown([table(case) for case in cases]))
    longest = {name: Case(folder, LIMITS[name][0]) for name, folder in data.items()}
    print(markdown([missing_parts(longest[name], part) for name in data for part in ALONE[name]]))
    print(markdown([headline(case, autogluon_python) for case in cases]))


if __name__ == "__main__":
    typer.run(main)
