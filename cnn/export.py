"""Stores a network as the parts of a Graph."""

import io
import warnings

import onnx
import torch
from torch import nn

from cnn.backbone import Body
from cnn.networks import Trunk, weights_of
from taxostack_core.errors import UserError
from taxostack_core.numeric.onnx_runner import BATCH_AXIS, INPUT, OPSET, OUTPUT
from taxostack_core.store.files import digest
from taxostack_core.store.graph import Graph
from taxostack_core.store.model_folder import Parts, checksum

LARGEST_ONNX_BYTES = 2 * 10**9
SHARED_FROM_BYTES = 4_096


def store(network: nn.Module, graph: Graph, side: int, parts: Parts) -> Graph:
    """`side` is that of the squares which the graph will be given."""
    network = network.cpu().eval()
    stored = {"weights_part": parts.put(weights_of(network, halve=True), "safetensors")}
    if 4 * sum(parameter.numel() for parameter in network.parameters()) < LARGEST_ONNX_BYTES:
        stored["onnx_part"] = parts.put(to_onnx(network, side), "onnx")
    return graph.model_copy(update=stored)


def as_published(network: nn.Module, graph: Graph, parts: Parts) -> Graph:
    """For a trunk that was not trained here. The folder then holds its weights just once."""
    model, tensors = onnx.load_from_string(graph.onnx(parts)), {}
    names, small = {}, []
    for tensor in model.graph.initializer:
        if len(tensor.raw_data) < SHARED_FROM_BYTES:
            small.append(tensor)
            continue
        # Tracing numbers them, differently for each view.
        name = names[tensor.name] = digest(checksum(tensor.raw_data), list(tensor.dims))
        tensor.name, tensors[name] = name, tensor
    shared = onnx.GraphProto(initializer=[tensors[name] for name in sorted(tensors)])
    for node in model.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
    model.graph.ClearField("initializer")
    model.graph.initializer.extend(small)
    stored = {
        "onnx_part": parts.put(model.SerializeToString(), "onnx"),
        "tensors_part": parts.put(onnx.ModelProto(graph=shared).SerializeToString(), "onnx"),
        "weights_part": None,
        "published_checksum": checksum(weights_of(network, halve=True)),
    }
    return graph.model_copy(update=stored)


def published_weights(graph: Graph) -> bytes:
    """From Hugging Face's cache, or else downloaded."""
    body = Body(graph.backbone)
    weights = weights_of(Trunk(body) if graph.shape == "trunk" else body, halve=True)
    if checksum(weights) != graph.published_checksum:
        raise UserError(f"The published weights of {graph.backbone.name} have changed.")
    return weights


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
