"""Draws a synthetic catalogue: several photos an item, repeats, ID runs, a tree and titles."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

SIDE = 48
SHAPES = {"Triangle": 3, "Square": 4, "Disc": 24}
COLOURS = {
    "Red": (205, 60, 55),
    "Orange": (225, 135, 45),
    "Teal": (45, 150, 150),
    "Blue": (55, 105, 200),
}
CLASSES = [(shape, colour) for shape, colour in product(SHAPES, COLOURS)]
REPEAT_SHARE = 0.37  # As in Cdiscount.
MEAN_RUN = 25
SHAPE_WORDS = {
    "Triangle": ("pennant", "wedge"),
    "Square": ("tile", "block"),
    "Disc": ("coaster", "button"),
}
COLOUR_WORDS = {
    "Red": ("cherry", "crimson"),
    "Orange": ("amber", "apricot"),
    "Teal": ("lagoon", "jade"),
    "Blue": ("navy", "cobalt"),
}
MATERIALS = ("felt", "enamel", "cork", "glass", "paper", "clay")


@dataclass(frozen=True)
class _Painter:
    folder: Path
    random: np.random.Generator

    def photo(self, shape: str, colour: np.ndarray, name: str) -> str:
        random, scale = self.random, 3
        image = Image.new("RGB", (SIDE * scale,) * 2, tuple(random.integers(215, 256, 3).tolist()))
        centre, radius = (
            random.uniform(0.4, 0.6, 2) * SIDE * scale,
            random.uniform(0.22, 0.4) * SIDE * scale,
        )
        fill = tuple(np.clip(colour + random.normal(0, 12, 3), 0, 255).astype(int).tolist())
        ImageDraw.Draw(image).regular_polygon(
            (*centre.tolist(), radius), SHAPES[shape], random.uniform(-20, 20), fill
        )
        image.reduce(scale).save(self.folder / name, quality=90)
        return f"{self.folder.name}/{name}"


def _listing(label: str, random: np.random.Generator, care: float = 1) -> dict[str, str]:
    """A title often leaves out the shape or the colour. With more `care`, more have the colour."""
    shape, _, colour, _ = label.split()
    words = [
        random.choice(COLOUR_WORDS[colour]) if random.random() < 0.4 * care else "plain",
        random.choice(MATERIALS),
        random.choice(SHAPE_WORDS[shape]) if random.random() < 0.7 else "ornament",
        f"no. {random.integers(100, 1000)}",
    ]
    price = random.lognormal(2 + list(SHAPES).index(shape) / 2, 0.5)
    return {"title": " ".join(words).capitalize(), "price": f"£{price:,.2f}"}


def draw_catalogue(
    folder: Path, items: int, seed: int = 0, titled: bool = False
) -> tuple[Path, Path]:
    """Writes photos, train.csv and test.csv. Colours overlap, so looks alone leave errors."""
    random = np.random.default_rng(seed)
    painter = _Painter(folder / "photos", random)
    painter.folder.mkdir(parents=True, exist_ok=True)
    drawn: list[list[str]] = [[] for _ in CLASSES]
    rows, code = [], 0
    for item in range(items):
        if random.random() < 1 / MEAN_RUN:
            code = (code + 5) % len(CLASSES)
        own = code if random.random() < 0.7 else int(random.integers(len(CLASSES)))
        shape, colour = CLASSES[own]
        hue = COLOURS[colour] + random.normal(0, 26, 3)
        if drawn[own] and random.random() < REPEAT_SHARE:
            photos = random.choice(drawn[own]).split("|")
        else:
            photos = [
                painter.photo(shape, hue, f"{item}-{view}.jpg")
                for view in range(random.integers(1, 4))
            ]
            drawn[own].append("|".join(photos))
        rows += [(1000 + item, photo, f"{shape} > {colour} {shape.lower()}") for photo in photos]
    table = pd.DataFrame(rows, columns=["id", "image", "label"])
    is_test = (random.random(items) < 0.25)[table.id - 1000]
    if titled:
        labels = table.groupby("id").label.first()
        listings = pd.DataFrame([_listing(label, random) for label in labels], labels.index)
        table = table.join(listings, on="id")
    paths = folder / "train.csv", folder / "test.csv"
    for path, part in zip(paths, (table[~is_test], table[is_test]), strict=True):
        part.to_csv(path, index=False)
    return paths


def write_export(train: Path, test: Path, path: Path) -> None:
    """Both as one Shopify export, in which the test items have no category."""
    known, random = pd.read_csv(train), np.random.default_rng(0)
    table = pd.concat([known, pd.read_csv(test)]).sort_values("id", kind="stable")
    table = table.reset_index(drop=True)
    table["title"] = [_listing(label, random, care=2)["title"] for label in table.label]
    table["label"] = table.label.where(table.id.isin(known.id), "")
    table.loc[table.id.duplicated().to_numpy(), ["title", "label", "price"]] = ""
    columns = {
        "Handle": "item-" + table.id.astype(str),
        "Title": table.title,
        "Product Category": table.label,
        "Variant Price": table.price.str.removeprefix("£"),
        "Image Src": table.image,
    }
    pd.DataFrame({name: cells.to_numpy() for name, cells in columns.items()}).to_csv(
        path, index=False
    )
