"""All three levels in one go."""

from pathlib import Path

from pipelines.card import ModelCard
from pipelines.items import Items
from pipelines.level1 import level1
from pipelines.level2 import level2
from pipelines.level3 import level3
from pipelines.publish import publish
from pipelines.state import Level1
from taxostack_core.clock import Deadline
from taxostack_core.config import Config
from taxostack_core.readers import Data
from taxostack_core.run_store import Run

# For calibration, the report and leaving the interpreter.
CLOSING_SECONDS = 3


def fit_stack(run: Run, state: Level1, deadline: Deadline) -> ModelCard:
    items = Items.load(run, state.items)
    run.record("level2", below := level2(run, state, items, deadline))
    return publish(run, state, items, level3(run, state, below, items, deadline))


def fit_all(
    data: Data, out: str | Path, config: Config, unlabelled: Data | None, started: float
) -> ModelCard:
    with level1(data, out, config, unlabelled, started) as (run, state):
        return fit_stack(
            run, state, Deadline.after(state.config.time_limit, started).less(CLOSING_SECONDS)
        )
