"""Runs a network's frozen blocks once, so that every epoch and fold starts after them."""

from pathlib import Path

import numpy as np
import torch

from cnn.backbone import Body
from cnn.inference import TorchEncoder
from taxostack_core.config import Backbone
from taxostack_core.numeric import ragged
from taxostack_core.numeric.row_sources import RowsOnDisk, RowSource
from taxostack_core.runtime.progress import progress
from taxostack_core.store.run_store import Run

ROWS_AT_ONCE = 64


def cached_inputs(
    run: Run, body: Body, spec: Backbone, pixels: RowSource, device: torch.device, cache_gb: float
) -> RowSource:
    """`pixels` itself when nothing can be cached, or when the cache would pass its cap."""
    if not body.split:
        return pixels
    encoder = TorchEncoder(body, device, spec.size)

    def early(rows: np.ndarray) -> np.ndarray:
        return encoder.through(encoder.network.early, pixels[rows]).astype(np.float16)

    one = early(np.zeros(1, int))
    if one.nbytes * len(pixels) > cache_gb * 10**9:
        return pixels

    def build(folder: Path) -> None:
        title = f"Frozen blocks of {spec.title}"
        with (folder / "tokens").open("ab") as file, progress(title, len(pixels)) as advance:
            done = file.tell() // one.nbytes // ROWS_AT_ONCE * ROWS_AT_ONCE
            file.truncate(done * one.nbytes)
            for rows in ragged.chunks(len(pixels), ROWS_AT_ONCE):
                if rows[0] >= done:
                    file.write(early(rows).tobytes())
                advance(len(rows))

    # Random weights differ from one seed to the next.
    weights = spec if spec.pretrained else (spec, one)
    folder = run.unit("tokens", weights, body.split, pixels.key, version=1).ensure(build)
    return RowsOnDisk(folder / "tokens", (len(pixels), *one.shape[1:]))
