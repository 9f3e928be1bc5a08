"""The one training loop. Classifiers, students and embeddings differ only in their Task."""

import io
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cnn import ranks
from cnn.devices import place
from cnn.feeding import Feed, to_device
from cnn.gradients import Gradients, mixed_precision
from cnn.schedule import StagedSchedule
from taxostack_core.numeric import ragged
from taxostack_core.runtime.clock import Deadline, OutOfTime
from taxostack_core.runtime.progress import progress
from taxostack_core.store.files import write_file

# Long epochs are validated and saved in rounds of at least this many examples.
SHORTEST_ROUND = 10_000
ROUNDS_PER_EPOCH = 10
WARM_UP_STEPS, WARM_UP_SHARE = 20, 0.15  # Whichever ends first. By judgement, as is the next.
ANNEALED_SHARE = 0.5
# After the last plateau, the rate falls to zero over this share of the rounds so far.
COOL_DOWN_SHARE = 0.2
CHECKPOINT_EVERY_SECONDS = 10.0
# Compiling takes about a minute, so it pays only on a GPU, and only over long epochs.
COMPILE_FROM_EXAMPLES = 200_000

Curve = list[dict[str, float]]


class Task(nn.Module):
    """`forward(inputs, *targets)` gives the mean loss of a batch.

    In validation it may give several, of which the least over all batches counts.
    """

    def parameter_groups(self) -> list[dict[str, Any]]:
        raise NotImplementedError


@dataclass(frozen=True)
class Samples:
    """Example i is row `rows[i]` of the feed, with `targets[...][i]`."""

    rows: np.ndarray
    targets: tuple[np.ndarray, ...]
    # Each example's chance of being drawn; without it, an epoch takes each once.
    chances: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.rows)


@dataclass(frozen=True)
class LoopSettings:
    """How long a Trainer runs, and in which batches."""

    title: str
    batch_size: int
    max_epochs: int
    seed: int
    patience: int = 2
    first_stage: int = 0
    largest_piece: int = 4096
    deadline: Deadline = field(default_factory=Deadline)
    checkpoint: Path | None = None
    # If the deadline comes before the warm-up's steps are done: give up, or else pass it.
    is_optional: bool = False


