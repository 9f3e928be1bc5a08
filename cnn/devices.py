"""Where networks run, and in which precision."""

import os
import shutil
import warnings
from functools import cache

import torch
from torch import nn

from cnn import ranks
from taxostack_core.config import Device
from taxostack_core.errors import UserError
from taxostack_core.runtime.progress import say
from taxostack_core.runtime.threads import cores

TorchDevice = torch.device


def seed_weights(seed: int) -> None:
    torch.manual_seed(seed)


def pick_device(wanted: Device = "auto") -> torch.device:
    name = _best_device() if wanted == "auto" else wanted
    if name == "cpu":
        torch.set_num_threads(min(torch.get_num_threads(), cores()))
    elif fault := _fault(name):
        raise UserError(f"torch cannot use a {name} device on this machine: {fault}")
    # The current GPU is a setting of each thread, so loader threads need its number.
    return torch.device(f"cuda:{torch.cuda.current_device()}" if name == "cuda" else name)


@cache
def _best_device() -> str:
    if not (fault := _fault("cuda")):
        return "cuda"
    if shutil.which("nvidia-smi") and os.environ.get("CUDA_VISIBLE_DEVICES") != "":
        say(f"Networks run on the CPU, since torch cannot use the GPU: {fault}")
    return "mps" if torch.backends.mps.is_available() and not _fault("mps") else "cpu"


@cache
def _fault(name: str) -> str | None:
    """torch calls a card available even if it has no kernels for it, so one is tried."""
    try:
        with warnings.catch_warnings(action="ignore"):
            _try_kernel(name)
    except Exception as error:  # The type depends on the build of torch and on the driver.
        return str(error).strip().partition("\n")[0][:300] or type(error).__name__
    return None


def _try_kernel(name: str) -> None:
    # Each rank tries its own card, or all would hold memory on the first.
    number = ranks.local_rank() % max(torch.cuda.device_count(), 1) if name == "cuda" else 0
    ones = torch.ones(1, 1, 2, 2, device=f"{name}:{number}")
    nn.functional.conv2d(ones, ones).item()


@cache
def announce(device: torch.device) -> None:
    """Once in a process."""
    if device.type == "cpu":
        say("Networks run on the CPU.")
        return
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "Apple's GPU"
    say(f"Networks run on {name}, in {str(fast_dtype(device)).removeprefix('torch.')}.")


def fast_dtype(device: torch.device) -> torch.dtype:
    """Half precision where the hardware has it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        generation = torch.cuda.get_device_capability(device)[0]
        if generation >= 7:
            return torch.bfloat16 if generation >= 8 else torch.float16
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return torch.float32


def memory_format(device: torch.device) -> torch.memory_format:
    """Channels last is quicker, but has known faults in MPS's backward pass."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def place(network: nn.Module, device: torch.device) -> None:
    network.to(device, memory_format=memory_format(device))  # type: ignore[call-overload]


def is_out_of_memory(error: RuntimeError) -> bool:
    """MPS raises a plain RuntimeError."""
    return isinstance(error, torch.OutOfMemoryError) or "backend out of memory" in str(error)


def local_gpus(wanted: Device) -> list[str]:
    """As CUDA_VISIBLE_DEVICES names them."""
    if pick_device(wanted).type != "cuda":
        return []
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",") if visible else [str(n) for n in range(torch.cuda.device_count())]
