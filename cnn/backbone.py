"""Any timm model, with its own preprocessing built in: squares of bytes go in."""

import difflib
import re
from collections.abc import Iterable
from typing import Any

import timm
import torch
from huggingface_hub import try_to_load_from_cache
from timm.models import ConvNeXt, VisionTransformer, group_parameters
from torch import Tensor, nn

from taxostack_core.config import Backbone
from taxostack_core.errors import UserError

OPEN_LICENCES = ("apache-2.0", "mit", "bsd-3-clause", "cc-by-4.0")


def pretrained_settings(name: str) -> Any:
    if not timm.is_model(name):
        close = difflib.get_close_matches(name, timm.list_models() + timm.list_pretrained(), 3)
        raise UserError(
            f"timm has no backbone '{name}'. Close names: {', '.join(close) or 'none'}."
        )
    try:
        return timm.get_pretrained_cfg(name)
    except RuntimeError as error:
        raise UserError(f"Backbone '{name}': {error}") from error


def licence_warning(spec: Backbone) -> str | None:
    """For weights whose licence, as timm records it, is not known to allow commercial use."""
    settings = pretrained_settings(spec.name) if spec.pretrained else None
    if not settings or settings.license in OPEN_LICENCES:
        return None
    if settings.license in (None, "unknown"):
        return f"timm records no licence for the weights of {spec.name}."
    is_forbidden = re.search("-nc-|noncommercial", settings.license)
    terms = "forbids commercial use" if is_forbidden else "has terms of its own: read them"
    return f"The licence of {spec.name}, {settings.license}, {terms}."


def input_size(spec: Backbone) -> int:
    """The nearest size that the architecture takes without dropping a border."""
    settings = pretrained_settings(spec.name)
    if patch := re.search(r"patch(\d+)", spec.name):
        return max(round(spec.size / int(patch[1])), 2) * int(patch[1])
    if settings.fixed_input_size:
        return int(settings.input_size[-1])
    smallest = (settings.min_input_size or [75 if "inception" in spec.name else 32])[-1]
    return max(spec.size, smallest)


def _cached_weights(spec: Backbone) -> str | None:
    repository = pretrained_settings(spec.name).hf_hub_id
    path = repository and try_to_load_from_cache(repository, "model.safetensors")
    return path if isinstance(path, str) else None


def fetch_weights(spec: Backbone) -> None:
    """So that a failed download stops a fit at its start, not hours in."""
    if spec.pretrained and not _cached_weights(spec):
        _create(spec)


def _create(spec: Backbone) -> Any:
    settings = pretrained_settings(spec.name)
    options: dict[str, Any] = {"num_classes": 0}
    if settings.fixed_input_size and input_size(spec) != settings.input_size[-1]:
        options["img_size"] = input_size(spec)
    if not spec.pretrained:
        return timm.create_model(spec.name, **options)
    # Cached weights are used without asking the hub.
    if cached := _cached_weights(spec):
        options["pretrained_cfg_overlay"] = {"file": cached, "custom_load": False}
    try:
        return timm.create_model(spec.name, pretrained=True, **options)
    except Exception as error:  # The hub client, its HTTP library and timm each raise their own.
        raise UserError(
            f"Cannot get the pretrained weights of '{spec.name}' from huggingface.co; --backbone "
            f"chooses others. {str(error).splitlines()[0]}"
        ) from error


def is_cached(inputs: Tensor) -> bool:
    """Pixels are bytes or float32. The output of frozen blocks is cached in float16."""
    return inputs.dtype == torch.float16


