"""Turns the public data sets into train and test manifests, the same for every tool."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

REPEAT_SHARE = 0.37
FASHION_CLASSES = [
    "T-shirt", "Trouser", "Pullover", "Dress", "Coat",
    "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot",
]  # fmt: skip

Splits = dict[str, pd.DataFrame]


def as_given(source: Path, work: Path) -> Splits:
    """With a row a photo, which the peers can read too."""
    splits = {}
    for split in ("train", "test"):
        table = pd.read_csv(source / f"{split}.csv")
        table = table.assign(image=table.image.str.split("|")).explode("image")
        splits[split] = table.assign(image=f"{source}/" + table.image)
    return splits


def photos_alone(source: Path, work: Path) -> Splits:
    return {name: rows[["id", "image", "label"]] for name, rows in as_given(source, work).items()}


def caltech(source: Path, work: Path) -> Splits:
    splits = {}
    for split in ("train", "test"):
        names = pd.Series((source / f"{split}.txt").read_text().split())
        names = names[~names.str.startswith("BACKGROUND")]
        images = f"{source}/101_ObjectCategories/" + names
        splits[split] = pd.DataFrame({"image": images, "label": names.str.split("/").str[0]})
    return splits


def fashion(source: Path, work: Path) -> Splits:
    def array(name: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((source / name).read_bytes()), np.uint8, offset=header)

    splits = {}
    for split, stem in (("train", "train"), ("test", "t10k")):
        folder = work / "fashion-photos" / split
        folder.mkdir(parents=True, exist_ok=True)
        photos = array(f"{stem}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
        paths = [folder / f"{number}.png" for number in range(len(photos))]
        for photo, path in zip(photos, paths, strict=True):
            if not path.exists():
                Image.fromarray(photo).save(path)
        labels = np.array(FASHION_CLASSES)[array(f"{stem}-labels-idx1-ubyte.gz", 8)]
        splits[split] = pd.DataFrame({"image": map(str, paths), "label": labels})
    return splits


def luma(source: Path, work: Path) -> Splits:
    """A third of each category's products, with all their variants, is the test set."""
    table = pd.read_csv(source / "products.csv")
    products = table.drop_duplicates("parent_sku").sample(frac=1, random_state=0)
    unseen = products.parent_sku[products.groupby("category").cumcount() % 3 == 2]
    table = table.assign(image=table.images.str.split(",")).explode("image")
    rows = pd.DataFrame(
        {"id": table.sku, "image": f"{source}/" + table.image, "label": table.category}
    )
    is_test = table.parent_sku.isin(unseen).to_numpy()
    return {"train": rows[~is_test], "test": rows[is_test]}


def repeats(source: Path, work: Path, items: int = 12_000) -> Splits:
    """Fashion-MNIST photos with simulated repeats, 1.5% of them under a random label."""
    random = np.random.default_rng(0)
    originals = fashion(source, work)["train"].head(round(items * (1 - REPEAT_SHARE)))
    copies = originals.sample(items - len(originals), replace=True, random_state=0)
    conflicting = random.random(len(copies)) < 0.015
    copies.loc[conflicting, "label"] = random.choice(FASHION_CLASSES, conflicting.sum())
    table = pd.concat([originals, copies]).sample(frac=1, random_state=1)
    table["id"] = np.arange(items)
    return {"train": table.iloc[: 3 * items // 4], "test": table.iloc[3 * items // 4 :]}


def eth(source: Path, work: Path) -> Splits:
    """Items of four random views of one object; half the objects are unseen in training."""
    random = np.random.default_rng(0)
    rows = []
    for folder in sorted(source.glob("[1-8]/*/")):
        views = random.permutation([str(path) for path in sorted(folder.glob("*.png"))])[:40]
        label = next(folder.parent.glob("*.txt")).stem
        rows += [
            (f"{label}{folder.name}-{number // 4}", view, label, int(folder.name) > 5)
            for number, view in enumerate(views)
        ]
    table = pd.DataFrame(rows, columns=["id", "image", "label", "unseen"])
    unseen = table.pop("unseen")
    test = table[unseen]
    return {"train": table[~unseen], "test": test, "test-one-view": test.drop(columns="id")}


RECIPES = {f.__name__: f for f in (caltech, fashion, luma, repeats, eth)}
RECIPES |= dict.fromkeys(("grocery", "listings", "myntra"), as_given)
RECIPES |= dict.fromkeys(("listings-photos", "myntra-photos"), photos_alone)


def prepare(name: str, source: Path, work: Path) -> Path:
    """Write the set's manifests, once, and return their folder."""
    folder = work.resolve() / name
    if not folder.exists():
        splits = RECIPES[name](source.resolve(), work.resolve())
        folder.mkdir(parents=True)
        for split, table in splits.items():
            table.to_csv(folder / f"{split}.csv", index=False)
    return folder
