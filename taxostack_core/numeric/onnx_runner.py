"""Networks through ONNX Runtime, without torch."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from taxostack_core.runtime.threads import threads
from taxostack_core.store.graph import Graph
from taxostack_core.store.model_folder import Parts

# Squares of bytes (photos x height x width x 3) in, one row of numbers a photo out.
Encoder = Callable[[np.ndarray], np.ndarray]
INPUT, OUTPUT, BATCH_AXIS = "pixels", "output", "photos"
OPSET = 20


# A call gets about this many pixels: enough to pay for reading the weights, and no more than
# keeps the activations in the cache.
PIXELS_PER_CALL = 2 * 128**2


def open_session(graph: bytes, folder: Path, batch: int | None = None) -> Any:
    """It works on the calling thread alone."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    if batch:
        options.add_free_dimension_override_by_name(BATCH_AXIS, batch)
    # A graph may name files of weights. This confines them to the model's own folder.
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", str(folder)
    )
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


class OnnxEncoder:
    """Runs one call a core, which needs no synchronising between them."""

    def __init__(self, graph: bytes, folder: Path, photos_per_call: int = 1) -> None:
        self._session = open_session(graph, folder, 1 if photos_per_call == 1 else None)
        self._photos_per_call = photos_per_call

    @staticmethod
    def of(graph: Graph, parts: Parts) -> OnnxEncoder:
        # int8 takes its scale from the whole call, so a photo's result would depend on the others.
        photos = 1 if graph.int8 else max(PIXELS_PER_CALL // graph.backbone.size**2, 1)
        return OnnxEncoder(graph.onnx(parts), parts.path, photos)

    def call(self, pixels: np.ndarray) -> np.ndarray:
        return self._session.run(None, {INPUT: pixels})[0]

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        calls = np.array_split(pixels, -(-len(pixels) // self._photos_per_call))
        return np.vstack(list(threads().map(self.call, calls)))
