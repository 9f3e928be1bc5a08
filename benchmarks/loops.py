"""Photos a second, from files, through a plain timm loop or through taxostack's.

Weights are random, which does not change the speed. On a GPU the plain loop uses mixed precision.
"""

import json
import time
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
app = typer.Typer()


class Photos(Dataset):
    def __init__(self, manifest: Path, network: torch.nn.Module, training: bool) -> None:
        self.paths = [manifest.parent / path for path in pd.read_csv(manifest).image]
        settings = timm.data.resolve_model_data_config(network) | {"input_size": SIDE}
        self.transform = timm.data.create_transform(
            **settings, is_training=training, color_jitter=None
        )

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, row: int) -> tuple[torch.Tensor, int]:
        return self.transform(Image.open(self.paths[row]).convert("RGB")), row % CLASSES


def report(photos: int, start: float) -> None:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    print(json.dumps({"photos_per_second": photos / (time.perf_counter() - start)}))


@app.command()
def plain(manifest: Path, backbone: str, epochs: int = 0) -> None:
    """Predicts, or with epochs trains."""
    device, is_training = pick_device(), epochs > 0
    on_gpu = device.type == "cuda"
    network = timm.create_model(backbone, num_classes=CLASSES).to(device).train(is_training)
    optimiser, start = torch.optim.AdamW(network.parameters()), time.perf_counter()
    loader = DataLoader(
        Photos(manifest, network, is_training), BATCH, shuffle=is_training, drop_last=is_training,
        num_workers=cores(), pin_memory=on_gpu, persistent_workers=True,
    )  # fmt: skip
    seen = 0
    for _ in range(max(epochs, 1)):
        for photos, labels in loader:
            with (
                torch.autocast(device.type, torch.bfloat16, on_gpu),
                torch.set_grad_enabled(is_training),
            ):
                logits = network(photos.to(device, non_blocking=True))
            if is_training:
                optimiser.zero_grad()
                torch.nn.functional.cross_entropy(
                    logits, labels.to(device, non_blocking=True)
                ).backward()
                optimiser.step()
            else:
                logits.softmax(1).topk(5).indices.cpu()
            seen += len(photos)
    report(seen, start)


@app.command()
def ours(manifest: Path, backbone: str, epochs: int = 1) -> None:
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
        report(trainer.steps * BATCH, start)


if __name__ == "__main__":
    app()
