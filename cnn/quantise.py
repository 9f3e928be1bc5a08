"""int8 versions of ONNX graphs."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnxruntime import quantization

from taxostack_core.numeric.onnx_runner import INPUT, OPSET, OUTPUT, OnnxEncoder
from taxostack_core.numeric.row_sources import ByRow
from taxostack_core.numeric.vectors import standardiser, unit_length
from taxostack_core.runtime.pace import quickest
from taxostack_core.runtime.threads import cores
from taxostack_core.store.graph import Graph
from taxostack_core.store.model_folder import Parts

CALIBRATION_PHOTOS = 24  # A second's work. As many again check the result.
CHECKED_PHOTOS = 2 * CALIBRATION_PHOTOS
# The mean cosine between a graph's standardised outputs and its int8 version's. On Grocery,
# heads on ConvNeXt-T (0.99) and DINOv2-S (0.94) lose under 0.1 points, and on ResNet-50 (0.85) 0.4.
LEAST_COSINE = 0.9


class _Photos(quantization.CalibrationDataReader):
    def __init__(self, pixels: np.ndarray) -> None:
        self._feeds = iter([{INPUT: photo[None]} for photo in pixels])

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


@contextmanager
def _quiet() -> Iterator[None]:
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


def to_int8(graph: bytes, pixels: np.ndarray, scratch: Path) -> bytes | None:
    """None for networks built on depthwise convolutions, which int8 harms and barely speeds up."""
    model = _with_quick_gelu(graph)
    convolutions = [node for node in model.graph.node if node.op_type == "Conv"]
    products = sum(node.op_type == "MatMul" for node in model.graph.node)
    grouped = any(a.name == "group" and a.i > 1 for node in convolutions for a in node.attribute)
    if products > len(convolutions):
        return _written(partial(quantization.quantize_dynamic, model), scratch, ["MatMul"])
    if grouped:
        return None
    static = partial(
        quantization.quantize_static,
        model,
        calibration_data_reader=_Photos(pixels[:CALIBRATION_PHOTOS]),
        nodes_to_exclude=[n.name for n in model.graph.node if "preprocess" in n.name],
        activation_type=quantization.QuantType.QUInt8,
    )
    return _written(static, scratch, ["Conv", "Relu", "Add", "MaxPool"])


def int8_products(graph: bytes, scratch: Path) -> bytes:
    """For a text encoder, whose table of tokens is most of its size."""
    dynamic = partial(quantization.quantize_dynamic, _with_quick_gelu(graph))
    return _written(dynamic, scratch, ["MatMul", "Gather"])


def _with_quick_gelu(graph: bytes) -> onnx.ModelProto:
    """Its tanh form takes 60% of the time, and errs by far less than int8 does."""
    model = onnx.load_from_string(graph)
    for node in model.graph.node:
        if node.op_type == "Gelu":
            node.ClearField("attribute")
            node.attribute.append(onnx.helper.make_attribute("approximate", "tanh"))
    return model


def _written(quantise: Callable[..., None], scratch: Path, operators: list[str]) -> bytes:
    with TemporaryDirectory(dir=scratch) as folder, _quiet():
        result = Path(folder, "int8.onnx")
        # Seven-bit weights cannot overflow on CPUs without VNNI, so the model can move to one.
        quantise(result, op_types_to_quantize=operators, per_channel=True, reduce_range=True)
        return result.read_bytes()


def int8_if_faithful(graph: Graph, photos: ByRow, parts: Parts) -> Graph:
    """Reads no label, so the choice is made first and every score comes from the chosen graph."""
    if not graph.onnx_part or len(photos) < CHECKED_PHOTOS:
        return graph
    pixels = photos[np.random.default_rng(0).choice(len(photos), CHECKED_PHOTOS, replace=False)]
    small = to_int8(parts.read(graph.onnx_part), pixels, parts.path)
    if small is None:
        return graph
    encoders = OnnxEncoder.of(graph, parts), OnnxEncoder(small, parts.path)
    exact, quick = (encoder(pixels[CALIBRATION_PHOTOS:]) for encoder in encoders)
    mean, spread = standardiser(exact)
    exact, quick = (unit_length((outputs - mean) / spread) for outputs in (exact, quick))
    if (exact * quick).sum(axis=1).mean() < LEAST_COSINE:
        return graph
    return graph.model_copy(update={"onnx_part": parts.put(small, "onnx"), "int8": True})


@cache
def seconds_per_gigaflop() -> float:
    """Of int8 matrix products on every core. CPUs differ in this far more than in float32."""
    rows, depth, width = 256, 4096, 512
    graph = onnx.parser.parse_model(
        f"""<ir_version: 9, opset_import: ["": {OPSET}]>
        product (uint8[{rows}, {depth}] {INPUT}) => (int32[{rows}, {width}] {OUTPUT}) {{
            {OUTPUT} = MatMulInteger({INPUT}, weights)
        }}"""
    )
    graph.graph.initializer.append(
        onnx.numpy_helper.from_array(np.ones((depth, width), np.int8), "weights")
    )
    encoder = OnnxEncoder(graph.SerializeToString(), Path(), rows)
    inputs = np.ones((4 * cores() * rows, depth), np.uint8)
    # For long enough that the threads of an earlier BLAS product have stopped spinning.
    return quickest(lambda: encoder(inputs), 0.35) / (2e-9 * inputs.size * width)
