"""The gradient of one batch: in pieces when memory runs out, replayed as a graph on a GPU."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from cnn.augment import augment
from cnn.devices import has_bfloat16


def mixed_precision(device: torch.device) -> torch.autocast:
    # A cached cast would be stale when a CUDA graph is replayed.
    return torch.autocast(device.type, torch.bfloat16, has_bfloat16(device), cache_enabled=False)


@dataclass(frozen=True)
class _Recording:
    key: tuple[int, int, float]
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    loss: Tensor


class Gradients:
    """Adds to each parameter's `grad`. A task maps (inputs, *targets) to a mean loss."""

    def __init__(
        self,
        task: nn.Module,
        device: torch.device,
        largest_piece: int,
        compiled: bool,
        replay: bool,
    ) -> None:
        self.task, self.device, self.largest_piece = task, device, largest_piece
        self.forward: Callable[..., Tensor] = (
            torch.compile(task, dynamic=False) if compiled else task
        )
        self.replay = replay and device.type == "cuda"
        self.recording: _Recording | None = None

    def accumulate(self, batch: list[Tensor], stage: int, whole_size: int) -> Tensor:
        """`whole_size` counts the batch across all ranks. Returns this share of the loss."""
        while True:
            self.task.zero_grad(set_to_none=self.recording is None)
            pieces = -(-len(batch[0]) // self.largest_piece)
            bounds = np.linspace(0, len(batch[0]), pieces + 1).astype(int).tolist()
            try:
                losses = [
                    self._piece(
                        [part[start:end] for part in batch], stage, (end - start) / whole_size
                    )
                    for start, end in pairwise(bounds)
                ]
                return torch.stack(losses).sum()
            except torch.OutOfMemoryError:
                # Batch norm needs two photos.
                if bounds[1] < 6:
                    raise
                self.largest_piece, self.recording = -(-bounds[1] // 2), None

    def _eagerly(self, piece: list[Tensor], stage: int, share: float) -> Tensor:
        inputs = augment(piece[0], stage)
        with mixed_precision(self.device):
            loss = self.forward(inputs, *piece[1:]) * share
        loss.backward()
        return loss.detach()

    def _piece(self, piece: list[Tensor], stage: int, share: float) -> Tensor:
        """A small batch leaves a GPU waiting for Python, unless its kernels are replayed."""
        key = len(piece[0]), stage, share
        if not self.replay:
            return self._eagerly(piece, stage, share)
        if self.recording and self.recording.key == key:
            for recorded, fresh in zip(self.recording.inputs, piece, strict=True):
                recorded.copy_(fresh)
            self.recording.graph.replay()
            return self.recording.loss.clone()
        if self.recording and self.recording.key[1] == stage:  # A piece of odd size.
            return self._eagerly(piece, stage, share)
        # This piece is computed for real, which also warms up what the recording needs.
        self.recording = None
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            loss = self._eagerly(piece, stage, share)
        torch.cuda.current_stream().wait_stream(stream)
        inputs, graph = [part.clone() for part in piece], torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            recorded_loss = self._eagerly(inputs, stage, share)
        self.recording = _Recording(key, graph, inputs, recorded_loss)
        return loss