class Preprocess(nn.Module):
    """From bytes to the size and range that a backbone was trained on."""

    scale: Tensor
    shift: Tensor

    def __init__(self, spec: Backbone, mean: tuple[float, ...], std: tuple[float, ...]) -> None:
        super().__init__()
        self.size, self.crop = input_size(spec), spec.crop
        self.register_buffer("scale", 1 / (255 * torch.tensor(std).view(1, 3, 1, 1)), False)
        self.register_buffer(
            "shift", -(torch.tensor(mean) / torch.tensor(std)).view(1, 3, 1, 1), False
        )

    def forward(self, pixels: Tensor) -> Tensor:
        if margin := round(int(pixels.shape[1]) * (1 - self.crop) / 2):
            pixels = pixels[:, margin:-margin, margin:-margin]
        photos = pixels.permute(0, 3, 1, 2).float()
        if photos.is_mps:  # Or the layers would inherit channels last; see `memory_format`.
            photos = photos.contiguous()
        if photos.shape[-1] != self.size:
            photos = nn.functional.interpolate(photos, (self.size, self.size), mode="bilinear")
        return (photos * self.scale + self.shift).to(self.scale.dtype)


class Body(nn.Module):
    """A backbone without its classifier, whose first blocks may be frozen.

    `early` is the part that never changes. In a plain ViT or a ConvNeXt it includes the frozen
    blocks or stages, so their output can be cached and shared between folds.
    """

    def __init__(self, spec: Backbone, frozen: float = 0) -> None:
        super().__init__()
        self.net = _create(spec)
        settings = self.net.pretrained_cfg
        self.preprocess = Preprocess(spec, settings["mean"], settings["std"])
        self.width: int = getattr(self.net, "head_hidden_size", None) or self.net.num_features
        self.split = 0
        if frozen:
            self._freeze(frozen)

    @property
    def has_batch_norm(self) -> bool:
        return any(isinstance(layer, nn.BatchNorm2d) for layer in self.modules())

    def _freeze(self, share: float) -> None:
        groups = group_parameters(
            self.net, self.net.group_matcher(coarse=False), return_values=True
        )
        count = round(share * len(groups))
        if type(self.net) is VisionTransformer:
            self.split = min(max(round(share * len(self.net.blocks)), 1), len(self.net.blocks) - 1)
            count = 1 + self.split
        for number in sorted(groups)[:count]:
            for parameter in groups[number]:
                parameter.requires_grad_(False)
        if type(self.net) is ConvNeXt:
            trained = [any(p.requires_grad for p in s.parameters()) for s in self.net.stages]
            self.split = trained[:-1].count(False)

    def train(self, mode: bool = True) -> Body:
        super().train(mode)
        for layer in self.modules():
            if isinstance(layer, nn.BatchNorm2d) and not layer.weight.requires_grad:
                layer.eval()
        return self

    def early(self, pixels: Tensor) -> Tensor:
        photos = self.preprocess(pixels)
        if not self.split:
            return photos
        if type(self.net) is ConvNeXt:
            return self.net.stages[: self.split](self.net.stem(photos)).permute(0, 2, 3, 1)
        _, ((prefix, patches),) = self.tokens(photos, [self.split - 1], stop_early=True)
        return torch.cat([prefix, patches], dim=1)

    def tokens(
        self, photos: Tensor, blocks: Iterable[int], **options: bool
    ) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
        """A plain ViT's last tokens, and its prefix and patch tokens after each of `blocks`."""
        last, outputs = self.net.forward_intermediates(
            photos, list(blocks), return_prefix_tokens=True, output_fmt="NLC", **options
        )
        if not self.net.num_prefix_tokens:
            return last, [(patches[:, :0], patches) for patches in outputs]
        return last, [(prefix, patches) for patches, prefix in outputs]

    def late(self, hidden: Tensor) -> Tensor:
        if not self.split:
            hidden = self.net.forward_features(hidden)
        elif type(self.net) is ConvNeXt:
            hidden = self.net.norm_pre(self.net.stages[self.split :](hidden.permute(0, 3, 1, 2)))
        else:
            hidden = self.net.norm(self.net.blocks[self.split :](hidden))
        return self.net.forward_head(hidden, pre_logits=True)

    def forward(self, inputs: Tensor) -> Tensor:
        """From pixels, or from the cached output of `early`."""
        if is_cached(inputs):
            return self.late(inputs.to(self.preprocess.scale.dtype))
        return self.late(self.early(inputs))

    def drop_early_blocks(self) -> None:
        for number in range(self.split):
            (self.net.stages if type(self.net) is ConvNeXt else self.net.blocks)[number] = (
                nn.Identity()
            )
