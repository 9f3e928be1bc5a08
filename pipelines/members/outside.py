"""Outside scores as members. Their folds become the run's folds."""

from pathlib import Path

import numpy as np

from pipelines.members.training_set import TrainingSet
from pipelines.state import relative, write_scores
from taxostack_core.catalog import Catalog
from taxostack_core.errors import UserError
from taxostack_core.folds import Folds
from taxostack_core.readers.scores import OutsideScores, read_outside_scores

MOST_FOLDS = 100


def read_outside(paths: tuple[Path, ...], catalog: Catalog) -> list[OutsideScores]:
    files = [
        read_outside_scores(path, catalog, catalog.taxonomy, with_folds=True) for path in paths
    ]
    if len({file.name for file in files}) < len(files):
        raise UserError("Score files need different names: each names a member.")
    # An item without photos is skipped anyway, and needs no scores.
    scored = np.flatnonzero(np.diff(catalog.offsets))
    for path, file in zip(paths, files, strict=True):
        assert file.folds is not None
        if (differs := (file.folds != files[0].folds)[scored]).any():
            raise UserError(
                f"{catalog.where(scored[differs.argmax()])} is in different folds in "
                f"{paths[0]} and {path}."
            )
        folds, groups = file.folds[scored], catalog.groups[scored]
        if not 2 <= len(np.unique(folds)) <= MOST_FOLDS:
            raise UserError(f"{path} must have from 2 to {MOST_FOLDS} folds.")
        of_group = np.zeros(groups.max() + 1, np.int64)
        of_group[groups] = folds
        if (split := of_group[groups] != folds).any():
            raise UserError(
                f"{catalog.where(scored[split.argmax()])} is in another fold than its "
                f"group, in {path}."
            )
    return files


def outside_folds(file: OutsideScores, kept_items: np.ndarray, groups: np.ndarray) -> Folds:
    assert file.folds is not None
    fold = np.unique(file.folds[kept_items], return_inverse=True)[1]
    return Folds(fold.astype(np.int8)[None], groups)


def add_outside(data: TrainingSet, file: OutsideScores, kept_photos: np.ndarray) -> None:
    scores = file.scores[kept_photos]
    unit = data.run.unit("outside", scores.classes, scores.scores)
    folder = unit.ensure(lambda aside: write_scores(aside / "scores", scores))
    name = f"outside {file.name}"
    data.state.members.outside.append(name)
    data.state.scores[name] = [relative(data.run, folder / "scores")]
