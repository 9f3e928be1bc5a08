"""Simulated relistings: real photos, with altered copies of some planted among them."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageEnhance, ImageFont

CHANGES = ("cropped", "resized", "recompressed", "watermarked")
MARKS = ("SALE", "best-deals.example", "(c) Corner Shop", "NEW -20%", "PREVIEW")


def cropped(photo: Image.Image, random: np.random.Generator) -> Image.Image:
    kept = random.uniform(0.7, 0.95, 2) * photo.size
    corner = random.random(2) * (photo.size - kept)
    return photo.crop((*corner.round(), *(corner + kept).round()))


def resized(photo: Image.Image, random: np.random.Generator) -> Image.Image:
    scale = max(random.uniform(0.4, 0.9), 48 / min(photo.size))
    return photo.resize([round(side * scale) for side in photo.size], Image.Resampling.BILINEAR)


def watermarked(photo: Image.Image, random: np.random.Generator) -> Image.Image:
    """A solid label in a corner, or see-through text that is slanted or tiled."""
    (width, height), text, style = photo.size, str(random.choice(MARKS)), random.integers(3)
    layer = Image.new("RGBA", photo.size)
    draw = ImageDraw.Draw(layer)
    span = width * (0.35, 0.8, 0.4)[style]
    font = ImageFont.load_default(max(20 * span / ImageFont.load_default(20).getlength(text), 5))
    ink = (*[int(random.choice([40, 128, 255]))] * 3, int(random.uniform(0.3, 0.6) * 255))
    if style == 0:
        place = random.choice([0.22, 0.78]) * width, random.choice([0.1, 0.9]) * height
        draw.rectangle(draw.textbbox(place, text, font, "mm", stroke_width=2), "crimson")
        draw.text(place, text, "white", font, "mm")
    elif style == 1:
        draw.text((width / 2, height / 2), text, ink, font, "mm")
        layer = layer.rotate(random.uniform(0, 35), Image.Resampling.BICUBIC)
    else:
        for across in (0.25, 0.75):
            for down in (0.2, 0.5, 0.8):
                draw.text((across * width, down * height), text, ink, font, "mm")
    return Image.alpha_composite(photo.convert("RGBA"), layer).convert("RGB")


def plant(manifest: Path, folder: Path, count: int, seed: int) -> pd.DataFrame:
    """Up to `count` distinct photos, each as an item, and a copy of every fourth."""
    random, rows, seen = np.random.default_rng(seed), [], set()
    (folder / "photos").mkdir(parents=True, exist_ok=True)
    for path in pd.read_csv(manifest).image.dropna().sample(frac=1, random_state=seed):
        content = (manifest.parent / path).read_bytes()
        if content in seen or len(seen) == count:
            continue
        seen.add(content)
        name = f"{len(seen)}{Path(path).suffix}"
        (folder / "photos" / name).write_bytes(content)
        rows.append((name, name, ""))
        if len(seen) % 4 == 0:
            changes = [c for c in CHANGES if random.random() < 0.5] or [random.choice(CHANGES)]
            photo = Image.open(folder / "photos" / name).convert("RGB")
            for change in (cropped, resized, watermarked):
                photo = change(photo, random) if change.__name__ in changes else photo
            if random.random() < 0.15:
                photo = ImageEnhance.Brightness(photo).enhance(random.uniform(0.85, 1.15))
            quality = int(random.integers(25, 70)) if "recompressed" in changes else 92
            photo.save(folder / "photos" / f"{len(seen)}-copy.jpg", quality=quality)
            rows.append((f"{len(seen)}-copy.jpg", name, " ".join(changes)))
    truth = pd.DataFrame(rows, columns=["id", "original", "changes"])
    truth[["id"]].assign(image="photos/" + truth.id).to_csv(folder / "items.csv", index=False)
    return truth
