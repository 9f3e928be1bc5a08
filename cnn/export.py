"""Stores a network as the parts of a Graph."""

import io
import warnings

import torch
from torch import nn

from cnn.networks import weights_of
from taxostack_core.numeric.onnx_runner import BATCH_AXIS, INPUT, OPSET, OUTPUT
from taxostack_core.store.graph import Graph
from taxostack_core.store.model_folder import Parts

LARGEST_ONNX_BYTES = 2 * 10**9


def store(network: nn.Module, graph: Graph, side: int, parts: Parts) -> Graph:
    """`side` is that of the squares which the graph will be given."""
    network = network.cpu().eval()
    stored = {"weights_part": parts.put(weights_of(network, halve=True), "safetensors")}
    if 4 * sum(parameter.numel() for parameter in network.parameters()) < LARGEST_ONNX_BYTES:
        stored["onnx_part"] = parts.put(to_onnx(network, side), "onnx")
    return graph.model_copy(update=stored)


def to_onnx(network: nn.Module, side: int) -> bytes:
    buffer = io.BytesIO()
    # The tracing exporter is deprecated, but takes a second where its successor takes ten.
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            network,
            (torch.zeros(1, side, side, 3, dtype=torch.uint8),),
            buffer,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=OPSET,
            input_names=[INPUT],
            output_names=[OUTPUT],
            dynamic_axes={INPUT: {0: BATCH_AXIS}, OUTPUT: {0: BATCH_AXIS}},
        )
    return buffer.getvalue()
