"""Retrieval on classes that training never saw, and search speed beside faiss."""

import shutil
import timeit
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import faiss
import numpy as np
import pandas as pd
import typer

import taxostack
from benchmarks.measure import TAXOSTACK, kept, markdown, timed
from taxostack_core.numeric.vectors import nearest, unit_length

TEST_ITEMS_PER_CLASS, MOST_PHOTOS = 15, 1_400
KINDS = ["backbone", "teacher", "pooled", "direct", "relational", "distilled"]
Folders = Annotated[list[Path], typer.Argument(help="Each has a train.csv and a test.csv.")]
app = typer.Typer()


def halves(data: Path, folder: Path) -> Path:
    """Training items of half the classes, with labels, and of the others, without.

    The queries are test items of those others, so no fit sees them.
    """

    def shuffled(split: str) -> pd.DataFrame:
        table = pd.read_csv(data / f"{split}.csv", dtype=str).dropna(subset="image")
        table["image"] = [str(data.absolute() / path) for path in table.image]
        table["id"] = table.get("id", table.image)
        order = table.id.drop_duplicates().sample(frac=1, random_state=0)
        table = table.set_index("id").loc[order].reset_index()
        return table.assign(place=table.groupby("label").id.transform(lambda i: i.factorize()[0]))

    def write(table: pd.DataFrame, name: str) -> None:
        table = table.sort_values("place", kind="stable").head(MOST_PHOTOS)
        table.drop(columns="place").to_csv(folder / f"{name}.csv", index=False)

    folder.mkdir(parents=True, exist_ok=True)
    train, test = shuffled("train"), shuffled("test")
    seen = sorted(set(train.label))[::2]
    leaves = [label.split(" > ")[-1] for label in seen]
    unseen, queries = (t[~t.label.str.split(" > ").str[-1].isin(leaves)] for t in (train, test))
    write(train[train.label.isin(seen)], "seen")
    write(unseen.drop(columns="label"), "unlabelled")
    write(queries[queries.place < TEST_ITEMS_PER_CLASS], "queries")
    return folder


@app.command()
def retrieval(work: Path, data: Folders, seeds: int = 3) -> None:
    """A data set's fits share one run, and so the frozen blocks and each seed's fine-tuning."""
    rows, warm = [], None

    def measure(folder: Path, seed: int, is_given: bool, with_text: bool) -> dict[str, Any]:
        nonlocal warm
        others, run = folder / "unlabelled.csv" if is_given else None, folder / "run"
        settings = {"seed": seed, "photos_only": not with_text}
        taxostack.embed.fit(folder / "seen.csv", run, unlabelled=others, **settings)
        warm = (encoder := taxostack.Embedder(run, warm=warm)).runtime
        return encoder.evaluate(folder / "queries.csv")

    for source in data:
        folder = halves(source, work / "embeddings" / source.name)
        has_text = "title" in pd.read_csv(folder / "seen.csv", nrows=0)
        cases = [(given, text) for text in {False, has_text} for given in (True, False)]
        for seed, (given, text) in ((seed, case) for seed in range(seeds) for case in cases):
            name = f"embed-{source.name}-{seed}-{given}-{text}"
            scores = kept(work, name, partial(measure, folder, seed, given, text))["mp_at_5"]
            title = source.name + (", with text" if text else "")
            rows.append({"unlabelled": given, "data": title} | scores)
    means = pd.DataFrame(rows).groupby(["unlabelled", "data"])[KINDS].mean()
    print(markdown(means.map("{:.3f}".format).reset_index().to_dict("records")))


@app.command()
def hurried(work: Path, data: Path, time_limit: str = "3m") -> None:
    """One whole command, with nothing cached."""
    folder = halves(data, work / "embeddings" / data.name)
    shutil.rmtree(run := folder / "hurried", ignore_errors=True)
    sets = folder / "seen.csv", "--unlabelled", folder / "unlabelled.csv"
    print(timed(*TAXOSTACK, "embed", "fit", *sets, "--out", run, "--time-limit", time_limit))
    print(timed(*TAXOSTACK, "embed", "evaluate", run, folder / "queries.csv", "--json"))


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
