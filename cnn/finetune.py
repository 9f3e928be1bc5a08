"""Trains one classifier, such as one fold of a member, as a unit of the run."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from cnn import ranks
from cnn.devices import pick_device, place
from cnn.feeding import Feed
from cnn.gradients import mixed_precision
from cnn.inference import Batcher, Function, batch_size, best_classes
from cnn.loop import LoopSettings, Samples, Task, Trainer
from cnn.networks import Ensemble, Headed, weights_of
from taxostack_core.config import Device, Network, Training
from taxostack_core.numeric import ragged
from taxostack_core.numeric.probability import fit_temperature, softmax
from taxostack_core.numeric.row_sources import RowSource
from taxostack_core.numeric.topk import TopK
from taxostack_core.numeric.vectors import Affine
from taxostack_core.runtime.allocator import keep_freed_memory
from taxostack_core.runtime.clock import Deadline
from taxostack_core.store.files import write_arrays, write_json
from taxostack_core.store.run_store import Unit

TEMPERATURES = np.geomspace(0.25, 4, 17).tolist()


@dataclass(frozen=True)
class TrainingJob:
    """`source` holds pixels, or the output of the frozen blocks. Targets are (classes, shares)."""

    unit: Unit
    title: str
    spec: Network
    training: Training
    class_count: int
    source: RowSource
    samples: Samples
    validation: Samples
    scored: np.ndarray
    head: Affine | None
    seed: int
    device: Device
    seconds: float | None
    is_optional: bool
    first_stage: int = 0


class Classification(Task):
    """Cross-entropy against a label, or against a few classes with shares."""

    def __init__(self, network: Headed, learning_rate: float, smoothing: float) -> None:
        super().__init__()
        self.network, self.learning_rate, self.smoothing = network, learning_rate, smoothing

    def parameter_groups(self) -> list[dict[str, Any]]:
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        return [{"params": trained, "lr": self.learning_rate}]

    def forward(self, inputs: Tensor, classes: Tensor, shares: Tensor) -> Tensor:
        logits = self.network(inputs)
        if self.training:
            return _cross_entropy(logits, classes, shares, self.smoothing)
        # The finished network gets a temperature, so merely being unsure must not count against it.
        return torch.stack([_cross_entropy(logits / t, classes, shares, 0) for t in TEMPERATURES])


def _cross_entropy(logits: Tensor, classes: Tensor, shares: Tensor, smoothing: float) -> Tensor:
    log_chances = logits.log_softmax(1)
    wanted = (log_chances.gather(1, classes.clamp(min=0).long()) * shares).sum(1)
    return -((1 - smoothing) * wanted + smoothing * log_chances.mean(1)).mean()


def default_learning_rate(network: Headed, spec: Network) -> float:
    if not spec.pretrained:
        return 2e-3
    if network.body.has_batch_norm:
        # Small photos are far from what the network was trained on, so it has further to move.
        # A fitted head would not survive steps of that size.
        return 1.5e-3 if spec.size <= 112 and not spec.from_head else 3e-4
    return 5e-5


def label_smoothing(job: TrainingJob) -> float:
    """A fitted head is sharp, and smoothing would wreck the features to blunt it."""
    asked = job.training.label_smoothing
    return asked if asked is not None else 0 if job.head else 0.1


def largest_piece(device: torch.device, side: int) -> int:
    """A CPU that runs out of memory is killed rather than told, so it accumulates early."""
    return max(int(32 * (224 / side) ** 2), 8) if device.type == "cpu" else 4096


def train_classifier(job: TrainingJob) -> None:
    """Leaves weights.safetensors, scores.safetensors for the `scored` rows, and curve.json."""
    job.unit.ensure(lambda folder: ranks.lead(_train, (job, folder)))


def _train(job_and_folder: tuple[TrainingJob, Path]) -> None:
    job, folder = job_and_folder
    deadline, device = Deadline.after(job.seconds), pick_device(job.device)
    keep_freed_memory()
    torch.manual_seed(job.seed)
    network = Headed(job.spec, job.spec.frozen, job.class_count)
    if job.head:
        network.set_head(job.head)
    else:
        # Starting at the class frequencies saves the first steps, of which there may be few.
        counts = np.bincount(job.samples.targets[0][:, 0], minlength=job.class_count)
        network.head.bias.data = torch.tensor(np.log(counts + 0.5), dtype=torch.float32)
    rate = job.training.learning_rate or default_learning_rate(network, job.spec)
    task = Classification(network, rate, label_smoothing(job))
    place(task, device)
    feed, side = Feed(job.source, device), job.spec.size
    if deadline.is_set:
        probe = job.samples.rows[: 2 * batch_size(device, side)]
        _outputs(network, feed, probe, side)
        started = time.time()
        _outputs(network, feed, probe, side)
        scoring = (len(job.scored) + len(job.validation)) / len(probe) / ranks.world_size()
        deadline = deadline.less((time.time() - started) * scoring + 0.3)
    checkpoint = folder / "checkpoint"
    settings = LoopSettings(
        job.title,
        # With many examples there are steps enough, and a larger batch runs faster.
        job.training.batch_size or (96 if len(job.samples) >= 20_000 else 32),
        job.training.max_epochs,
        job.seed,
        job.training.patience,
        job.first_stage,
        largest_piece(device, side),
        deadline,
        checkpoint,
        job.is_optional,
    )
    curve = Trainer(task, feed, job.samples, job.validation, settings).run()
    if job.validation:
        # Label smoothing leaves a network unsure of itself, and long training too sure.
        logits = _outputs(network, feed, job.validation.rows, side)
        temperature = fit_temperature(logits, job.validation.targets[0][:, 0])
        for parameter in network.head.parameters():
            parameter.data /= temperature
    scores = TopK.empty(len(job.scored))
    for rows in ragged.chunks(len(job.scored), 4096):
        scores[rows] = _scores(network, feed, job.scored[rows], side)
    if ranks.rank() == 0:
        (folder / "weights.safetensors").write_bytes(weights_of(network))
        write_arrays(folder / "scores.safetensors", vars(scores))
        write_json(folder / "curve.json", curve)
        checkpoint.unlink(missing_ok=True)


def _scores(network: Headed, feed: Feed, rows: np.ndarray, side: int) -> TopK:
    if feed.device.type == "cpu":
        return TopK.from_dense(softmax(_outputs(network, feed, rows, side)))
    best = _outputs(network, feed, rows, side, lambda logits: best_classes(logits.softmax(1)))
    return TopK.of_side_by_side(best)


def _outputs(
    network: Headed, feed: Feed, rows: np.ndarray, side: int, then: Function = torch.clone
) -> np.ndarray:
    """The logits, or `then` of them. Each rank takes its own stretch of the rows."""
    network.eval()
    own = np.array_split(rows, ranks.world_size())[ranks.rank()]
    batcher, parts = Batcher(batch_size(feed.device, side)), []
    for _, inputs in feed(own[part] for part in ragged.chunks(len(own), batcher.size)):
        with mixed_precision(feed.device):
            parts.append(batcher(lambda batch: then(network(batch)), inputs))
    shares = ranks.from_all([torch.cat(parts).cpu().numpy()] if parts else [])
    return np.vstack([outputs for share in shares for outputs in share])


def load_ensemble(spec: Network, class_count: int, units: list[Unit]) -> Ensemble:
    copies = [Headed(spec.changed(pretrained=False), spec.frozen, class_count) for _ in units]
    for copy, unit in zip(copies, units, strict=True):
        copy.load_state_dict(safetensors.torch.load_file(unit.path / "weights.safetensors"))
    return Ensemble(copies)
