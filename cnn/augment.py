"""Augmentation in steps of rising strength, by batch, on the device that holds the batch."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from cnn.backbone import is_cached


@dataclass(frozen=True)
class Step:
    """The largest change of each sort at one strength."""

    zoom: float
    turn: float
    colour: float
    erase: float


# The published schedule names no strengths, so these are by judgement.
STEPS = (
    Step(zoom=0.1, turn=0, colour=0, erase=0),
    Step(zoom=0.25, turn=0.1, colour=0.15, erase=0),
    Step(zoom=0.4, turn=0.25, colour=0.3, erase=0.35),
)
STAGES = 1 + len(STEPS)


def augment(inputs: Tensor, stage: int) -> Tensor:
    """Stage 0 changes nothing. Cached activations lose patches instead of being redrawn."""
    if stage == 0:
        return inputs
    step = STEPS[stage - 1]
    if not is_cached(inputs):
        return _redraw(inputs, step)
    return _drop_tokens(inputs, step) if inputs.dim() == 3 else _crop_maps(inputs, step)


def _crop_maps(maps: Tensor, step: Step) -> Tensor:
    kept = min(max(round(maps.shape[1] * (1 - step.zoom)), 2), maps.shape[1])
    corner = torch.randint(maps.shape[1] - kept + 1, (2, 1), device=maps.device)
    rows, columns = corner + torch.arange(kept, device=maps.device)
    return maps.index_select(1, rows).index_select(2, columns)


def _redraw(pixels: Tensor, step: Step) -> Tensor:
    def between(low: float, high: float) -> Tensor:
        return torch.rand(len(pixels), device=pixels.device) * (high - low) + low

    scale, angle = between(1 - step.zoom, 1 + step.zoom / 4), between(-step.turn, step.turn)
    mirror, reach = between(-1, 1).sign(), (1 - scale).abs() + step.zoom / 4
    cosine, sine = scale * angle.cos(), scale * angle.sin()
    entries = [
        mirror * cosine,
        -sine,
        reach * between(-1, 1),
        mirror * sine,
        cosine,
        reach * between(-1, 1),
    ]
    photos = pixels.permute(0, 3, 1, 2).float()
    grid = functional.affine_grid(torch.stack(entries, 1).view(-1, 2, 3), list(photos.shape), False)
    # Reflection is the one padding besides black that every device has.
    photos = functional.grid_sample(photos, grid, padding_mode="reflection", align_corners=False)
    if step.colour:
        contrast, brightness = (
            between(1 - step.colour, 1 + step.colour).view(-1, 1, 1, 1) for _ in "cb"
        )
        grey = photos.mean((1, 2, 3), keepdim=True)
        photos = (photos * (contrast * brightness) + grey * (1 - contrast) * brightness).clamp(
            0, 255
        )
    if step.erase:
        centre = torch.stack([between(-1, 1), between(-1, 1)], 1).view(-1, 1, 1, 2)
        inside = (grid - centre).abs().amax(3) < between(-step.erase, step.erase).view(-1, 1, 1)
        photos = photos.masked_fill(inside[:, None], 127)
    return photos.permute(0, 2, 3, 1).contiguous()


def _drop_tokens(tokens: Tensor, step: Step) -> Tensor:
    order = torch.rand(tokens.shape[:2], device=tokens.device)
    order[:, 0] = -1  # The class token stays, and stays first.
    kept = order.argsort(1)[:, : max(round(tokens.shape[1] * (0.8 - step.zoom)), 2)]
    return tokens.gather(1, kept[:, :, None].expand(-1, -1, tokens.shape[2]))
