"""Level 2: tree learners say, for each (item, candidate), whether that is the class."""

from pipelines.command_line.app import run_command
from pipelines.command_line.options import RunFolder
from pipelines.fitting.stages import level2
from pipelines.fitting.state import Level1
from taxostack_core.data.items import Items
from taxostack_core.runtime.clock import Deadline
from taxostack_core.store.run_store import claim_run


def main(run_folder: RunFolder) -> None:
    """Fit level 2 on the run's level 1."""
    with claim_run(run_folder) as run:
        state = Level1.of(run)
        result = level2(run, state, Items.load(run, state.items), Deadline())
    main = result.layers[state.modalities[0]]
    print("\n".join([*(main.layer.learner_part if main.layer else []), *main.notes]))


if __name__ == "__main__":
    run_command(main)
