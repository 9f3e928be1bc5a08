"""Large synthetic files through the product's own commands."""

import json
import os
import sys
from collections.abc import Iterable
from operator import itemgetter
from pathlib import Path
from string import ascii_lowercase
from tempfile import TemporaryDirectory

import bson
import numpy as np
import pandas as pd
import typer

from benchmarks.measure import TAXOSTACK, timed
from benchmarks.scale import CLASSES, class_sizes, simulate_split
from benchmarks.simulation import FIRST_CLASS_ID, NETWORKS, PHOTO_COUNT_SHARES, Simulated
from taxostack_core.numeric import ragged
from taxostack_core.numeric.topk import TOP
from taxostack_core.runtime.processes import in_child
from taxostack_core.store.output import write_table

app = typer.Typer()
# 58 GB over 12.4 million photos.
PHOTO_BYTES = 4_700
INDEX = "import sys; from taxostack_core.readers import read_catalog; read_catalog(sys.argv[1])"


def write_bson(path: Path, products: Iterable[tuple[int, int, list[bytes]]]) -> None:
    """Each product is its id, its class and its photos."""
    with path.open("wb") as file:
        for item, label, photos in products:
            pictures = [{"picture": photo} for photo in photos]
            record = {"_id": item, "imgs": pictures, "category_id": FIRST_CLASS_ID + label}
            file.write(bson.encode(record))


def ppm(pixels: bytes, width: int, height: int) -> bytes:
    return b"P6 %d %d 255 %b" % (width, height, pixels)


def write_noise(path: Path, gigabytes: float) -> None:
    random = np.random.default_rng(0)
    pool = random.bytes(2**24)

    def photo(number: int) -> bytes:
        start = number * 7 % (len(pool) - PHOTO_BYTES)
        return pool[start : start + PHOTO_BYTES]

    counts = random.choice(4, int(gigabytes * 1e9 / PHOTO_BYTES / 1.75), p=PHOTO_COUNT_SHARES) + 1
    products = (
        (item, item % CLASSES, [photo(4 * item + place) for place in range(count)])
        for item, count in enumerate(counts)
    )
    write_bson(path, products)


@app.command()
def index(work: Path, gigabytes: float = 5) -> None:
    """Indexing and hashing beside md5sum: medians of three, and the largest process's memory."""
    work.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=work) as folder:
        in_child(write_noise, path := Path(folder, "large.bson"), gigabytes)
        # Writing the file back to disk would take a core from whichever came first.
        os.sync()
        pairs = [
            (timed("md5sum", path), timed(sys.executable, "-c", INDEX, path)) for _ in range(3)
        ]
        md5sum, ours = (
            sorted(runs, key=itemgetter("seconds"))[1] for runs in zip(*pairs, strict=True)
        )
        share = md5sum["seconds"] / ours["seconds"]
        result = {"gigabytes": path.stat().st_size / 1e9, "md5sum_seconds": md5sum["seconds"]}
        print(json.dumps(result | ours | {"share_of_speed": share}))


def write_patterns(path: Path, photos: int) -> None:
    random = np.random.default_rng(0)
    patterns = random.integers(40, 200, (CLASSES, 2, 2, 3)).repeat(4, axis=1).repeat(4, axis=2)

    def photo(label: int) -> bytes:
        pixels = patterns[label] + random.integers(-40, 55, (8, 8, 3))
        return ppm(pixels.astype(np.uint8).tobytes(), 8, 8)

    labels = random.integers(CLASSES, size=photos).tolist()
    write_bson(path, ((item, label, [photo(label)]) for item, label in enumerate(labels)))


@app.command()
def fit(work: Path, photos: int = 1_000_000) -> None:
    """The trunk is tiny and untrained: this measures everything that is not a network."""
    work.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=work) as name:
        data, settings = Path(name, "tiny.bson"), Path(name, "tiny.toml")
        in_child(write_patterns, data, photos)
        settings.write_text(
            'trunks = [{name = "test_resnet", size = 32, pretrained = false}]\nint8 = false\n'
            'stack = {level2 = ["lightgbm"], level3 = ["lightgbm"]}'
        )
        print(
            json.dumps(timed(*TAXOSTACK, "fit", data, "--out", f"{name}/run", "--config", settings))
        )


