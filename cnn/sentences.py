"""Turns a transformers encoder into the parts that a model stores."""

import io
import json
import re
import warnings
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from torch import Tensor, nn

from cnn.conversions import conversion_path, converted
from cnn.export import LARGEST_ONNX_BYTES
from cnn.quantise import int8_products
from taxostack_core.errors import UserError
from taxostack_core.numeric.onnx_runner import OPSET, OUTPUT
from taxostack_core.numeric.sentence_encoder import TOKENS, EncoderCard
from taxostack_core.store.model_folder import Parts

ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# Of the letters, in words that the English encoder knows whole.
LEAST_ENGLISH_SHARE = 0.55


def default_encoder(texts: Iterable[str]) -> str:
    """The English one is better at English, and twice as fast."""
    vocabulary = json.loads(_file(ENGLISH, "tokenizer.json").read_bytes())["model"]["vocab"]
    words = [word for text in texts for word in re.findall(r"[^\W\d_]{3,}", text.lower())]
    known = sum(len(word) for word in words if word.isascii() and word in vocabulary)
    return ENGLISH if known >= LEAST_ENGLISH_SHARE * sum(map(len, words)) else MULTILINGUAL


def encoder_stamp(name: str) -> object:
    """Changes when a folder's weights may have."""
    files = (_file(name, file) for file in ("config.json", "model.safetensors", "tokenizer.json"))
    return [name, *((file.stat().st_size, file.stat().st_mtime_ns) for file in files)]


def _file(name: str, file: str) -> Path:
    """Cached files are used without asking the hub."""
    try:
        if Path(name).is_dir():
            return Path(name, file).resolve(strict=True)
        cached = try_to_load_from_cache(name, file)
        return Path(cached if isinstance(cached, str) else hf_hub_download(name, file))
    except Exception as error:  # The hub client and its HTTP library each raise their own.
        raise _unavailable(name, error) from error


def _unavailable(name: str, error: Exception) -> UserError:
    cause = (str(error).strip().splitlines() or [type(error).__name__])[0]
    return UserError(
        f"Cannot get the text encoder '{name}' from a folder or from huggingface.co. {cause}"
    )


class Pooled(nn.Module):
    """From one text's tokens to their mean, or to the first where the encoder was trained so."""

    def __init__(self, network: nn.Module, takes_first: bool) -> None:
        super().__init__()
        self.network, self.takes_first = network, takes_first

    def forward(self, tokens: Tensor) -> Tensor:
        hidden = self.network(input_ids=tokens).last_hidden_state
        return hidden[:, 0] if self.takes_first else hidden.mean(1)


def load_encoder(name: str) -> Pooled:
    from transformers import AutoModel, logging

    logging.disable_progress_bar()
    logging.set_verbosity_error()
    folder = _file(name, "config.json").parent if not Path(name).is_dir() else Path(name)
    _file(name, "model.safetensors")
    takes_first = False
    with suppress(UserError):
        pooling = json.loads(_file(name, "1_Pooling/config.json").read_bytes())
        takes_first = pooling.get("pooling_mode_cls_token") or pooling.get("pooling_mode") == "cls"
    options: dict[str, Any] = {"trust_remote_code": False, "use_safetensors": True}
    try:
        network, loading = AutoModel.from_pretrained(
            folder,
            dtype=torch.float32,
            attn_implementation="eager",
            output_loading_info=True,
            **options,
        )
    except Exception as error:
        raise _unavailable(name, error) from error
    if missing := [key for key in loading["missing_keys"] if "pooler" not in key]:
        raise UserError(f"The text encoder '{name}' lacks weights, such as {missing[0]}.")
    return Pooled(network, takes_first).eval()


def graph_path(name: str, int8: bool) -> Path:
    return conversion_path("text", encoder_stamp(name), int8)


def store_encoder(name: str, most_tokens: int, int8: bool, parts: Parts) -> EncoderCard:
    tokenizer_part = parts.put(_file(name, "tokenizer.json").read_bytes(), "json")

    def convert() -> bytes:
        return int8_products(_to_onnx(name), parts.path) if int8 else _to_onnx(name)

    # A user's own weights are copied nowhere but to the run.
    graph = convert() if Path(name).is_dir() else converted(graph_path(name, int8), convert)
    return EncoderCard(
        name=Path(name).absolute().name,
        onnx_part=parts.put(graph, "onnx"),
        tokenizer_part=tokenizer_part,
        most_tokens=most_tokens,
    )


def _to_onnx(name: str) -> bytes:
    network, buffer = load_encoder(name), io.BytesIO()
    if 4 * sum(weights.numel() for weights in network.parameters()) > LARGEST_ONNX_BYTES:
        raise UserError(f"The text encoder '{name}' is past ONNX's limit of 2 GB.")
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            torch.onnx.export(
                network,
                (torch.from_numpy(np.arange(2, 9)[None]),),
                buffer,  # type: ignore[arg-type]
                dynamo=False,
                opset_version=OPSET,
                input_names=[TOKENS],
                output_names=[OUTPUT],
                dynamic_axes={TOKENS: {1: "length"}},
            )
    except Exception as error:
        raise UserError(f"'{name}' cannot serve as a text encoder: {error}"[:300]) from error
    return buffer.getvalue()
