"""ONNX graphs of pretrained weights, kept in Hugging Face's cache. Making one takes seconds."""

from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from huggingface_hub import constants

from taxostack_core.store.files import digest, write_file

CONVERTERS = ("taxostack", "torch", "timm", "transformers", "onnx", "onnxruntime")


def conversion_path(*inputs: object) -> Path:
    """`inputs` are all that the graph depends on, besides the libraries."""
    key = digest(inputs, [version(library) for library in CONVERTERS])
    return Path(constants.HF_ASSETS_CACHE, "taxostack", f"{key}.onnx")


def converted(path: Path, convert: Callable[[], bytes]) -> bytes:
    if path.exists():
        return path.read_bytes()
    graph = convert()
    with suppress(OSError):  # A container's cache may be read-only.
        path.parent.mkdir(parents=True, exist_ok=True)
        write_file(path, graph)
    return graph
