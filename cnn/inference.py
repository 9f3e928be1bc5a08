"""Networks through torch, in bfloat16 where the hardware has it."""

import copy
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from cnn.backbone import Body
from cnn.devices import has_bfloat16
from taxostack_core.numeric import ragged


def batch_size(device: torch.device, side: int) -> int:
    """A CPU is quickest when activations fit its cache."""
    return int(np.clip((8 if device.type == "cpu" else 256) * (224 / side) ** 2, 4, 256))


class TorchEncoder:
    """Works on its own copy of the network."""

    def __init__(self, network: nn.Module, device: torch.device, side: int) -> None:
        self.device, self.batch = device, batch_size(device, side)
        self.network = copy.deepcopy(network).eval().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if has_bfloat16(device):
            for module in self.network.modules():
                if isinstance(module, Body):  # Heads stay in float32.
                    module.bfloat16()

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return self.through(self.network, pixels)

    @torch.inference_mode()
    def through(self, function: Callable[[Tensor], Tensor], inputs: np.ndarray) -> np.ndarray:
        outputs = [
            function(torch.from_numpy(inputs[rows[0] : rows[-1] + 1]).to(self.device)).float()
            for rows in ragged.chunks(len(inputs), self.batch)
        ]
        return torch.cat(outputs).cpu().numpy()
