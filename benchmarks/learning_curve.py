"""What the learners gain from a larger sample, on a real network's scores."""

import json
from pathlib import Path

import typer

import taxostack
from benchmarks.autogluon import MOBILENET
from benchmarks.datasets import repeats

# As many as Fashion-MNIST's training photos make, once repeats are added.
ITEMS = 95_000
SAMPLES = (12_500, 50_000, 100_000)


def main(work: Path, fashion: Path) -> None:
    """Level 1 is fitted once. The items that are scored come from the training photos too."""
    splits = repeats(fashion.resolve(), work.resolve(), ITEMS)
    for sample in SAMPLES:
        config = {"trunks": [{"name": MOBILENET, "size": 64}], "stack": {"max_items": sample}}
        model = taxostack.fit(splits["train"], out=work / "learning-curve", config=config)
        layers = model.evaluate(splits["test"])["layers"]
        print(json.dumps({"stack_items": min(sample, len(splits["train"]))} | layers), flush=True)


if __name__ == "__main__":
    typer.run(main)
