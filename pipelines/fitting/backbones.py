"""The backbones that the planner chooses from."""

from typing import NamedTuple

MOBILENET, CONVNEXT = "mobilenetv3_large_100.ra_in1k", "convnext_tiny.fb_in22k"
DINO_SMALL, DINO_BASE = "vit_small_patch14_dinov2.lvd142m", "vit_base_patch14_dinov2.lvd142m"
SIGLIP = "vit_base_patch16_siglip_224.v2_webli"
RESNET18 = "resnet18.a1_in1k"
CDISCOUNT_BACKBONES = (
    "resnet50.a1_in1k", "resnet101.a1_in1k", "resnet152.a1_in1k",
    "inception_resnet_v2.tf_in1k", "densenet161.tv_in1k",
)  # fmt: skip
# ConvNeXt's last stage is this share of its blocks from the end.
LAST_STAGE_FROZEN = 0.78


class Step(NamedTuple):
    """A trunk to try. `cost` is a first guess, beside ConvNeXt-T's; the real one is measured.

    Below `least`, a share of the full size, it adds nothing.
    """

    name: str
    cost: float = 1
    least: float = 0
    crop: float = 1


QUICK = Step(MOBILENET, cost=0.12)
MAIN = Step(CONVNEXT, least=0.5)
# By gain for their cost on held-out items (see docs/results.md).
FURTHER = Step(DINO_SMALL, cost=1.25, least=0.7), Step(CONVNEXT, least=0.85, crop=0.875)
LARGE = Step(DINO_BASE, cost=4, least=0.7), Step(SIGLIP, cost=3, least=1)
