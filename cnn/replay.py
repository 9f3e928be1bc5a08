"""CUDA graphs. On small batches a GPU runs kernels much faster than Python can launch them."""

import gc
import warnings
from collections.abc import Callable, Hashable
from dataclasses import dataclass

import torch
from torch import Tensor

# The first call sets up cuDNN's plans and caches, and the second is watched.
CALLS_BEFORE_RECORDING = 2
WAITED = "called a synchronizing CUDA operation"

Step = Callable[[list[Tensor]], Tensor]


@dataclass(frozen=True)
class Recording:
    """The kernels of one call, which read and write the same memory each time."""

    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    output: Tensor

    @staticmethod
    def of(step: Step, example: list[Tensor]) -> Recording:
        graph, inputs = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in example]
        gc.collect()  # Freeing an old graph meanwhile would spoil the recording.
        # Loader threads go on pinning memory.
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            return Recording(graph, inputs, step(inputs))

    def __call__(self, batch: list[Tensor]) -> Tensor:
        for own, given in zip(self.inputs, batch, strict=True):
            own.copy_(given)
        self.graph.replay()
        return self.output.clone()


class Replay:
    """Runs a step, and records it once it repeats. Its Python code then no longer runs.

    So the step must draw its random numbers on the GPU, and depend on nothing but the batch,
    tensors that change in place, and the `settings`.
    """

    def __init__(self) -> None:
        self.key: Hashable = None
        self.calls = 0
        self.is_recordable = False
        self.recording: Recording | None = None

    def __call__(self, step: Step, batch: list[Tensor], settings: Hashable) -> Tensor:
        if not batch[0].is_cuda:
            return step(batch)
        if (key := (settings, *(tensor.shape for tensor in batch))) != self.key:
            self.key, self.calls, self.is_recordable, self.recording = key, 0, False, None
        self.calls += 1
        if self.calls == CALLS_BEFORE_RECORDING:
            output, waited = _watched(step, batch)
            self.is_recordable = not waited and _has_room()
            return output
        if self.is_recordable and not self.recording:
            self.recording = Recording.of(step, batch)
        return (self.recording or step)(batch)


def _watched(step: Step, batch: list[Tensor]) -> tuple[Tensor, bool]:
    """With whether it waited for the GPU. Recording such a step fails, and breaks torch's state."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        before = torch.cuda.get_sync_debug_mode()
        torch.cuda.set_sync_debug_mode("warn")
        try:
            output = step(batch)
        finally:
            torch.cuda.set_sync_debug_mode(before)
    return output, any(WAITED in str(warning.message) for warning in caught)


def _has_room() -> bool:
    """A recording keeps its memory from all else. A step that fills the card gains little."""
    return torch.cuda.mem_get_info()[0] > 2 * torch.cuda.memory_reserved()
