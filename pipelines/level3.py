"""Level 3: a second layer of trees, which also sees class priors. It ends with the model."""

from pipelines.command_line.app import run_command
from pipelines.command_line.options import RunFolder
from pipelines.fitting.stages import level3
from pipelines.fitting.state import Level1, Level2
from pipelines.fitting.succession import current_model, require_additions_kept
from pipelines.model.card import summary_table
from pipelines.report.page import require_harmless_report
from taxostack_core.data.items import Items
from taxostack_core.errors import UserError
from taxostack_core.runtime.clock import Deadline
from taxostack_core.store.files import digest
from taxostack_core.store.run_store import claim_run


def main(run_folder: RunFolder) -> None:
    """Fit level 3 on the run's level 2, and write the model and the report."""
    with claim_run(run_folder) as run:
        state = Level1.of(run)
        below = Level2.migrated(run.recorded("level2", "python -m pipelines.level2"))
        if below.level1 != digest(run.recorded("level1", "")):
            raise UserError("Level 1 has changed. Run `python -m pipelines.level2` again first.")
        require_harmless_report(run.path / "report.html", [])
        items, old = Items.load(run, state.items), current_model(run)
        if old and old.index_part != state.includes:
            require_additions_kept(run, items.scan, state.placeholders)
        print(summary_table(level3(run, state, items, below, Deadline())))


if __name__ == "__main__":
    run_command(main)
