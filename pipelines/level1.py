"""Level 1: members, and their held-out scores for every photo."""

from pathlib import Path

from pipelines.command_line.app import run_command
from pipelines.command_line.options import fit_command
from pipelines.fitting.stages import level1
from taxostack_core.config import Config


def main(data: Path, out: Path, config: Config, unlabelled: Path | None, started: float) -> None:
    """Fit level 1 on DATA. Then run pipelines.level2 and pipelines.level3."""
    with level1(data, out, config, unlabelled, started) as (_, state):
        print("\n".join(card.name for card in state.cards))


if __name__ == "__main__":
    run_command(fit_command(main))
