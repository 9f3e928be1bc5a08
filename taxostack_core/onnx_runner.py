"""Networks through ONNX Runtime, without torch."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime

from taxostack_core.workers import threads

# Squares of bytes (photos x height x width x 3) in, one row of numbers a photo out.
Encoder = Callable[[np.ndarray], np.ndarray]
INPUT, OUTPUT, BATCH_AXIS = "pixels", "output", "photos"
OPSET = 20


class OnnxEncoder:
    """Runs one photo a call, one call a core.

    That keeps activations in the cache and needs no synchronising. It also makes int8 results
    independent of the batch, whose range would otherwise set the scale.
    """

    def __init__(self, graph: bytes, folder: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        options.add_free_dimension_override_by_name(BATCH_AXIS, 1)
        # A graph may name files of weights. This confines them to the model's own folder.
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", str(folder)
        )
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])

    def one(self, pixels: np.ndarray) -> np.ndarray:
        return self._session.run(None, {INPUT: pixels[None]})[0][0]

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return np.stack(list(threads().map(self.one, pixels)))
