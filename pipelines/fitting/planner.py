"""Chooses members that fit the time limit, from speeds measured on this machine."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from cnn.quantise import seconds_per_gigaflop
from pipelines.fitting import costs
from pipelines.fitting.backbones import (
    CDISCOUNT_BACKBONES,
    FURTHER,
    LARGE,
    LAST_STAGE_FROZEN,
    MAIN,
    MOBILENET,
    QUICK,
    RESNET18,
    Step,
)
from pipelines.fitting.trunks import TrunkRunner
from pipelines.members.plan import Plan
from pipelines.members.training_set import FittedText
from taxostack_core.config import Backbone, Config, Network
from taxostack_core.data.catalog import Catalog
from taxostack_core.errors import UserError
from taxostack_core.runtime.clock import Deadline, duration
from taxostack_core.runtime.pace import core_pace, matrix_pace

SIZES = (224, 208, 192, 176, 160, 144, 128, 112, 96, 64, 48, 32)
# On thumbnails, a smaller ConvNeXt is no better than the MobileNet that takes as long.
LEAST_MAIN_SIZE = 96
SLACK, GUESS_DOUBT = 1.1, 1.25  # Margins on measured speeds, and on guessed ones.
# First guesses (see runtime/pace.py): to export and quantise ConvNeXt-T, and to train ResNet-18 on
# a 224-pixel photo.
PREPARING_SECONDS, TRAINING_SECONDS = 9, 0.06
MOBILENET_SPEED = 2  # In training, beside ResNet-18's.
RESNET_EPOCHS = 3  # By judgement. Within one, it is four points behind a MobileNet of equal time.
# ConvNeXt-T takes about as long over a 224-pixel photo as int8 products of this size.
PHOTO_GIGAFLOPS = 15
# A download that takes more than this share of the limit has shrunk the plan.
SLOW_DOWNLOAD = 0.02
STACK_SHARE, KERNEL_SHARE, SMALL_NETWORK_SHARE = 0.15, 0.2, 0.6  # By judgement.
# From this many photos one network, without a sample of them, does for all folds.
MANY_PHOTOS = 10_000
MOST_KERNEL_CLASSES = 1_000  # Three of its landmarks each.
QUICK_SHARE_WITH_TEXT = 0.6  # Its size adds little then, and the text heads' time is a guess.
UNUSED_SHARE = 0.2  # Of the limit. A fit that leaves more says why.
# Fewer photos cost ConvNeXt less accuracy than smaller ones, down to this many a class and in all.
FEWEST_PER_CLASS, LEAST_KEPT_SHARE = 12, 0.25
FEWEST_EPOCHS = 3  # For a network that starts from a fitted head.


def default_time_limit(photos: int, texts: int = 0) -> float:
    """A minute for each 300 photos; past an hour, for each 2,000. Ten texts count as a photo."""
    photos += math.ceil(texts / 10)
    return 60.0 * min(1 + math.ceil(photos / 300), 52 + math.ceil(photos / 2000))


def _work(size: int) -> float:
    """Beside that at 224 pixels. Reading the weights takes as long at any size."""
    return 0.1 + 0.9 * (size / 224) ** 2


@dataclass
class Planner:
    """Fills the time that is left with trunks, and then with networks."""

    config: Config
    catalog: Catalog
    photos: int
    side: int
    on_gpu: bool
    deadline: Deadline
    runner: Callable[[Backbone], TrunkRunner]
    # Seconds of a Step of cost 1 on a 224-pixel photo, once one has been measured.
    _unit_seconds: float | None = None

    def plan(self) -> Plan:
        config, plan = self.config, self.stack()
        if self.catalog.details.has_text.any():
            costs.add_text_heads(plan, self.catalog, config.folds.count, self._left(plan))
        if not self.photos:
            return plan
        seconds, classes = costs.kernel_seconds(self.photos), len(self.catalog.taxonomy)
        if classes <= MOST_KERNEL_CLASSES and seconds < KERNEL_SHARE * self._left(plan):
            plan.dear_heads, plan.head_seconds = True, seconds
        if config.trunks is not None or config.networks is not None or config.preset == "cdiscount":
            self._as_told(plan)
        elif config.backbones:
            self._add_named(plan)
        elif config.preset == "finetune":
            self._add_trunk(plan, MAIN._replace(least=0) if self.on_gpu else QUICK, 0.25)
            plan.networks = [_tuned(plan.trunks[0])]
        elif not config.has_scores_alone:
            self._choose(plan)
        return plan

    def stack(self) -> Plan:
        limit, items = self.config.time_limit, min(len(self.catalog), self.config.stack.max_items)
        if limit is None:
            return Plan(stack_items=items)
        items = min(items, max(int(40 * limit), 2_000))
        seconds = min(STACK_SHARE * limit, costs.stack_seconds(items))
        return Plan(stack_items=items, stack_seconds=max(seconds, costs.least_stack_seconds(items)))

    def _as_told(self, plan: Plan) -> None:
        config = self.config
        plan.networks = list(dict.fromkeys(config.networks or ()))
        if config.preset == "cdiscount" and config.networks is None:
            names = dict.fromkeys(config.backbones) or CDISCOUNT_BACKBONES
            specs = (self._spec(Step(name), config.image_size) for name in names)
            plan.networks = [
                _tuned(spec, from_head=False, mode="once" if number else "kfold")
                for number, spec in enumerate(specs)
            ]
        started_from = [network.backbone for network in plan.networks if network.from_head]
        plan.trunks = list(dict.fromkeys([*(config.trunks or ()), *started_from]))
        plan.trunk_seconds, plan.weak_trunks = [0] * len(plan.trunks), int(len(plan.trunks) > 2)

    def _add_named(self, plan: Plan) -> None:
        names, preset = list(dict.fromkeys(self.config.backbones)), self.config.preset
        # Networks need most of the time when they are the point of the plan.
        share = 0.25 if preset == "finetune" else 1
        for number, name in enumerate(names):
            self._add_trunk(plan, Step(name, cost=0), share / (len(names) - number))
        plan.weak_trunks = int(len(names) > 2)
        if preset == "finetune":
            plan.networks = list(map(_tuned, plan.trunks))
        elif preset == "auto":
            self._add_tuning(plan, plan.trunks[0])

    def _choose(self, plan: Plan) -> None:
        if self.config.preset == "auto":
            self._add_small_network(plan)
        if not self._add_trunk(plan, MAIN):
            self._add_trunk(plan, QUICK, QUICK_SHARE_WITH_TEXT if plan.text_seconds else 1)
            return
        main = plan.trunks[0]
        if main.size == self._full_size and self._add_trunk(plan, QUICK._replace(least=1), 0.3):
            plan.trunks.reverse()
            plan.trunk_seconds.reverse()
            plan.weak_trunks = 1
        plan.is_open = self.deadline.is_set
        self._add_spare(plan, FURTHER if plan.is_open else ())

    def extended(self, plan: Plan, are_vits_good: bool) -> Plan:
        """With what fits in the time that is really left, now that its trunks have run."""
        plan, main = plan.model_copy(deep=True), plan.trunks[plan.weak_trunks]
        planned = zip(plan.trunks, plan.trunk_seconds, strict=True)
        plan.trunk_seconds = [SLACK * self.runner(t).seconds or guess for t, guess in planned]
        self._unit_seconds = (
            plan.trunk_seconds[plan.weak_trunks] / self.photos / _work(main.size) / SLACK
        )
        plan.spent_seconds, tried = sum(plan.trunk_seconds), {(t.name, t.crop) for t in plan.trunks}
        steps = (*FURTHER, *(LARGE if are_vits_good else ()))
        self._add_spare(plan, [step for step in steps if (step.name, step.crop) not in tried])
        if self.config.preset == "auto":
            self._add_tuning(plan, main)
        if not plan.networks and self._left(plan) > UNUSED_SHARE * (self.config.time_limit or 0):
            vits = (
                ""
                if are_vits_good
                else ". DINOv2 is far behind on held-out photos, so larger ViTs were not tried"
            )
            plan.notes.append(f"No further trunk or network fits the time{vits}.")
        return plan

    def _add_spare(self, plan: Plan, steps: Iterable[Step]) -> None:
        for step in steps:
            try:
                plan.spare_trunks += self._add_trunk(plan, step)
            except UserError:
                plan.notes.append(f"{step.name} could not be downloaded, and was skipped.")

    def _left(self, plan: Plan) -> float:
        others = plan.stack_seconds + plan.text_seconds + plan.head_seconds + plan.network_seconds
        return self.deadline.left - others - sum(plan.trunk_seconds) + plan.spent_seconds

    @property
    def _full_size(self) -> int:
        return min(self.config.image_size, max(2 * self.side, 112))

    def _spec(self, step: Step, size: int) -> Backbone:
        return Backbone(
            name=step.name, size=size, pretrained=self.config.pretrained, crop=step.crop
        )

    def _add_trunk(self, plan: Plan, step: Step, share: float = 1) -> bool:
        """At the largest size that fits its share of the time. With a `least`, that may be none."""
        full = self._full_size
        least = max(step.least * full, LEAST_MAIN_SIZE) if step.least else 0
        sizes = [full, *(size for size in SIZES if least <= size < full)]
        preparing = PREPARING_SECONDS * core_pace() * step.cost
        unit = self._unit_seconds or (
            0 if self.on_gpu else PHOTO_GIGAFLOPS * seconds_per_gigaflop()
        )
        at_224, fewest = step.cost * unit, self._fewest_photos(plan, step)
        # The first trunk's size is worth more than the trees, and than the kernel head.
        trees = max(plan.stack_seconds - costs.least_stack_seconds(plan.stack_items), 0)
        spare = trees / 3 if plan.trunks else trees + plan.head_seconds
        for size in sizes:
            is_last_resort = not step.least and size == sizes[-1]
            # So much hangs on the main trunk that a guess must be far off to rule it out.
            doubt = GUESS_DOUBT if step == MAIN and size == sizes[-1] else 1
            guess = (self._seconds(at_224, size, fewest) + preparing) / doubt
            if guess > self._left(plan) * share + min(spare, trees) / 2 and not is_last_resort:
                continue
            runner, seconds, for_all = self.runner(self._spec(step, size)), 0.0, 0.0
            if self.deadline.is_set:
                at_224 = runner.seconds_per_photo() / _work(size)
                is_short = self._seconds(at_224, size, self.photos) > self._left(plan) + spare
                if is_short and step == MAIN:  # One stall must not cost photos or pixels.
                    at_224 = min(at_224, runner.seconds_per_photo() / _work(size))
                seconds, for_all = (self._seconds(at_224, size, n) for n in (fewest, self.photos))
            if seconds <= (allowed := self._left(plan) * share + spare) or is_last_resort:
                if seconds <= allowed < for_all:
                    kept = int(np.interp(allowed, (seconds, for_all), (fewest, self.photos)))
                    plan.kept_share, self.photos, for_all = kept / self.photos, kept, allowed
                seconds = for_all
                if (overrun := max(seconds - self._left(plan), 0)) > trees:
                    plan.dear_heads, plan.head_seconds = False, 0
                plan.stack_seconds -= min(overrun, trees)
                plan.trunks.append(runner.spec)
                plan.trunk_seconds.append(seconds)
                self._unit_seconds = at_224 if step == MAIN else self._unit_seconds
                return True
        return False

    def _fewest_photos(self, plan: Plan, step: Step) -> int:
        """No item is left out if another member could learn from it."""
        if step != MAIN or plan.text_seconds or plan.networks or self.config.scores:
            return self.photos
        items = np.minimum(np.bincount(self.catalog.labels), FEWEST_PER_CLASS).sum()
        return math.ceil(self.photos * max(items / len(self.catalog), LEAST_KEPT_SHARE))

    @staticmethod
    def _seconds(at_224: float, size: int, photos: int) -> float:
        return SLACK * at_224 * _work(size) * photos + costs.storing_seconds(photos)

    def _add_small_network(self, plan: Plan) -> None:
        """The smaller many photos are, the more a small network learns beside frozen trunks."""
        if self.on_gpu or self.photos < MANY_PHOTOS or not self.deadline.is_set:
            return
        size = max(self.side, min(2 * self.side, 64))
        seconds = SMALL_NETWORK_SHARE * min((224 - self.side) / 128, 1) * self._left(plan)
        examples = seconds / (TRAINING_SECONDS * (size / 224) ** 2 * matrix_pace())
        # Part of an epoch already beats a frozen trunk, but not a title.
        if examples < (self.photos if plan.text_seconds else MANY_PHOTOS / MOBILENET_SPEED):
            return
        spec = self._spec(Step(MOBILENET), max(size, 64))
        if examples > RESNET_EPOCHS * self.photos:
            spec = self._spec(Step(RESNET18), size)
        plan.networks = [_tuned(spec, mode="holdout", from_head=False)]
        plan.network_seconds = seconds

    def _add_tuning(self, plan: Plan, trunk: Backbone) -> None:
        """A CPU can afford only the last blocks, on cached input."""
        can_split = not self.on_gpu and ("vit" in trunk.name or "convnext" in trunk.name)
        frozen, is_one = LAST_STAGE_FROZEN * can_split, self.photos >= MANY_PHOTOS
        # Training costs about three forward passes a photo, and a CPU's int8 is quicker.
        epochs = FEWEST_EPOCHS * (1 if is_one else self.config.folds.count - 1)
        passes = (1 + 3 * (1 - frozen) * epochs) * (1 if self.on_gpu else 1.5)
        if passes * plan.trunk_seconds[plan.trunks.index(trunk)] + 30 < self._left(plan):
            plan.networks += [_tuned(trunk, frozen=frozen, mode="holdout" if is_one else "kfold")]


def _tuned(trunk: Backbone, **more: object) -> Network:
    return Network.checked(trunk.model_dump() | more)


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
