"""The shapes of network that a model can hold. Each maps squares of bytes to a row a photo."""

import safetensors.torch
import torch
from timm.models import VisionTransformer
from torch import Tensor, nn

from cnn.backbone import Body
from taxostack_core.config import Backbone
from taxostack_core.numeric.vectors import Affine
from taxostack_core.store.graph import Graph

DEPTHS = 4  # One for each stage of a ResNet or ConvNeXt.


class Trunk(nn.Module):
    """The final features, then the mean and spread of the activations at several depths.

    Early layers keep colour and texture, which ImageNet training teaches later ones to ignore.
    """

    def __init__(self, body: Body) -> None:
        super().__init__()
        self.body = body

    def forward(self, pixels: Tensor) -> Tensor:
        net, photos = self.body.net, self.body.early(pixels)
        if type(net) is VisionTransformer:
            return torch.cat(self._of_tokens(photos), dim=1)
        if not hasattr(net, "forward_intermediates"):
            return self.body.late(photos).float()
        final, maps = net.forward_intermediates(photos)
        parts = [net.forward_head(final, pre_logits=True).float()]
        for activations in maps[:: -max(len(maps) // DEPTHS, 1)]:
            parts += _mean_and_spread(activations, (2, 3))
        return torch.cat(parts, dim=1)

    def _of_tokens(self, photos: Tensor) -> list[Tensor]:
        net, count = self.body.net, len(self.body.net.blocks)
        blocks = range(count - 1, -1, -max(count // DEPTHS, 1))[::-1]
        last, outputs = self.body.tokens(photos, blocks, norm=True)
        parts: list[Tensor] = []
        for prefix, patches in reversed(outputs):
            first = (prefix if net.num_prefix_tokens else patches)[:, 0]
            summary = first if parts else net.forward_head(last, pre_logits=True)
            parts += [summary.float(), *_mean_and_spread(patches, (1,))]
        return parts


def _mean_and_spread(activations: Tensor, axes: tuple[int, ...]) -> list[Tensor]:
    def average(values: Tensor) -> Tensor:
        if len(axes) == 2:  # ONNX Runtime pools in its own blocked layout, but reorders for a mean.
            return nn.functional.adaptive_avg_pool2d(values, 1)
        return values.mean(axes, keepdim=True)

    values = activations.float()
    mean = average(values).flatten(1)
    return [mean, (average(values * values).flatten(1) - mean * mean).clamp(min=0).sqrt()]


class Headed(nn.Module):
    """A classifier: a body and one linear layer."""

    def __init__(self, spec: Backbone, frozen: float, outputs: int) -> None:
        super().__init__()
        self.body = Body(spec, frozen)
        self.head = nn.Linear(self.body.width, outputs)

    def set_head(self, head: Affine) -> None:
        with torch.no_grad():
            self.head.weight.copy_(torch.from_numpy(head.weight.T))
            self.head.bias.copy_(torch.from_numpy(head.bias))

    def of_features(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return self.head(features.to(self.head.weight.dtype)).float()

    def forward(self, inputs: Tensor) -> Tensor:
        return self.of_features(self.body(inputs))


class Ensemble(nn.Module):
    """The mean probabilities of the folds' networks. What they share is computed once."""

    def __init__(self, copies: list[Headed]) -> None:
        super().__init__()
        for copy in copies[1:]:
            copy.body.drop_early_blocks()
        self.copies = nn.ModuleList(copies)

    def forward(self, pixels: Tensor) -> Tensor:
        copies = [copy for copy in self.copies if isinstance(copy, Headed)]
        hidden = copies[0].body.early(pixels)
        return torch.stack(
            [copy.of_features(copy.body.late(hidden)).softmax(1) for copy in copies]
        ).mean(0)


def rebuild(graph: Graph, weights: bytes) -> nn.Module:
    """Only timm's own architectures can be named, and nothing is downloaded."""
    spec = graph.backbone.changed(pretrained=False)
    network: nn.Module
    if graph.shape == "trunk":
        network = Trunk(Body(spec))
    elif graph.shape == "ensemble":
        network = Ensemble([Headed(spec, graph.frozen, graph.outputs) for _ in range(graph.copies)])
    else:
        network = Body(spec)
    # Format 1 stored a ConvNeXt's frozen stages once for each fold.
    stored = safetensors.torch.load(weights)
    network.load_state_dict({name: stored[name] for name in network.state_dict()})
    return network


def weights_of(network: nn.Module, halve: bool = False) -> bytes:
    """With `halve`, matrices and kernels are stored as bfloat16, as a GPU runs them."""
    state = {name: value.cpu().contiguous() for name, value in network.state_dict().items()}
    for name, value in state.items():
        if halve and value.dim() > 1 and not name.endswith("head.weight"):
            state[name] = value.bfloat16()
    return safetensors.torch.save(state)
