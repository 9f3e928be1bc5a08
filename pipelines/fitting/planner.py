"""Chooses members that fit the time limit, from speeds measured on this machine."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from pipelines.fitting.text_costs import add_text_heads
from pipelines.fitting.trunks import TrunkRunner
from pipelines.members.plan import Plan
from pipelines.members.training_set import FittedText
from taxostack_core.config import Backbone, Config, Network
from taxostack_core.data.catalog import Catalog
from taxostack_core.runtime.clock import Deadline, duration
from taxostack_core.runtime.pace import core_pace

MOBILENET, CONVNEXT = "mobilenetv3_large_100.ra_in1k", "convnext_tiny.fb_in22k"
DINO_SMALL = "vit_small_patch14_dinov2.lvd142m"
RESNET18 = "resnet18.a1_in1k"
FIRST_TRUNK_SHARE = 0.3  # By judgement: the second trunk is the better one.
# Each with a guess at its cost beside the one before, and the least size at which it adds anything.
FURTHER_TRUNKS = ((CONVNEXT, 4.5, 0.4), (DINO_SMALL, 1.4, 0.7))
CDISCOUNT_BACKBONES = (
    "resnet50.a1_in1k", "resnet101.a1_in1k", "resnet152.a1_in1k",
    "inception_resnet_v2.tf_in1k", "densenet161.tv_in1k",
)  # fmt: skip
SIZES = (224, 192, 160, 128, 112, 96, 64, 48, 32)
THUMBNAIL_SIDE = 64  # This and the next were set on Fashion-MNIST.
MANY_PHOTOS = 15_000
# Time grows a little more slowly than the number of pixels.
SIZE_EXPONENT = 1.8
SLACK = 1.08  # A margin on measured speeds.
# To export, quantise and time ConvNeXt-T or DINOv2-S (see runtime/pace.py).
PREPARING_SECONDS = 9
# A download that takes more than this share of the limit has shrunk the plan.
SLOW_DOWNLOAD = 0.02
STACK_SHARE = 0.15  # By judgement.
LEAST_STACK_SECONDS = 8  # For the blend, the calibration and the report.
STACK_SECONDS_PER_ITEM = 0.012  # All nine learners in both views, on two cores.
# Fine-tuning costs about three forward passes a photo, and is not worth starting for less.
FEWEST_EPOCHS = 4


def default_time_limit(photos: int, texts: int = 0) -> float:
    """A minute for each 300 photos; past an hour, for each 2,000. Ten texts count as a photo."""
    photos += math.ceil(texts / 10)
    return 60.0 * min(1 + math.ceil(photos / 300), 52 + math.ceil(photos / 2000))


@dataclass
class Planner:
    """Fills the time that is left with trunks, and then with networks."""

    config: Config
    items: int
    photos: int
    side: int
    on_gpu: bool
    deadline: Deadline
    runner: Callable[[Backbone], TrunkRunner]
    catalog: Catalog | None = None

    def plan(self) -> Plan:
        config = self.config
        plan = self.stack()
        if self.catalog and self.catalog.details.has_text.any():
            add_text_heads(plan, self.catalog, config.folds.count, self._left(plan))
        if not self.photos:
            return plan
        if config.trunks is not None or config.networks is not None or config.preset == "cdiscount":
            self._as_told(plan)
        elif not config.scores or config.backbones or config.preset != "auto":
            self._add_trunks(plan)
            self._add_networks(plan)
        return plan

    def stack(self) -> Plan:
        limit, items = self.config.time_limit, min(self.items, self.config.stack.max_items)
        if limit is None:
            return Plan(stack_items=items)
        items = min(items, max(int(40 * limit), 2_000))
        seconds = min(STACK_SHARE * limit, 8 + STACK_SECONDS_PER_ITEM * items)
        return Plan(
            stack_items=items, stack_seconds=max(seconds, LEAST_STACK_SECONDS * core_pace())
        )

    def _as_told(self, plan: Plan) -> None:
        config = self.config
        plan.networks = list(dict.fromkeys(config.networks or ()))
        if config.preset == "cdiscount" and config.networks is None:
            plan.networks = [
                Network(
                    name=name,
                    size=config.image_size,
                    pretrained=config.pretrained,
                    from_head=False,
                    mode="once" if number else "kfold",
                )
                for number, name in enumerate(
                    dict.fromkeys(config.backbones) or CDISCOUNT_BACKBONES
                )
            ]
        started_from = [network.backbone for network in plan.networks if network.from_head]
        plan.trunks = list(dict.fromkeys([*(config.trunks or ()), *started_from]))
        plan.trunk_seconds = [0] * len(plan.trunks)

    def _left(self, plan: Plan) -> float:
        return self.deadline.left - plan.stack_seconds - plan.text_seconds - sum(plan.trunk_seconds)

    @property
    def _tunes_once(self) -> bool:
        """On many thumbnails, a small network learns more in the time than frozen trunks know."""
        is_auto = self.config.preset == "auto" and not self.config.backbones and not self.on_gpu
        return is_auto and self.side <= THUMBNAIL_SIDE and self.photos >= MANY_PHOTOS

    def _add_trunks(self, plan: Plan) -> None:
        config = self.config
        # Networks need most of the time when they are the point of the plan.
        share = 0.25 if config.preset == "finetune" else 1
        if config.backbones:
            for number, name in enumerate(dict.fromkeys(config.backbones)):
                self._add_trunk(plan, name, share / (len(config.backbones) - number))
            return
        per_photo = self._add_trunk(plan, MOBILENET, FIRST_TRUNK_SHARE * share)
        if self._tunes_once or (config.preset == "finetune" and not self.on_gpu):
            return
        is_open_ended = self.deadline.is_set and config.preset != "finetune"
        for name, cost, smallest in FURTHER_TRUNKS[: None if is_open_ended else 1]:
            if per_photo is not None:
                per_photo = self._add_trunk(plan, name, share, per_photo * cost, smallest)
        if len(plan.trunks) == 1:  # Nothing else fits, so the first may have all the time.
            plan.trunks, plan.trunk_seconds = [], []
            self._add_trunk(plan, MOBILENET, share)

    def _add_trunk(
        self, plan: Plan, name: str, share: float, per_photo: float = 0, smallest: float = 0
    ) -> float | None:
        """Adds it at the largest size that fits its share of the time left.

        `per_photo` is a guess at its seconds at full size; the measured value is returned. With
        `smallest`, a share of the full size, it may be left out.
        """
        config = self.config
        full = min(config.image_size, 64 if self._tunes_once else max(2 * self.side, 112))
        sizes = [full, *(size for size in SIZES if smallest * full <= size < full)]
        # Preparing another size would cost more than a small overrun takes from the trees.
        preparing = PREPARING_SECONDS * core_pace()
        overrun = min(preparing, plan.stack_seconds / 2) if smallest else 0
        for size in sizes:
            scale = (size / full) ** SIZE_EXPONENT
            is_last_resort = not smallest and size == sizes[-1]
            guess = self._trunk_seconds(per_photo * scale) + (preparing if smallest else 0)
            if guess > self._left(plan) * share + overrun and not is_last_resort:
                continue
            runner = self.runner(Backbone(name=name, size=size, pretrained=config.pretrained))
            seconds = 0.0
            if self.deadline.is_set:
                per_photo = runner.seconds_per_photo() / scale
                seconds = self._trunk_seconds(per_photo * scale)
            if seconds <= self._left(plan) * share + overrun or is_last_resort:
                plan.stack_seconds -= min(max(seconds - self._left(plan), 0), overrun)
                plan.trunks.append(runner.spec)
                plan.trunk_seconds.append(seconds)
                return per_photo
        return None

    def _trunk_seconds(self, per_photo: float) -> float:
        storing_and_heads = 2 + self.photos * 2.5e-4
        return SLACK * per_photo * self.photos + storing_and_heads

    def _add_networks(self, plan: Plan) -> None:
        config = self.config

        def tuned(trunk: Backbone, **more: object) -> Network:
            return Network.checked(trunk.model_dump() | more)

        if config.preset == "finetune":
            plan.networks = [
                tuned(t) for t in (plan.trunks if config.backbones else plan.trunks[-1:])
            ]
        elif self._tunes_once:
            spec = Backbone(name=RESNET18, size=2 * self.side, pretrained=config.pretrained)
            plan.networks = [tuned(spec, mode="holdout", from_head=False)]
        elif config.preset == "auto":
            # A CPU can afford only the last blocks of a ViT, on cached input.
            place = 0 if config.backbones else min(1, len(plan.trunks) - 1) if self.on_gpu else 2
            if place < len(plan.trunks):
                trunk = plan.trunks[place]
                frozen = 0.75 if "vit" in trunk.name and not self.on_gpu else 0
                passes = 1 + 3 * (1 - frozen) * FEWEST_EPOCHS * (config.folds.count - 1)
                one_pass = self.runner(trunk).seconds_per_photo() * self.photos
                if passes * one_pass + 30 < self._left(plan):
                    plan.networks = [tuned(trunk, frozen=frozen)]


def describe(plan: Plan, limit: float | None, text: FittedText | None) -> str:
    lines = [f"Plan for {duration(limit)}:" if limit else "Plan:"]
    if text:
        encoder = f" and {text.card.encoder.name}" if text.card.encoder else ""
        lines.append(f"  text by n-grams{encoder}, about {duration(plan.text_seconds)} more")
    for trunk, seconds in zip(plan.trunks, plan.trunk_seconds, strict=True):
        lines.append(
            f"  trunk {plan.name_of(trunk)}" + (f", about {duration(seconds)}" if seconds else "")
        )
    lines += [f"  {plan.name_of(network)} ({network.mode})" for network in plan.networks]
    return "\n".join([*lines, f"  levels 2 and 3 on {plan.stack_items:,} items"])
