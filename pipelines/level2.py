"""Level 2: tree learners say, for each (item, candidate), whether that is the class."""

from pipelines.command import RunFolder, run_command
from pipelines.held_out import held_out_cases
from pipelines.items import Items
from pipelines.layer import fit_layer, layer_card
from pipelines.state import Level1, Level2
from taxostack_core.clock import Deadline
from taxostack_core.run_store import Run, claim_run
from taxostack_core.storage import digest

SHARE_OF_STACK_TIME = 0.65


def level2(run: Run, state: Level1, items: Items, deadline: Deadline) -> Level2:
    cases, config = held_out_cases(run, state, items), state.config
    fitted, notes = fit_layer(
        run,
        "Level 2",
        cases.problem,
        config.stack.level2,
        config,
        deadline.share(SHARE_OF_STACK_TIME),
    )
    layer = layer_card(run, cases.columns, fitted) if fitted else None
    return Level2(level1=digest(run.recorded("level1", "")), layer=layer, notes=notes)


def main(run_folder: RunFolder) -> None:
    """Fit level 2 on the run's level 1."""
    with claim_run(run_folder) as run:
        state = Level1.of(run)
        result = level2(run, state, Items.load(run, state.items), Deadline())
        run.record("level2", result)
    print("\n".join([*(result.layer.learner_part if result.layer else []), *result.notes]))


if __name__ == "__main__":
    run_command(main)
