"""The gradient of one batch, accumulated in pieces when memory runs out."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from cnn.augment import augment
from cnn.devices import has_bfloat16


def mixed_precision(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, has_bfloat16(device))


class Gradients:
    """Sets each parameter's `grad`. A task maps (inputs, *targets) to a mean loss."""

    def __init__(
        self, task: nn.Module, device: torch.device, largest_piece: int, compiled: bool = False
    ) -> None:
        self.task, self.device, self.largest_piece = task, device, largest_piece
        self.forward: Callable[..., Tensor] = torch.compile(task) if compiled else task

    def accumulate(self, batch: list[Tensor], stage: int, whole_size: int) -> Tensor:
        """`whole_size` counts the batch across all ranks. Returns this share of the loss."""
        while True:
            self.task.zero_grad()
            pieces = -(-len(batch[0]) // self.largest_piece)
            bounds = np.linspace(0, len(batch[0]), pieces + 1).astype(int).tolist()
            try:
                losses = [
                    self._piece([part[start:end] for part in batch], stage, whole_size)
                    for start, end in pairwise(bounds)
                ]
                return torch.stack(losses).sum()
            except torch.OutOfMemoryError:
                # Batch norm needs two photos.
                if bounds[1] < 6:
                    raise
                self.largest_piece = -(-bounds[1] // 2)

    def _piece(self, piece: list[Tensor], stage: int, whole_size: int) -> Tensor:
        inputs = augment(piece[0], stage)
        with mixed_precision(self.device):
            loss = self.forward(inputs, *piece[1:]) * (len(inputs) / whole_size)
        loss.backward()
        return loss.detach()
