"""A training step as a CUDA graph. Python launches small kernels more slowly than they run."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor

# They load kernels and compile, which may not happen during a recording.
PLAIN_STEPS = 3


class Replay:
    """Runs `step` as it is a few times, then records its kernels and launches them all at once.

    Every batch must have the same shapes. Tensors that `step` makes, such as gradients, keep their
    places and are overwritten. A step that waits for the GPU cannot be recorded, and stays plain.
    """

    def __init__(self, step: Callable[[list[Tensor]], Tensor], device: torch.device) -> None:
        self.step, self.stream = step, _side_stream(device)
        self.steps, self.waits = 0, False
        self.inputs: list[Tensor] = []
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, batch: list[Tensor]) -> Tensor:
        self.steps += 1
        # From the first step on, so that the recording meets no new layout and compiles nothing.
        self.inputs = self.inputs or [torch.empty_like(part) for part in batch]
        for kept, part in zip(self.inputs, batch, strict=True):
            kept.copy_(part)
        if self.steps <= PLAIN_STEPS:
            return self._rehearse()
        if self.waits:
            return self.step(self.inputs)
        self.graph = self.graph or self._record()
        self.graph.replay()
        return self.output.clone()

    def _rehearse(self) -> Tensor:
        current = torch.cuda.current_stream(self.stream.device)
        self.stream.wait_stream(current)
        try:
            with torch.cuda.stream(self.stream), _noting_waits() as notes:
                output = self.step(self.inputs)
        finally:
            current.wait_stream(self.stream)
        self.waits = any("called a synchronizing" in str(note.message) for note in notes)
        return output

    def _record(self) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        # Loader threads go on pinning memory meanwhile.
        with torch.cuda.graph(graph, stream=self.stream, capture_error_mode="thread_local"):
            self.output = self.step(self.inputs)
        return graph


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """The default stream cannot be recorded. One serves all, since memory is cached by stream."""
    return torch.cuda.Stream(device)


@contextmanager
def _noting_waits() -> Iterator[list[warnings.WarningMessage]]:
    with warnings.catch_warnings(record=True, action="always") as notes:
        before = torch.cuda.get_sync_debug_mode()
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield notes
        finally:
            torch.cuda.set_sync_debug_mode(before)