class Trainer:
    """With `validation` it follows the staged schedule, and ends on the best weights."""

    def __init__(
        self,
        task: Task,
        feed: Feed,
        training: Samples,
        validation: Samples | None,
        settings: LoopSettings,
    ) -> None:
        self.feed, self.training, self.validation, self.settings = (
            feed,
            training,
            validation,
            settings,
        )
        self.task, self.device = task, feed.device
        place(task, self.device)
        self.optimiser = torch.optim.AdamW(task.parameter_groups(), weight_decay=0.01, fused=True)
        self.rates = [group["lr"] for group in self.optimiser.param_groups]
        compiled = self.device.type == "cuda" and len(training) >= COMPILE_FROM_EXAMPLES
        self.gradients = Gradients(task, self.device, settings.largest_piece, compiled)
        self.schedule = StagedSchedule(settings.patience, settings.first_stage)
        self.rounds_per_epoch = int(np.clip(len(training) // SHORTEST_ROUND, 1, ROUNDS_PER_EPOCH))
        self.curve: Curve = []
        self.round, self.steps = 0, 0
        self.best_weights: dict[str, Tensor] = {}
        self.validation_seconds = 0.0

    def run(self) -> Curve:
        self._train()
        self.task.zero_grad()
        if self.best_weights:
            self.task.load_state_dict(self.best_weights)
        self.task.eval()
        return self.curve

    def _train(self) -> None:
        self._resume()
        if self.validation and not self.curve:
            self._review(math.nan)
        allowed = self.settings.deadline.left - self.validation_seconds
        saved, clock = time.time(), ranks.SharedClock(allowed)
        rounds = self.settings.max_epochs * self.rounds_per_epoch
        least_steps = min(WARM_UP_STEPS, len(self._batches()))
        with progress(
            self.settings.title, rounds * len(self.training) // self.rounds_per_epoch, allowed
        ) as advance:
            advance(self.round * len(self.training) // self.rounds_per_epoch)

            def spent() -> float:
                if not self.settings.deadline.is_set:
                    return 0
                share = clock()
                if share >= 1 and self.steps < least_steps and self.settings.is_optional:
                    raise OutOfTime
                return min(share, self.steps / least_steps)

            while self.round < rounds and self._cooled(self.round) < 1 and spent() < 1:
                loss = self._train_round(rounds, spent, advance)
                self.round += 1
                self._review(loss)
                if time.time() - saved > CHECKPOINT_EVERY_SECONDS:
                    self._save()
                    saved = time.time()

    @property
    def batch_size(self) -> int:
        doubled = self.settings.batch_size * 2 ** (self.schedule.stage - self.settings.first_stage)
        return int(min(max(doubled, 2 * ranks.world_size()), len(self.training)))

    def _cooled(self, position: float) -> float:
        """How far the cool-down has come, at a position that is counted in rounds."""
        if not self.schedule.finished:
            return 0
        start = self.schedule.finished_at
        return (position - start) / math.ceil(COOL_DOWN_SHARE * start)

    def _batches(self) -> np.ndarray:
        """Batches x examples. A short last batch is left out: one photo would break batch norm."""
        epoch, part = divmod(self.round, self.rounds_per_epoch)
        random, count = np.random.default_rng([self.settings.seed, epoch]), len(self.training)
        order = random.choice(
            count, count, self.training.chances is not None, self.training.chances
        )
        order = np.array_split(order, self.rounds_per_epoch)[part]
        # Every rank needs two examples, even if they must repeat.
        size = max(min(self.batch_size, len(order)), 2 * ranks.world_size())
        return np.resize(order, (max(len(order) // size, 1), size))

    def _train_round(
        self, rounds: int, spent: Callable[[], float], advance: Callable[[int], None]
    ) -> float:
        torch.manual_seed(hash((self.settings.seed, self.round, ranks.rank())) % 2**32)
        self.task.train()
        batches, losses = self._batches(), []
        own = batches[:, ranks.rank() :: ranks.world_size()]
        for number, batch in enumerate(self._load(self.training, iter(own))):
            position = self.round + number / len(batches)
            done = max(position / rounds, spent())
            if done >= 1:
                break
            self.steps += 1
            warmth = max(self.steps / WARM_UP_STEPS, done / WARM_UP_SHARE)
            factor = min(warmth, 1 - self._cooled(position), (1 - done) / ANNEALED_SHARE)
            for group, rate in zip(self.optimiser.param_groups, self.rates, strict=True):
                group["lr"] = rate * factor
            losses.append(self.gradients.accumulate(batch, self.schedule.stage, batches.shape[1]))
            ranks.add_up([p.grad for p in self.task.parameters() if p.grad is not None])
            self.gradients.apply(self.optimiser)
            advance(batches.shape[1])
        return sum(ranks.from_all(float(torch.stack(losses).mean()))) if losses else math.nan

    def _load(self, training: Samples, batches: Iterator[np.ndarray]) -> Iterator[list[Tensor]]:
        for examples, inputs in self.feed(batches, lambda examples: training.rows[examples]):
            yield [inputs, *(to_device(t[examples], self.device) for t in training.targets)]

    def _review(self, training_loss: float) -> None:
        point = {"epoch": self.round / self.rounds_per_epoch, "stage": self.schedule.stage}
        point |= {"batch": self.batch_size} | ({"training": training_loss} if self.round else {})
        ranks.copy_leaders(self.task.buffers())
        if self.validation:
            point["validation"] = self._validation_loss(self.validation)
            if not self.schedule.finished:
                self.schedule.finished_at = self.round
            if self.schedule.observe(point["validation"]):
                self.best_weights = {k: v.clone() for k, v in self.task.state_dict().items()}
        self.curve.append({name: value for name, value in point.items() if math.isfinite(value)})

    @torch.no_grad()
    def _validation_loss(self, validation: Samples) -> float:
        """Ranks take unequal shares rather than pad, and all get the same sum."""
        started = time.time()
        self.task.eval()
        own = np.arange(len(validation))[ranks.rank() :: ranks.world_size()]
        size = min(self.gradients.largest_piece, self.settings.batch_size * 2)
        sums = []
        for batch in self._load(validation, (own[rows] for rows in ragged.chunks(len(own), size))):
            with mixed_precision(self.device):
                sums.append((self.task(*batch), len(batch[0])))
        # Read at the end, since each reading waits for the GPU.
        total = sum(loss.double().cpu().numpy() * count for loss, count in sums)
        self.validation_seconds = time.time() - started
        return float(np.min(sum(ranks.from_all(total)))) / len(validation)

    def _save(self) -> None:
        if self.settings.checkpoint and ranks.rank() == 0:
            buffer = io.BytesIO()
            counters = self.curve, self.round, self.steps, asdict(self.schedule), self.best_weights
            torch.save((self.task.state_dict(), self.optimiser.state_dict(), counters), buffer)
            write_file(self.settings.checkpoint, buffer.getvalue())

    def _resume(self) -> None:
        path = self.settings.checkpoint
        if path and ranks.from_leader(path.exists()):
            weights, optimiser, counters = torch.load(path, self.device, weights_only=True)
            self.task.load_state_dict(weights)
            self.optimiser.load_state_dict(optimiser)
            self.curve, self.round, self.steps, schedule, self.best_weights = counters
            self.schedule = StagedSchedule(**schedule)
