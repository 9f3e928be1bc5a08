"""Retrieval on classes that training never saw, and search speed beside faiss."""

import shutil
import timeit
from pathlib import Path
from typing import Any

import faiss
import numpy as np
import pandas as pd
import typer

from benchmarks.datasets import prepare
from benchmarks.measure import TAXOSTACK, kept, markdown, timed
from taxostack_core.numeric.vectors import nearest, unit_length

TEST_PHOTOS_PER_CLASS = 15
app = typer.Typer()


def halves(data: Path) -> tuple[Path, Path]:
    """Training photos of half the classes, and test photos of the other half."""
    train, test = (pd.read_csv(data / f"{split}.csv") for split in ("train", "test"))
    seen = sorted(set(train.label))[::2]
    leaves = [label.split(" > ")[-1] for label in seen]
    unseen = test[~test.label.str.split(" > ").str[-1].isin(leaves)].sample(frac=1, random_state=0)
    train[train.label.isin(seen)].to_csv(data / "seen.csv", index=False)
    unseen.groupby("label").head(TEST_PHOTOS_PER_CLASS).to_csv(data / "unseen.csv", index=False)
    return data / "seen.csv", data / "unseen.csv"


@app.command()
def retrieval(work: Path, grocery: Path, caltech: Path, seeds: int = 3) -> None:
    """One fit a seed, on both data sets together."""
    sets = {
        name: halves(prepare(name, source, work))
        for name, source in (("grocery", grocery), ("caltech", caltech))
    }

    def measure(seed: int) -> dict[str, Any]:
        run, settings = work / "runs" / f"embed-{seed}", work / "seed.toml"
        shutil.rmtree(run, ignore_errors=True)
        settings.write_text(f"seed = {seed}")
        training = [seen for seen, _ in sets.values()]
        cost = timed(
            *TAXOSTACK,
            "embed",
            "fit",
            *training,
            "--out",
            run,
            "--time-limit",
            "10m",
            "--config",
            settings,
        )
        return cost | {
            name: timed(*TAXOSTACK, "embed", "evaluate", run, unseen, "--json")
            for name, (_, unseen) in sets.items()
        }

    results = [
        kept(work, f"embed-{seed}", lambda seed=seed: measure(seed)) for seed in range(seeds)
    ]
    print("Seconds:", [round(result["seconds"]) for result in results])
    for metric in ("mp_at_5", "recall_at_1", "map_at_r"):
        tables = {name: pd.DataFrame(result[name][metric] for result in results) for name in sets}
        print(
            markdown(
                [
                    {metric: name} | table.mean().map("{:.3f}".format).to_dict()
                    for name, table in tables.items()
                ]
            )
        )


@app.command()
def search(queries: int = 5_000, vectors: int = 200_000) -> None:
    random = np.random.default_rng(0)
    asked, known = (
        unit_length(random.standard_normal((count, 64), np.float32)) for count in (queries, vectors)
    )
    index = faiss.IndexFlatIP(64)
    index.add(known)
    for name, work in (
        ("taxostack", lambda: nearest(asked, known, 5)),
        ("faiss", lambda: index.search(asked, 5)),
    ):
        print(f"{name}: {min(timeit.repeat(work, number=1, repeat=3)):.2f} s")
    print(f"Equal results: {(nearest(asked, known, 5)[0] == index.search(asked, 5)[1]).mean():.2%}")


if __name__ == "__main__":
    app()
