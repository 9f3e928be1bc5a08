"""Opens a stored network for this machine."""

import shutil
from functools import cache

from taxostack_core.config import Device
from taxostack_core.graph import Graph
from taxostack_core.model_folder import Parts
from taxostack_core.onnx_runner import Encoder, OnnxEncoder


@cache
def wants_torch(device: Device) -> bool:
    """torch takes seconds to import, so it is asked only where an NVIDIA driver is installed."""
    if device != "auto" or not shutil.which("nvidia-smi"):
        return device not in ("auto", "cpu")
    from cnn.devices import pick_device

    return pick_device().type == "cuda"


def open_encoder(graph: Graph, parts: Parts, device: Device) -> Encoder:
    if graph.onnx_part and not wants_torch(device):
        return OnnxEncoder.of(graph, parts)
    from cnn.devices import pick_device
    from cnn.inference import TorchEncoder
    from cnn.networks import rebuild

    network = rebuild(graph, parts.read(graph.weights_part))
    return TorchEncoder(network, pick_device(device), graph.backbone.size)
