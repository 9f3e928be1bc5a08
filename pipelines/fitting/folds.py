"""Cuts a fit's folds: as the outside scores have them, by look-alikes and titles, or at random."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from features.lookup import APPEARANCE
from pipelines.members.runtime import Runtime
from pipelines.members.text import TextModel
from pipelines.members.training_set import FittedText, FittedTrunk
from taxostack_core.config import Config
from taxostack_core.data.catalog import Catalog
from taxostack_core.data.folds import Folds, assign_folds
from taxostack_core.data.lookalikes import lookalike_folds, with_titles
from taxostack_core.data.near_titles import title_groups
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
    scored = np.flatnonzero(catalog.has_photos)
    if paths and not len(scored):
        raise UserError(f"Outside scores are for items with photos, and {catalog.source} has none.")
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


def outside_folds(file: OutsideScores, given: Catalog, scanned: Scan) -> Folds:
    """An item without photos needs no scores. It joins its group's fold, or is dealt to one."""
    assert file.folds is not None
    scored, groups = given.has_photos, scanned.catalog.groups
    folds, of_group = np.unique(file.folds[scored]), np.arange(given.groups.max() + 1)
    of_group[given.groups[scored]] = np.searchsorted(folds, file.folds[scored])
    fold = np.unique(of_group[groups] % len(folds), return_inverse=True)[1]
    return Folds(fold.astype(np.int8)[None], groups)


def own_folds(
    run: Run,
    config: Config,
    scanned: Scan,
    trunk: FittedTrunk | None,
    text: FittedText | None,
    unlabelled: Catalog | None,
) -> Folds:
    labels, groups, other = scanned.catalog.labels, scanned.catalog.groups, None
    count, seed = config.folds.count, config.seed
    plain = Folds(assign_folds(labels, groups, count, seed)[None], groups)
    titles = _title_groups(run, scanned.catalog, text) if text and config.folds.lookalikes else None
    if not config.folds.lookalikes or not trunk:
        alike = groups if titles is None else with_titles(groups, titles, labels, count)
        if not 1 < len(np.unique(alike)) < len(np.unique(groups)):
            return plain
        return Folds(np.vstack([assign_folds(labels, alike, count, seed), plain.assignment]), alike)
    if unlabelled and len(unlabelled.photos):
        sample = unlabelled.take(ragged.sample(len(unlabelled), UNLABELLED_SAMPLE))
        with suppress(UserError):  # None may be readable.
            other = scan(sample, run, scanned.pixels.size, config.cache_gb).pixels
    facts = labels, groups, scanned.catalog.offsets, scanned.photo

    def build(folder: Path) -> None:
        vectors, runtime = None, Runtime({APPEARANCE: trunk.card}, None, run.parts, config.device)
        if other:
            vectors = unit_length(runtime.trunk_outputs(other)[APPEARANCE][:, trunk.card.width :])
        with progress("Grouping look-alikes", 1):
            folds = lookalike_folds(
                *facts, trunk.read(run, APPEARANCE), count, seed, vectors, titles
            )
        write_arrays(folder / "folds", vars(folds))

    unit = run.unit("folds", facts, titles, trunk.unit, count, seed, other and other.key, version=2)
    return Folds(**read_arrays(unit.ensure(build) / "folds"))


def _title_groups(run: Run, catalog: Catalog, text: FittedText) -> np.ndarray:
    def build(folder: Path) -> None:
        with progress("Grouping titles", 1):
            ngrams = TextModel(text.card, run.parts).vectoriser
            np.save(folder / "groups.npy", title_groups(catalog.details, ngrams))

    unit = run.unit("titles", catalog.details.keys, text.card.part, version=1)
    return np.load(unit.ensure(build) / "groups.npy")
