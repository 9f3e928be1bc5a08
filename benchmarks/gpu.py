"""Training and prediction on a GPU beside a plain timm loop, on synthetic photos."""

import json
import sys
import time
from pathlib import Path

import typer

import taxostack
from benchmarks.autogluon import MOBILENET, RESNET
from benchmarks.measure import timed
from benchmarks.photos import write_photos

LOOPS = (sys.executable, "-m", "benchmarks.loops")
GROCERY_SHAPE = 348, 464


def main(work: Path, epochs: int = 10) -> None:
    train, new = (write_photos(work / "photos", count, *GROCERY_SHAPE) for count in (2_560, 30_000))
    for backbone in (MOBILENET, RESNET):
        result = {
            f"{loop} training": timed(*LOOPS, loop, train, backbone, "--epochs", epochs)[
                "photos_per_second"
            ]
            for loop in ("ours", "plain")
        }
        stack = {"level2": ["lightgbm"], "level3": ["lightgbm"]}
        model = taxostack.fit(
            train, work / backbone, preset="fast", backbones=backbone, pretrained=False, stack=stack
        )
        model.load_everything()
        start = time.perf_counter()
        result["ours prediction"] = len(model.predict(new)) / (time.perf_counter() - start)
        result["plain prediction"] = timed(*LOOPS, "plain", new, backbone)["photos_per_second"]
        print(
            backbone, json.dumps({name: round(rate) for name, rate in result.items()}), flush=True
        )


if __name__ == "__main__":
    typer.run(main)
