"""Large synthetic BSON files: indexing beside md5sum, and a fit on very many tiny photos."""

import sys
from io import BytesIO
from pathlib import Path

import bson
import numpy as np
import typer
from PIL import Image

from benchmarks.measure import TAXOSTACK, timed
from benchmarks.scale import CLASSES
from benchmarks.simulation import PHOTO_COUNT_SHARES

app = typer.Typer()
# 58 GB over 12.4 million photos.
PHOTO_BYTES = 4_700
INDEX = "import sys; from taxostack_core.readers import read_catalog; read_catalog(sys.argv[1])"


@app.command()
def index(work: Path, gigabytes: float = 5) -> None:
    random, path = np.random.default_rng(0), work / "large.bson"
    work.mkdir(parents=True, exist_ok=True)
    pool = random.bytes(2**24)
    with path.open("xb") as file:
        for item, count in enumerate(
            random.choice(4, int(gigabytes * 1e9 / PHOTO_BYTES / 1.75), p=PHOTO_COUNT_SHARES) + 1
        ):
            starts = [(item * 4 + photo) * 7 % (len(pool) - PHOTO_BYTES) for photo in range(count)]
            photos = [{"picture": pool[start : start + PHOTO_BYTES]} for start in starts]
            file.write(
                bson.encode({"_id": item, "imgs": photos, "category_id": 10**9 + item % CLASSES})
            )
    print(
        f"{path.stat().st_size / 1e9:.1f} GB",
        "md5sum:",
        timed("md5sum", path),
        "index:",
        timed(sys.executable, "-c", INDEX, path),
    )
    path.unlink()


@app.command()
def fit(work: Path, photos: int = 1_000_000) -> None:
    """The trunk is tiny and untrained: this measures everything that is not a network."""
    random, path = np.random.default_rng(0), work / f"tiny-{photos}.bson"
    work.mkdir(parents=True, exist_ok=True)
    patterns = random.integers(40, 200, (CLASSES, 2, 2, 3)).repeat(4, axis=1).repeat(4, axis=2)
    with path.open("wb") as file:
        for item, label in enumerate(random.integers(CLASSES, size=photos).tolist()):
            pixels = patterns[label] + random.integers(-40, 55, (8, 8, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(buffer := BytesIO(), "PPM")
            file.write(
                bson.encode(
                    {"_id": item, "imgs": [{"picture": buffer.getvalue()}], "category_id": label}
                )
            )
    (settings := work / "tiny.toml").write_text(
        'trunks = [{name = "test_resnet", size = 32, pretrained = false}]\nint8 = false\n'
        'stack = {max_items = 20000, level2 = ["lightgbm"], level3 = ["lightgbm"]}'
    )
    print(timed(*TAXOSTACK, "fit", path, "--out", work / "runs" / path.stem, "--config", settings))


if __name__ == "__main__":
    app()
