"""Files that are whole or absent, and keys for what they hold."""

import hashlib
import json
import os
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import fields, is_dataclass
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.numpy
from pydantic import BaseModel

Arrays = dict[str, np.ndarray]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path beside `path`, which takes its place and mode once written in full."""
    aside = path.with_name(f".{os.getpid()}-{path.name}")
    old = path.stat() if path.is_file() else None
    try:
        if old:
            # Private until it is complete and has the old file's group.
            aside.unlink(missing_ok=True)
            aside.touch(0o600)
        yield aside
        with aside.open("rb+") as file:
            os.fsync(file.fileno())
        if old:
            with suppress(OSError, AttributeError):  # Windows has no chown.
                os.chown(aside, -1, old.st_gid)
            with suppress(OSError):  # Nor does every file system have modes.
                aside.chmod(stat.S_IMODE(old.st_mode))
        aside.replace(path)
    finally:
        aside.unlink(missing_ok=True)


def write_file(path: Path, content: bytes) -> None:
    with replacing(path) as aside:
        aside.write_bytes(content)


def write_json(path: Path, value: object) -> None:
    write_file(path, json.dumps(value, default=_jsonable, indent=1).encode())


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def pack(arrays: Mapping[str, np.ndarray]) -> bytes:
    # safetensors writes the buffer as it lies, whatever the strides.
    return safetensors.numpy.save({name: np.ascontiguousarray(a) for name, a in arrays.items()})


def unpack(content: bytes) -> Arrays:
    return safetensors.numpy.load(content)


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    path.write_bytes(pack(arrays))


def read_arrays(path: Path) -> Arrays:
    return safetensors.numpy.load_file(path)


@contextmanager
def writing_rows(
    path: Path, dtype: type, shape: tuple[int, ...]
) -> Iterator[Callable[[int, np.ndarray], None]]:
    """Yields a function that writes rows of a .npy file, from a given row on.

    On a full disk this raises an error, where writing to a memory map would kill the process.
    """
    kind: np.dtype = np.dtype(dtype)
    with path.open("wb") as file:
        header = {"descr": kind.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        start = file.tell()

        def write(row: int, values: np.ndarray) -> None:
            file.seek(start + int(row) * shape[-1] * kind.itemsize)
            file.write(np.ascontiguousarray(values, kind).data)

        yield write


def digest(*inputs: object) -> str:
    """A key that changes with any of the settings and arrays given."""

    def encode(value: object) -> object:
        if isinstance(value, pd.DataFrame):
            parts = (value.iloc[start : start + 2**16] for start in range(0, len(value), 2**16))
            return [digest(part.to_dict("list")) for part in parts]
        if isinstance(value, np.ndarray):
            content = hashlib.sha256(np.ascontiguousarray(value).data).hexdigest()
            return [str(value.dtype), value.shape, content]
        return _jsonable(value)

    text = json.dumps(inputs, default=encode, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def _jsonable(value: object) -> object:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Path):
        return str(value)
    raise TypeError(f"cannot store a {type(value).__name__}")


def flatten(value: object, prefix: str = "") -> Arrays:
    """The arrays within nested dataclasses and dicts, named by their paths."""
    if isinstance(value, np.ndarray):
        return {prefix.removesuffix("/"): value}
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    inner = value.items() if isinstance(value, dict) else ()
    return {
        path: a for name, part in inner for path, a in flatten(part, f"{prefix}{name}/").items()
    }


def nest(arrays: Arrays) -> dict[str, Any]:
    """The inverse of `flatten`, as dicts."""
    nested: dict[str, Any] = {}
    for path, array in sorted(arrays.items()):
        *steps, name = path.split("/")
        reduce(lambda level, step: level.setdefault(step, {}), steps, nested)[name] = array
    return nested
