"""Where networks run, and in which precision."""

import os

import torch

from taxostack_core.config import Device
from taxostack_core.errors import UserError
from taxostack_core.runtime.threads import cores

TorchDevice = torch.device


def seed_weights(seed: int) -> None:
    torch.manual_seed(seed)


def pick_device(wanted: Device = "auto") -> torch.device:
    present = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    name = next(name for name in present if present[name]) if wanted == "auto" else wanted
    if not present[name]:
        raise UserError(f"torch finds no {name} device on this machine.")
    if name == "cpu":
        torch.set_num_threads(min(torch.get_num_threads(), cores()))
    # The current GPU is a setting of each thread, so loader threads need its number.
    return torch.device(f"cuda:{torch.cuda.current_device()}" if name == "cuda" else name)


def has_bfloat16(device: torch.device) -> bool:
    """In hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def local_gpus(wanted: Device) -> list[str]:
    """As CUDA_VISIBLE_DEVICES names them."""
    if pick_device(wanted).type != "cuda":
        return []
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",") if visible else [str(n) for n in range(torch.cuda.device_count())]
