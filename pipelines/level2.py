"""Level 2: tree learners say, for each (item, candidate), whether that is the class."""

from pipelines.card import LayerCard
from pipelines.command import RunFolder, run_command
from pipelines.held_out import held_out_cases
from pipelines.items import Items
from pipelines.layer import fit_layer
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
    parts = {name: run.parts.put(learner.model, "trees") for name, learner in fitted.items()}
    layer = LayerCard(columns=cases.columns, learner_part=parts) if fitted else None
    result = Level2(
        level1=digest(state), held_out=cases.problem.folder.name, layer=layer, notes=notes
    )
    run.record("level2", result)
    return result


def main(run_folder: RunFolder) -> None:
    """Fit level 2 on the run's level 1."""
    with claim_run(run_folder) as run:
        state = Level1.of(run)
        result = level2(run, state, Items.load(run, state.items), Deadline())
    print("\n".join([*(result.layer.learner_part if result.layer else []), *result.notes]))


if __name__ == "__main__":
    run_command(main)
