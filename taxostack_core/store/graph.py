"""A stored network: an ONNX graph for CPUs, and weights for torch."""

from typing import Literal

from pydantic import BaseModel

from taxostack_core.config import Backbone
from taxostack_core.store.model_folder import Parts


class Graph(BaseModel, frozen=True):
    """A network's card. `onnx_part` is None past ONNX's limit of 2 GB; torch then serves CPUs."""

    shape: Literal["trunk", "ensemble", "features"]
    backbone: Backbone
    frozen: float = 0
    outputs: int = 0
    copies: int = 1
    # None for a published backbone that a CPU fitted. A GPU then loads it by name.
    weights_part: str | None = None
    # The checksum that those weights must then have.
    published_checksum: str | None = None
    onnx_part: str | None = None
    # The graph's large tensors, where they stand apart so that two views of a trunk share them.
    tensors_part: str | None = None
    int8: bool = False

    def onnx(self, parts: Parts) -> bytes:
        """Two protobuf messages in a row read as one."""
        assert self.onnx_part
        return b"".join(map(parts.read, filter(None, (self.onnx_part, self.tensors_part))))
