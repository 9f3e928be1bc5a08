"""Photos a second, from files, through a plain timm loop or through taxostack's.

Weights are random, which does not change the speed. On a GPU the plain loop has timm's own
prefetching loader, mixed precision, channels last, cuDNN's autotuner and the fused optimiser.
"""

import json
import multiprocessing
import time
from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import timm
import torch
import typer
from PIL import Image
from torch.utils.data import DataLoader, Dataset

from cnn.devices import pick_device
from cnn.feeding import Feed
from cnn.finetune import Classification, largest_piece
from cnn.loop import LoopSettings, Samples, Trainer
from cnn.networks import Headed
from taxostack_core.config import Backbone
from taxostack_core.data.scan import scan
from taxostack_core.readers import read_catalog
from taxostack_core.runtime.allocator import keep_freed_memory
from taxostack_core.runtime.threads import cores
from taxostack_core.store.run_store import Run

BATCH, SIDE, CLASSES = 32, 224, 81
GPU_PREDICTION_BATCH = 256
app = typer.Typer()


class Photos(Dataset):
    def __init__(self, manifest: Path, transform: Callable | None = None) -> None:
        self.paths = [manifest.parent / path for path in pd.read_csv(manifest).image]
        self.transform = transform

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, row: int) -> tuple[torch.Tensor, int]:
        return self.transform(Image.open(self.paths[row]).convert("RGB")), row % CLASSES


def rate(photos: int, start: float) -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return photos / (time.perf_counter() - start)


def plain_loader(manifest: Path, network: torch.nn.Module, on_gpu: bool) -> Iterable:
    settings = timm.data.resolve_model_data_config(network) | {"input_size": (3, SIDE, SIDE)}
    settings |= {"is_training": (is_training := network.training), "color_jitter": None}
    if on_gpu:
        batch = BATCH if is_training else GPU_PREDICTION_BATCH
        return timm.data.create_loader(
            Photos(manifest), batch_size=batch, num_workers=cores(), pin_memory=True, **settings
        )
    return DataLoader(
        Photos(manifest, timm.data.create_transform(**settings)), BATCH, shuffle=is_training,
        drop_last=is_training, num_workers=cores(), persistent_workers=True,
    )  # fmt: skip


def plain_rate(manifest: Path, backbone: str, epochs: int = 0) -> float:
    """Predicts, or with epochs trains."""
    # Under Python 3.14's default, each of the loader's workers would import torch on the clock.
    multiprocessing.set_start_method("fork", force=True)
    device, is_training = pick_device(), epochs > 0
    on_gpu = device.type == "cuda"
    layout = torch.channels_last if on_gpu else torch.contiguous_format
    network = timm.create_model(backbone, num_classes=CLASSES).train(is_training)
    network.to(device, memory_format=layout)
    optimiser = torch.optim.AdamW(network.parameters(), fused=on_gpu or None)
    start, seen = time.perf_counter(), 0
    loader = plain_loader(manifest, network, on_gpu)
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        for photos, labels in chain.from_iterable([loader] * max(epochs, 1)):
            with (
                torch.autocast(device.type, torch.bfloat16, on_gpu),
                torch.set_grad_enabled(is_training),
            ):
                logits = network(photos.to(device, memory_format=layout))
            if is_training:
                optimiser.zero_grad()
                torch.nn.functional.cross_entropy(logits, labels.to(device)).backward()
                optimiser.step()
            else:
                logits.softmax(1).topk(5).indices.cpu()
            seen += len(photos)
    return rate(seen, start)


def our_rate(manifest: Path, backbone: str, epochs: int = 1) -> float:
    """Trains with crops and flips, as the plain loop does."""
    keep_freed_memory()
    device = pick_device()
    task = Classification(
        Headed(Backbone(name=backbone, pretrained=False), 0, CLASSES), 1e-3, 0
    ).to(device)
    torch.optim.AdamW(task.parameters())  # The first optimiser imports much of torch.
    start = time.perf_counter()
    with TemporaryDirectory() as folder:
        pixels = scan(read_catalog(manifest, labelled=False), Run(Path(folder)), SIDE, 20).pixels
        rows = np.arange(len(pixels))
        samples = Samples(rows, (rows[:, None] % CLASSES, np.ones((len(rows), 1), np.float32)))
        settings = LoopSettings(
            "Training", BATCH, epochs, 0, first_stage=1, largest_piece=largest_piece(device, SIDE)
        )
        trainer = Trainer(task, Feed(pixels, device), samples, None, settings)
        trainer.run()
        return rate(trainer.steps * BATCH, start)


@app.command()
def plain(manifest: Path, backbone: str, epochs: int = 0) -> None:
    print(json.dumps({"photos_per_second": plain_rate(manifest, backbone, epochs)}))


@app.command()
def ours(manifest: Path, backbone: str, epochs: int = 1) -> None:
    print(json.dumps({"photos_per_second": our_rate(manifest, backbone, epochs)}))


if __name__ == "__main__":
    app()
