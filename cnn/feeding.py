"""Batches of inputs on the device, ready before the network asks for them."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from taxostack_core.numeric import ragged
from taxostack_core.numeric.row_sources import RowSource
from taxostack_core.runtime.threads import in_order

SHARE_OF_GPU_MEMORY = 0.25  # By judgement.
BATCHES_AHEAD = 4  # They wait in the host's memory.


class Feed:
    """Loads with threads, so it needs neither fork nor shared memory."""

    def __init__(self, source: RowSource, device: torch.device) -> None:
        self.source, self.device = source, device
        self.resident: Tensor | None = None
        one = torch.from_numpy(source[np.zeros(1, int)])
        if device.type == "cuda":
            room = SHARE_OF_GPU_MEMORY * torch.cuda.mem_get_info(device)[0]
            if one.nbytes * len(source) < room:
                resident = one.new_empty((len(source), *one.shape[1:]), device=device)
                for rows, batch in self(ragged.chunks(len(source), 256)):
                    resident[rows[0] : rows[-1] + 1] = batch
                self.resident = resident

    def __call__(
        self,
        batches: Iterable[np.ndarray],
        rows_of: Callable[[np.ndarray], np.ndarray] = np.asarray,
    ) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Each batch, with the source's rows `rows_of(batch)`."""
        if self.resident is not None:
            for batch in batches:
                yield batch, self.resident[to_device(rows_of(batch), self.device)]
            return

        def load(batch: np.ndarray) -> tuple[np.ndarray, Tensor]:
            return batch, staged(self.source[rows_of(batch)], self.device)

        with ThreadPoolExecutor(BATCHES_AHEAD) as pool:
            ahead = in_order(load, batches, pool, BATCHES_AHEAD)
            for batch, inputs in ahead if self.device.type == "cuda" else map(load, batches):
                yield batch, inputs.to(self.device, non_blocking=self.device.type == "cuda")


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    return staged(array, device).to(device, non_blocking=device.type == "cuda")


def staged(array: np.ndarray, device: torch.device) -> Tensor:
    """From pinned memory, a copy does not wait for the work that the GPU has queued."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    if device.type != "cuda":
        return tensor
    with torch.cuda.device(device):
        pinned = torch.empty_like(tensor, pin_memory=True)
    # torch would copy on every core, from each loader thread.
    pinned.numpy()[:] = array
    return pinned
