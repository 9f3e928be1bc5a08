"""The gradient of one batch, accumulated in pieces when memory runs out."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch._dynamo.exc import TorchDynamoException

from cnn.augment import augment
from cnn.devices import fast_dtype, is_out_of_memory
from cnn.replay import Replay
from taxostack_core.runtime.progress import say

# torch starts at 65,536 and skips steps until nothing overflows. A short fit has none to spare.
FIRST_LOSS_SCALE = 1024


def mixed_precision(device: torch.device) -> torch.autocast:
    dtype = fast_dtype(device)
    is_mixed = dtype != torch.float32
    return torch.autocast(device.type, dtype if is_mixed else None, is_mixed)


class Gradients:
    """Sets each parameter's `grad`, and applies it. A task maps (inputs, *targets) to a loss."""

    def __init__(
        self, task: nn.Module, device: torch.device, largest_piece: int, compiled: bool = False
    ) -> None:
        self.task, self.device, self.largest_piece = task, device, largest_piece
        self.forward: Callable[..., Tensor] = torch.compile(task) if compiled else task
        # Small gradients would vanish in float16.
        is_scaled = fast_dtype(device) == torch.float16
        self.scaler = torch.amp.GradScaler(device.type, FIRST_LOSS_SCALE, enabled=is_scaled)
        self.replay = Replay()

    def accumulate(self, batch: list[Tensor], stage: int, whole_size: int) -> Tensor:
        """`whole_size` counts the batch across all ranks. Returns this share of the mean loss."""
        while True:
            pieces = -(-len(batch[0]) // self.largest_piece)
            bounds = tuple(np.linspace(0, len(batch[0]), pieces + 1).astype(int).tolist())
            settings = bounds, stage, whole_size
            try:
                return self.replay(partial(self._add_pieces, *settings), batch, settings)
            except TorchDynamoException as error:
                if self.forward is self.task:
                    raise
                cause = str(error).strip().partition("\n")[0]
                say(f"Training goes on without torch.compile, which failed: {cause}")
                self.forward = self.task
            except RuntimeError as error:
                # Batch norm needs two photos.
                if not is_out_of_memory(error) or bounds[1] < 6:
                    raise
                self.largest_piece = -(-bounds[1] // 2)

    def apply(self, optimiser: torch.optim.Optimizer) -> None:
        self.scaler.step(optimiser)
        self.scaler.update()

    def _add_pieces(
        self, bounds: tuple[int, ...], stage: int, whole_size: int, batch: list[Tensor]
    ) -> Tensor:
        self.task.zero_grad()
        parts = ([part[start:end] for part in batch] for start, end in pairwise(bounds))
        return torch.stack([self._add(part, stage, whole_size) for part in parts]).sum()

    def _add(self, piece: list[Tensor], stage: int, whole_size: int) -> Tensor:
        inputs = augment(piece[0], stage)
        with mixed_precision(self.device):
            loss = self.forward(inputs, *piece[1:]) * (len(inputs) / whole_size)
        self.scaler.scale(loss).backward()
        return loss.detach()
