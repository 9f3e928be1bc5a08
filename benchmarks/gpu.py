"""Training and prediction on a GPU beside a plain timm loop, on synthetic photos.

Each loop first runs on a few photos, which loads and tunes its kernels. The timed pass starts from
files, and includes starting the processes that decode them.
"""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import typer

import taxostack
from benchmarks.autogluon import MOBILENET, RESNET
from benchmarks.loops import our_rate, plain_rate, rate
from benchmarks.photos import write_photos
from taxostack_core.runtime.processes import stop_workers

GROCERY_SHAPE = 348, 464
FEW_PHOTOS, TRAINING_PHOTOS = 256, 2_560
ONE_LEARNER = {"level2": ["lightgbm"], "level3": ["lightgbm"]}


def prediction_rate(model: taxostack.Predictor, manifest: Path) -> float:
    start = time.perf_counter()
    return rate(len(model.predict(manifest)), start)


def main(work: Path, epochs: int = 8, photos: int = 25_600) -> None:
    few, train, new = (
        write_photos(work / "photos", count, *GROCERY_SHAPE, first)
        # The warm-up has its own photos, since a model remembers the latest.
        for count, first in ((FEW_PHOTOS, photos), (TRAINING_PHOTOS, 0), (photos, 0))
    )

    def measure(title: str, loop: Callable[[Path], float], manifest: Path) -> None:
        loop(few)
        stop_workers()
        print(f"{title}: {loop(manifest):,.0f} photos a second", flush=True)

    for backbone in (MOBILENET, RESNET):
        for name, loop in (("ours", our_rate), ("plain", plain_rate)):
            trained = partial(loop, backbone=backbone, epochs=epochs)
            measure(f"{backbone}, training, {name}", trained, train)
        settings = {"preset": "fast", "pretrained": False, "stack": ONE_LEARNER}
        model = taxostack.fit(train, work / backbone, backbones=backbone, **settings)
        model.load_everything()
        measure(f"{backbone}, prediction, ours", partial(prediction_rate, model), new)
        measure(f"{backbone}, prediction, plain", partial(plain_rate, backbone=backbone), new)


if __name__ == "__main__":
    typer.run(main)
