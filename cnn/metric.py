"""Learning an embedding with ArcFace (Deng et al. 2019), and distilling it."""

import math
from typing import Any

import numpy as np
import torch
from pytorch_metric_learning.losses import ArcFaceLoss
from torch import Tensor, nn
from torch.nn.functional import normalize

from cnn.backbone import Body
from cnn.feeding import Feed
from cnn.loop import LoopSettings, Samples, Task, Trainer
from cnn.relational import relational_loss
from taxostack_core.numeric.row_sources import RowsInMemory
from taxostack_core.numeric.vectors import Affine, pca, unit_length

TEACHER_WIDTH = 256  # As published, as are the scale, margin and rate.
SCALE, MARGIN_RADIANS = 30, 0.5
DROPOUT = 0.2  # By judgement.
HEAD_LEARNING_RATE = 5e-3
# Adam moves each weight by about the learning rate a step. Batch norm ignores the weights'
# scale, so large starting weights keep the early steps from erasing what the backbone knew.
STARTING_SCALE = 10
MOST_HEAD_STEPS = 600  # A few seconds on two cores.


def _linear(start: Affine) -> nn.Linear:
    layer = nn.Linear(*start.weight.shape)
    layer.load_state_dict(
        {"weight": torch.tensor(start.weight.T), "bias": torch.tensor(start.bias)}
    )
    return layer


def _affine(layer: nn.Linear) -> Affine:
    return Affine(layer.weight.detach().cpu().numpy().T, layer.bias.detach().cpu().numpy())


class _SafeArcFaceLoss(ArcFaceLoss):
    @staticmethod
    def get_angles(cosine_of_target_classes: Tensor) -> Tensor:
        """The library's arccosine has an infinite slope at a cosine of exactly 1."""
        return torch.acos(cosine_of_target_classes.clamp(-1 + 1e-6, 1 - 1e-6))


class ArcFace(Task):
    """A projection (linear, dropout, batch norm), on features or on a body that trains with it.

    It starts as the main axes of `sample`, with each class's weight at that class's mean.
    """

    def __init__(
        self,
        sample: np.ndarray,
        labels: np.ndarray,
        class_count: int,
        width: int,
        head_rate: float = HEAD_LEARNING_RATE,
        body: Body | None = None,
        body_rate: float = 0,
    ) -> None:
        super().__init__()
        self.body, self.head_rate, self.body_rate = body, head_rate, body_rate
        start = pca(sample, width)
        projected = start(sample)
        spread = projected.std(axis=0)
        # Partial whitening: full whitening would raise the faintest axes, which are noise.
        kept = np.sqrt(spread / max(spread.mean(), 1e-12))
        self.linear = _linear(Affine(start.weight * STARTING_SCALE, start.bias * STARTING_SCALE))
        self.dropout, self.norm = nn.Dropout(DROPOUT), nn.BatchNorm1d(width)
        self.norm.weight.data = torch.tensor(kept)
        self.norm.running_var = torch.tensor((spread * STARTING_SCALE) ** 2)
        self.loss = _SafeArcFaceLoss(class_count, width, margin=MARGIN_RADIANS, scale=SCALE)
        means = np.zeros((class_count, width), np.float32)
        np.add.at(means, labels, unit_length(projected / np.maximum(spread, 1e-6) * kept))
        centres = torch.tensor(unit_length(means)) * math.sqrt(width)
        self.loss.weight.data = centres + 0.01 * torch.randn_like(centres)

    def parameter_groups(self) -> list[dict[str, Any]]:
        head = [*self.linear.parameters(), *self.norm.parameters(), *self.loss.parameters()]
        groups = [{"params": head, "lr": self.head_rate}]
        if self.body:
            groups.append(
                {
                    "params": [p for p in self.body.parameters() if p.requires_grad],
                    "lr": self.body_rate,
                }
            )
        return groups

    def forward(self, inputs: Tensor, labels: Tensor) -> Tensor:
        features = self.body(inputs) if self.body else inputs
        with torch.autocast(features.device.type, enabled=False):
            return self.loss(self.norm(self.dropout(self.linear(features.float()))), labels.long())

    def projection(self) -> Affine:
        """What the three layers do in eval mode."""
        mean, variance, weight, bias = (
            self.norm.state_dict()[name].cpu().numpy()
            for name in ("running_mean", "running_var", "weight", "bias")
        )
        scale = weight / np.sqrt(variance + self.norm.eps)
        return _affine(self.linear).then(Affine(np.diag(scale), bias - mean * scale))


class Distillation(Task):
    """A linear student that copies the distances and angles among the teacher's unit vectors."""

    def __init__(self, start: Affine) -> None:
        super().__init__()
        # Without a bias it maps a sum, such as of photos and text, as it maps the parts.
        self.linear = _linear(Affine(start.weight, 0 * start.bias))
        self.linear.bias.requires_grad_(False)

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": [self.linear.weight], "lr": 3e-4}]

    def forward(self, teacher: Tensor) -> Tensor:
        with torch.autocast(teacher.device.type, enabled=False):
            return relational_loss(normalize(self.linear(teacher)), normalize(teacher))


def _fit_on_vectors(
    task: Task,
    vectors: np.ndarray,
    targets: tuple[np.ndarray, ...],
    device: torch.device,
    seed: int,
    title: str,
) -> None:
    training = Samples(
        np.resize(np.arange(len(vectors)), max(len(vectors), 2)),
        tuple(np.resize(t, max(len(t), 2)) for t in targets),
    )
    batch = 64 if isinstance(task, Distillation) else int(np.clip(len(vectors) // 100, 64, 1024))
    epochs = int(np.clip(MOST_HEAD_STEPS * batch // len(training), 1, 15))
    feed = Feed(RowsInMemory(vectors.astype(np.float32)), device)
    Trainer(task, feed, training, None, LoopSettings(title, batch, epochs, seed)).run()


def fit_arcface_projection(
    features: np.ndarray, labels: np.ndarray, width: int, device: torch.device, seed: int
) -> Affine:
    torch.manual_seed(seed)
    sample = np.random.default_rng(seed).permutation(len(features))[:20_000]
    task = ArcFace(
        features[sample].astype(np.float32), labels[sample], int(labels.max()) + 1, width
    )
    _fit_on_vectors(task, features, (labels,), device, seed, f"ArcFace, {width} dimensions")
    return task.projection()


def distil_projection(teacher: np.ndarray, width: int, device: torch.device, seed: int) -> Affine:
    """`teacher` holds the vectors of the finished teacher, in eval mode."""
    task = Distillation(pca(teacher[:20_000], width))
    _fit_on_vectors(task, teacher, (), device, seed, "Distilling")
    return _affine(task.linear)
