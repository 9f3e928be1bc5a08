"""Simulated relistings beside imagededup, the comparison's weights, and the search at scale."""

import time
from functools import partial
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import typer
from sklearn.linear_model import LogisticRegression

from benchmarks.embeddings import Folders
from benchmarks.measure import PEERS, TAXOSTACK, kept, markdown, timed
from benchmarks.relisting import plant
from pipelines.duplicates import candidates
from pipelines.duplicates.candidates import WIDTH, near_pairs
from pipelines.duplicates.comparison import SAME_COLOUR, SAME_SHAPE
from pipelines.duplicates.finder import measured_pairs
from taxostack_core.numeric.pairs import pair_keys
from taxostack_core.numeric.vectors import unit_length
from taxostack_core.readers import read_catalog

app = typer.Typer()


def fewest_misses(similarity: np.ndarray, is_copy: np.ndarray, precision: float) -> int:
    """At the best threshold, chosen with the answers, at which so many pairs are right."""
    pairs = np.triu_indices(len(similarity), 1)
    levels, level = np.unique(-similarity[pairs].round(5), return_inverse=True)
    listed, right = (np.bincount(level, w, len(levels)).cumsum() for w in (None, is_copy[pairs]))
    return int(right[-1] - right[right >= precision * listed].max(initial=0))


@app.command()
def planted(work: Path, peer_python: Path, data: Folders, photos: int = 1_000) -> None:
    """On test photos. Any listed pair that was not planted counts as wrong."""

    def measure(source: Path) -> dict[str, Any]:
        folder = work / "duplicates" / source.name
        truth = plant(source / "test.csv", folder, photos, seed=1).sort_values("id")
        cost = timed(*TAXOSTACK, "duplicates", folder / "items.csv", "--out", folder / "found.csv")
        run_peer = partial(timed, peer_python, PEERS / "imagededup_run.py", folder)
        peer = kept(work, f"imagededup-{source.name}", run_peer)["methods"]
        group = truth.id.map(pd.read_csv(folder / "found.csv").set_index("id").group).to_numpy()
        original = pd.factorize(truth.original)[0]
        is_copy, is_listed = (np.triu(v[:, None] == v, 1) for v in (original, group))
        precision = (right := (is_copy & is_listed).sum()) / is_listed.sum()
        # Real duplicates among the originals would leave a peer no threshold at all near 100%.
        strict, loose = (
            {m: fewest_misses(np.load(folder / f"{m}.npy"), is_copy, least) for m in peer}
            for least in (min(precision, 0.98), 0.9)
        )
        return {
            "Data": source.name,
            "Photos": len(truth),
            "Copies": int(is_copy.sum()),
            "Found": f"{right / is_copy.sum():.1%}",
            "Pairs right": f"{precision:.1%}",
            "Seconds": round(cost["seconds"]),
            "Misses": int(is_copy.sum() - right),
            "imagededup's": "{1} ({0})".format(*min(strict.items(), key=itemgetter(1))),
            "At 90% right": "{1} ({0})".format(*min(loose.items(), key=itemgetter(1))),
        }

    print(markdown([kept(work, f"duplicates-{d.name}", partial(measure, d)) for d in data]))


@app.command()
def weights(work: Path, data: Folders, variants: Path, photos: int = 1_200) -> None:
    """On training photos. `variants` has one product in several colours, which sets that test."""

    def pairs_of(source: Path) -> pd.DataFrame:
        folder = work / "duplicates-training" / source.name
        original = plant(source / "train.csv", folder, photos, seed=0).set_index("id").original
        with TemporaryDirectory() as scratch:
            catalog = read_catalog(folder / "items.csv", labelled=False)
            scanned, pairs = measured_pairs(catalog, Path(scratch))
        first = np.unique(scanned.photo, return_index=True)[1]
        of_photo = original[scanned.catalog.ids[first]].to_numpy()
        pairs["is_copy"] = of_photo[pairs.one] == of_photo[pairs.other]
        return pairs

    def fitted(pairs: pd.DataFrame, test: dict[str, float]) -> LogisticRegression:
        model = LogisticRegression(alpha=1 / 3, max_iter=1000).fit(
            pairs[list(test)[:-1]], pairs.is_copy
        )
        print(
            dict(zip(test, np.append(model.coef_, model.intercept_).round(1).tolist(), strict=True))
        )
        return model

    others, coloured = pd.concat(map(pairs_of, data)), pairs_of(variants)
    shape = fitted(pd.concat([others, coloured[coloured.is_copy]]), SAME_SHAPE)
    is_close = shape.decision_function(coloured[shape.feature_names_in_]) > -2
    fitted(pd.concat([others[others.is_copy], coloured[is_close]]), SAME_COLOUR)


@app.command()
def search(sizes: list[int], cosine: float = 0.85, cuttings: int = candidates.CUTTINGS) -> None:
    """Simulated vectors, of which one in a hundred has a copy at the `cosine`."""
    candidates.CUTTINGS = cuttings
    random, spread = np.random.default_rng(0), np.arange(1, WIDTH + 1, dtype=np.float32) ** -0.4

    def drawn(count: int) -> np.ndarray:
        return unit_length(random.standard_normal((count, WIDTH), np.float32) * spread)

    for size in sizes:
        vectors, copies = drawn(size), np.arange(size // 100)
        moved = vectors[copies] + np.sqrt(cosine**-2 - 1) * drawn(len(copies))
        vectors[copies + len(copies)] = unit_length(moved)
        start = time.perf_counter()
        found, seconds = near_pairs(vectors.astype(np.float16)), time.perf_counter() - start
        is_found = np.isin(pair_keys(copies, copies + len(copies)), pair_keys(*found.T))
        print(f"{size:,} photos: {seconds:.0f} s, {is_found.mean():.1%} of the copies paired")


if __name__ == "__main__":
    app()
