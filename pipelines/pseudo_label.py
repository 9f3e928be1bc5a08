"""Pseudo-labels: retrains a run on its own confident predictions."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pipelines.command_line.app import run_command
from pipelines.command_line.options import RunFolder, Scores, with_column_options
from pipelines.fitting.self_training import CONFIDENCE, ROUNDS, pseudo_label
from pipelines.model.card import summary_table
from taxostack_core.config import ColumnChanges


@with_column_options("image", "id", "text", "number")
def main(
    run: RunFolder,
    data: Annotated[Path, Argument(metavar="UNLABELLED_DATA", help="Its labels are not read.")],
    level: Annotated[int, Option(help="The level to retrain: 1, 2 or 3.")] = 1,
    confidence: Annotated[float, Option(help="The least for a pseudo-label.")] = CONFIDENCE,
    rounds: Annotated[int, Option(help="How often to predict and retrain.")] = ROUNDS,
    scores: Scores = None,
    columns: ColumnChanges = None,
) -> None:
    """Retrain on confident predictions for unlabelled items, and update the run."""
    print(summary_table(pseudo_label(run, data, level, confidence, rounds, scores or (), columns)))


if __name__ == "__main__":
    run_command(main)