def write_titles(path: Path, items: int) -> None:
    """Two of a class's four words, among five that say nothing."""
    random = np.random.default_rng(0)
    words = np.array(["".join(w) for w in random.choice(list(ascii_lowercase), (50_000, 6))])
    own, labels = random.choice(words, (CLASSES, 4)), random.integers(CLASSES, size=items)
    telling = own[labels[:, None], random.integers(4, size=(items, 2))]
    titles = map(" ".join, np.hstack([random.choice(words, (items, 5)), telling]).tolist())
    write_table(path, [pd.DataFrame({"title": list(titles), "label": labels})])


@app.command()
def titles(work: Path, items: int = 1_000_000, time_limit: str = "5m") -> None:
    """A catalogue of made-up titles and no photos."""
    work.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=work) as name:
        in_child(write_titles, data := Path(name, "titles.parquet"), items)
        options = "--out", f"{name}/run", "--time-limit", time_limit
        print(json.dumps(timed(*TAXOSTACK, "fit", data, *options)))


def write_simulated(folder: Path, data: Simulated, classes: np.ndarray) -> None:
    """A two-pixel photo for each simulated hash, and a file of outside scores for each network."""
    folder.mkdir(parents=True)
    observed, owner = data.observed, ragged.owners(data.observed.offsets)
    place = ragged.positions(observed.offsets)

    def photos(item: int) -> list[bytes]:
        numbers = observed.photo[observed.offsets[item] : observed.offsets[item + 1]].tolist()
        return [ppm(number.to_bytes(6), 2, 1) for number in numbers]

    ids, labels = observed.id_numbers, data.labels
    products = ((int(ids[i]), int(labels[i]), photos(i)) for i in range(len(labels)))
    write_bson(folder / "items.bson", products)
    for name, top in observed.scores.items():
        # A small simulation leaves rare classes out of training, and scores for those are refused.
        named = classes[np.searchsorted(classes[:-1], top.classes)]
        frames = (
            pd.DataFrame(
                {
                    "id": ids[owner[rows]].repeat(TOP),
                    "photo": place[rows].repeat(TOP),
                    "fold": ids[owner[rows]].repeat(TOP) % 5,
                    "label": FIRST_CLASS_ID + named[rows].ravel(),
                    "score": top.scores[rows].ravel(),
                }
            )
            for rows in ragged.slices(len(owner), 200_000)
        )
        write_table(folder / f"{name}.parquet", frames)


def write_both(folder: Path, items: int, counts: Path | None) -> None:
    train, test, settings, _ = simulate_split(items, class_sizes(counts))
    for split, data in (("train", train), ("test", test)):
        write_simulated(folder / split, data, np.unique(train.labels))
    window = settings["id_window"]
    (folder / "ids.toml").write_text(f"evidence = {{id_prior = true, id_window = {window}}}")


@app.command()
def outside(work: Path, items: int, counts: Path | None = None) -> None:
    """benchmarks.scale's simulation as files, through `fit --scores` and `predict --scores`."""
    work.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=work) as name:
        in_child(write_both, folder := Path(name), items, counts)

        def inputs(split: str) -> list[object]:
            scores = [f"--scores={folder / split / network}.parquet" for network in NETWORKS]
            return [folder / split / "items.bson", *scores]

        run, out = folder / "run", folder / "predictions.csv"
        settings = folder / "ids.toml"
        fitted = timed(*TAXOSTACK, "fit", *inputs("train"), "--out", run, "--config", settings)
        print(json.dumps({"fit": fitted}), flush=True)
        predicted = timed(*TAXOSTACK, "predict", run, *inputs("test"), "--out", out)
        with (folder / "test" / "items.bson").open("rb") as file:
            truth = [product["category_id"] for product in bson.decode_file_iter(file)]
        print(
            json.dumps({"predict": predicted, "accuracy": (pd.read_csv(out).label == truth).mean()})
        )


if __name__ == "__main__":
    app()
