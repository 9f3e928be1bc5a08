"""Level 1: members, and their held-out scores for every photo."""

from pipelines.command_line.app import run_command
from pipelines.command_line.options import DataPath, OutRun, Unlabelled, with_fit_options
from pipelines.fitting.stages import level1
from taxostack_core import IMPORTED_AT
from taxostack_core.config import Config


@with_fit_options
def main(data: DataPath, out: OutRun, config: Config, unlabelled: Unlabelled = None) -> None:
    """Fit level 1 on DATA. Then run pipelines.level2 and pipelines.level3."""
    with level1(data, out, config, unlabelled, IMPORTED_AT) as (_, state):
        print("\n".join(card.name for card in state.cards))


if __name__ == "__main__":
    run_command(main)
