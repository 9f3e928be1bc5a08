"""Cuts a fit's folds: as the outside scores have them, by look-alikes, or at random."""

from pathlib import Path

import numpy as np

from features.lookup import APPEARANCE
from pipelines.members.runtime import Runtime
from pipelines.members.training_set import FittedTrunk
from taxostack_core.config import Config
from taxostack_core.data.catalog import Catalog
from taxostack_core.data.folds import Folds, assign_folds
from taxostack_core.data.lookalikes import lookalike_folds
from taxostack_core.data.scan import Scan, scan
from taxostack_core.errors import UserError
from taxostack_core.numeric import ragged
from taxostack_core.numeric.vectors import unit_length
from taxostack_core.readers.scores import OutsideScores, read_outside_scores
from taxostack_core.runtime.progress import progress
from taxostack_core.store.files import read_arrays, write_arrays
from taxostack_core.store.run_store import Run

# A fold's number must fit in a byte.
MOST_FOLDS = 100
# Enough for the median distance to the training photos, which is all that they give.
UNLABELLED_SAMPLE = 400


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


def own_folds(
    run: Run, config: Config, scanned: Scan, trunk: FittedTrunk | None, unlabelled: Catalog | None
) -> Folds:
    labels, groups, other = scanned.catalog.labels, scanned.catalog.groups, None
    count, seed = config.folds.count, config.seed
    if not config.folds.lookalikes or not trunk:
        return Folds(assign_folds(labels, groups, count, seed)[None], groups)
    if unlabelled:
        sample = unlabelled.take(ragged.sample(len(unlabelled), UNLABELLED_SAMPLE))
        other = scan(sample, run, scanned.pixels.size, config.cache_gb).pixels
    facts = labels, groups, scanned.catalog.offsets, scanned.photo

    def build(folder: Path) -> None:
        vectors, runtime = None, Runtime({APPEARANCE: trunk.card}, run.parts, config.device)
        if other:
            vectors = unit_length(runtime.trunk_outputs(other)[APPEARANCE][:, trunk.card.width :])
        with progress("Grouping look-alikes", 1):
            folds = lookalike_folds(*facts, trunk.read(run, APPEARANCE), count, seed, vectors)
        write_arrays(folder / "folds", vars(folds))

    unit = run.unit("folds", facts, trunk.unit, count, seed, other and other.key, version=2)
    return Folds(**read_arrays(unit.ensure(build) / "folds"))
