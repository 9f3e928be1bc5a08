"""Networks through torch, in half precision where the hardware has it."""

import copy
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cnn.backbone import Body
from cnn.devices import fast_dtype, is_out_of_memory, place
from cnn.feeding import staged
from taxostack_core.numeric.topk import TOP

Function = Callable[[Tensor], Tensor]
# cuDNN plans each convolution anew for each size of batch, so batches are padded to these.
PADDED_SIZES = (8, 64)


def batch_size(device: torch.device, side: int) -> int:
    """A CPU is quickest when activations fit its cache."""
    return int(np.clip((8 if device.type == "cpu" else 256) * (224 / side) ** 2, 4, 256))


class Batcher:
    """Runs a function without gradients, in batches that are halved when memory runs out."""

    def __init__(self, size: int) -> None:
        self.size = size

    @torch.no_grad()
    def __call__(self, function: Function, inputs: Tensor) -> Tensor:
        while True:
            try:
                return torch.cat([self._padded(function, part) for part in inputs.split(self.size)])
            except RuntimeError as error:
                if not is_out_of_memory(error) or self.size == 1:
                    raise
                self.size //= 2

    def _padded(self, function: Function, inputs: Tensor) -> Tensor:
        count = len(inputs)
        size = min(size for size in (*PADDED_SIZES, self.size) if size >= count)
        if inputs.is_cuda and size > count:
            inputs = torch.cat([inputs, inputs.new_zeros(size - count, *inputs.shape[1:])])
        return function(inputs)[:count].float()


def best_classes(probabilities: Tensor) -> Tensor:
    """The rows of `TopK.side_by_side`, so that no dense scores leave the device."""
    scores, classes = probabilities.topk(min(TOP, probabilities.shape[1]))
    unused = 0, TOP - scores.shape[1]
    pad = nn.functional.pad
    return torch.cat([pad(classes.float(), unused, value=-1), pad(scores, unused)], dim=1)


class TorchEncoder:
    """Works on its own copy of the network. Calls from several threads overlap on a GPU."""

    def __init__(
        self, network: nn.Module, device: torch.device, side: int, then: Function | None = None
    ) -> None:
        self.device, self.batcher = device, Batcher(batch_size(device, side))
        self.network: Any = copy.deepcopy(network).eval()
        self.then = then or nn.Identity()
        place(self.network, device)
        self._cast(fast_dtype(device))

    def _cast(self, dtype: torch.dtype) -> None:
        for module in self.network.modules():
            if isinstance(module, Body):  # Heads stay in float32.
                module.to(dtype)
        self.dtype = dtype

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return self.through(lambda batch: self.then(self.network(batch)), pixels)

    def through(self, function: Function, inputs: np.ndarray) -> np.ndarray:
        run, ready = partial(self._without_overflow, function), staged(inputs, self.device)
        if self.device.type == "cpu":
            return run(ready).numpy()
        if self.device.type == "mps":
            return _launcher().submit(lambda: run(ready.to(self.device)).cpu()).result().numpy()
        done = torch.cuda.Event(blocking=True)

        def launch() -> Tensor:
            """Waits for nothing, so the next caller's batch is queued behind this one."""
            with torch.cuda.device(self.device):
                outputs = run(ready.to(self.device, non_blocking=True)).to("cpu", non_blocking=True)
                done.record()
            return outputs

        outputs = _launcher().submit(launch).result()
        done.synchronize()
        return outputs.numpy().copy()  # Pinned memory is scarce.

    def _without_overflow(self, function: Function, inputs: Tensor) -> Tensor:
        outputs = self.batcher(function, inputs)
        if self.dtype != torch.float16 or outputs.isfinite().all():
            return outputs
        self._cast(torch.float32)
        return self.batcher(function, inputs)


@cache
def _launcher() -> ThreadPoolExecutor:
    """One thread launches every forward pass, since torch keeps cuDNN's plans by thread."""
    return ThreadPoolExecutor(1)
