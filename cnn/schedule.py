"""The staged schedule: at each plateau, stronger augmentation and a doubled batch."""

import math
from dataclasses import dataclass

from cnn.augment import STAGES

# A smaller fall in the validation loss, as a share of it, counts as no change.
LEAST_GAIN = 0.003


@dataclass
class StagedSchedule:
    """Follows the validation loss. `stage` is the strength of augmentation."""

    patience: int
    stage: int = 0
    best: float = math.inf
    stalled: int = 0
    stage_helped: bool = False
    finished: bool = False
    # The round at which it finished, from which the learning rate is brought down.
    finished_at: int = 0

    def observe(self, loss: float) -> bool:
        """Take one validation loss, and say whether it is the best so far."""
        if loss < self.best * (1 - LEAST_GAIN):
            self.best, self.stalled, self.stage_helped = loss, 0, True
            return True
        self.stalled += 1
        if self.stalled >= self.patience and not self.finished:
            if self.stage_helped and self.stage + 1 < STAGES:
                self.stage, self.stalled, self.stage_helped = self.stage + 1, 0, False
            else:
                self.finished = True
        return False
