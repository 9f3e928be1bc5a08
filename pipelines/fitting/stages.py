"""The three levels as a run records them, one at a time or all in one go."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from pipelines.fitting.held_out import held_out_cases
from pipelines.fitting.listed import has_listed_classes, read_classes, record_classes
from pipelines.fitting.publish import publish
from pipelines.fitting.starter import fit_starter, has_too_few_labels
from pipelines.fitting.state import Level1, Level2
from pipelines.fitting.upper_levels import fit_level2, fit_level3
from pipelines.model.card import ModelCard
from pipelines.report.page import require_harmless_report
from taxostack_core.config import Config
from taxostack_core.data.catalog import NO_LABEL, Catalog
from taxostack_core.data.items import Items
from taxostack_core.readers import Data, read_catalog, read_source
from taxostack_core.runtime.clock import Deadline
from taxostack_core.runtime.openmp import require_openmp
from taxostack_core.runtime.processes import with_torch_isolated
from taxostack_core.runtime.progress import say
from taxostack_core.store.files import digest
from taxostack_core.store.run_store import Run, claim_run

# For the report and leaving the interpreter, and to calibrate each modality.
CLOSING_SECONDS, MODALITY_SECONDS = 2, 1.5
FALLBACK_SHARE_OF_TIME = 0.25  # By judgement.


@contextmanager
def level1(
    data: Data, out: str | Path, config: Config, unlabelled: Data | None, started: float
) -> Iterator[tuple[Run, Level1]]:
    """Fits the members, and keeps the run claimed for the caller."""
    if int(os.environ.get("RANK", 0)) and "WORLD_SIZE" in os.environ:
        from pipelines.fitting.first_level import help_rank_zero

        help_rank_zero(config)
        raise SystemExit
    require_openmp("lightgbm", "treelite")
    catalog, other = _split(_read(data, config), unlabelled, config, _is_listed(out, config))
    if config.evidence.id_prior:
        catalog.id_numbers()
    with _claimed(out, config) as run:
        sources = [given.source for given in filter(None, (catalog, other))]
        require_harmless_report(run.path / "report.html", sources)
        state = with_torch_isolated(_fit_level1, run, catalog, other, config, started)
        run.record("level1", state)
        yield run, state


def _is_listed(out: str | Path, config: Config) -> bool:
    return bool(config.classes) or has_listed_classes(Run(Path(out)))


@contextmanager
def _claimed(out: str | Path, config: Config) -> Iterator[Run]:
    classes = config.classes and read_classes(config.classes, config.columns.encoding)
    with claim_run(out, create=True) as run:
        run.model.require_kind("classifier")
        if classes:
            record_classes(run, classes)
        yield run


def _read(data: Data, config: Config) -> Catalog:
    if isinstance(data, Catalog):
        return data
    return read_source(data, config.columns, config.taxonomy, details=config.details).catalog


def _split(
    given: Catalog, unlabelled: Data | None, config: Config, is_listed: bool
) -> tuple[Catalog, Catalog | None]:
    """The items to learn from, and any that are like those to be predicted."""
    columns = config.columns
    if is_listed and (given.labels == NO_LABEL).all():  # Then the labels are all in the run.
        catalog, other = given.take(np.arange(0)), given
    else:
        catalog, other = given.split_by_label()
        catalog.require_most_photos()
    if catalog and other:
        say(f"{len(catalog):,} items have a label, and {len(other):,} have none.")
    if unlabelled is not None:
        found = columns.model_copy(update={"text": None, "number": None})
        other = read_catalog(unlabelled, found, labelled=False, details=catalog.details.columns)
        other.require_most_photos()
    # Links arrive while torch is imported, and the networks then work.
    catalog.photos.prefetch()
    other.photos.prefetch()
    return catalog, other or None


def _fit_level1(
    run: Run, catalog: Catalog, other: Catalog | None, config: Config, started: float
) -> Level1:
    from pipelines.fitting.first_level import fit_level1

    return fit_level1(run, catalog, other, config, started)


def level2(run: Run, state: Level1, items: Items, deadline: Deadline) -> Level2:
    states = {name: state.of_modality(name) for name in state.modalities}
    cases = {name: held_out_cases(run, own, items) for name, own in states.items()}
    layers = {
        name: fit_level2(run, states[name], cases[name], share)
        for name, share in _turns(state, deadline)
    }
    result = Level2(level1=digest(run.recorded("level1", "")), layers=layers)
    run.record("level2", result)
    return result


def level3(run: Run, state: Level1, items: Items, below: Level2, deadline: Deadline) -> ModelCard:
    stacks = {}
    for name, share in _turns(state, deadline):
        cases = held_out_cases(run, own := state.of_modality(name), items)
        stacks[name] = fit_level3(run, own, cases, below.layers[name], share)
    return publish(run, state, items, stacks)


def _turns(state: Level1, deadline: Deadline) -> Iterator[tuple[str, Deadline]]:
    """The commonest modality comes last, with all the time that the others' small stacks leave."""
    for name in state.modalities[1:]:
        yield name, deadline.share(FALLBACK_SHARE_OF_TIME)
    yield state.modalities[0], deadline


def fit_stack(run: Run, state: Level1, deadline: Deadline) -> ModelCard:
    items = Items.load(run, state.items)
    return level3(run, state, items, level2(run, state, items, deadline), deadline)


def fit_all(
    data: Data, out: str | Path, config: Config, unlabelled: Data | None, started: float
) -> ModelCard:
    if _is_listed(out, config) and has_too_few_labels(data := _read(data, config), Run(Path(out))):
        with _claimed(out, config) as run:
            return fit_starter(run, data, config)
    with level1(data, out, config, unlabelled, started) as (run, state):
        deadline = Deadline.after(state.config.time_limit, started)
        return fit_stack(
            run, state, deadline.less(CLOSING_SECONDS + MODALITY_SECONDS * len(state.modalities))
        )
