"""int8 versions of ONNX graphs."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnxruntime import quantization

from taxostack_core.onnx_runner import INPUT

CALIBRATION_PHOTOS = 24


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
    model = onnx.load_from_string(graph)
    convolutions = [node for node in model.graph.node if node.op_type == "Conv"]
    products = sum(node.op_type == "MatMul" for node in model.graph.node)
    grouped = any(a.name == "group" and a.i > 1 for node in convolutions for a in node.attribute)
    # Seven-bit weights cannot overflow on CPUs without VNNI, so the model can move to one.
    options = {"per_channel": True, "reduce_range": True}
    with TemporaryDirectory(dir=scratch) as folder, _quiet():
        result = Path(folder, "int8.onnx")
        if products > len(convolutions):
            quantization.quantize_dynamic(model, result, ["MatMul"], **options)
        elif grouped:
            return None
        else:
            quantization.quantize_static(
                model,
                result,
                _Photos(pixels[:CALIBRATION_PHOTOS]),
                op_types_to_quantize=["Conv", "Relu", "Add", "MaxPool"],
                nodes_to_exclude=[n.name for n in model.graph.node if "preprocess" in n.name],
                activation_type=quantization.QuantType.QUInt8,
                **options,
            )
        return result.read_bytes()
