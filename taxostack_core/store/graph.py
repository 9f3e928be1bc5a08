"""A stored network: an ONNX graph for CPUs, and weights for torch."""

from typing import Literal

from pydantic import BaseModel

from taxostack_core.config import Backbone


class Graph(BaseModel, frozen=True):
    """A network's card. `onnx_part` is None past ONNX's limit of 2 GB; torch then serves CPUs."""

    shape: Literal["trunk", "ensemble", "features"]
    backbone: Backbone
    frozen: float = 0
    outputs: int = 0
    copies: int = 1
    weights_part: str = ""
    onnx_part: str | None = None
    int8: bool = False
