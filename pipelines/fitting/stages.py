"""The three levels as a run records them, one at a time or all in one go."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pipelines.fitting.held_out import held_out_cases
from pipelines.fitting.publish import publish
from pipelines.fitting.state import Level1, Level2
from pipelines.fitting.upper_levels import fit_level2, fit_level3
from pipelines.model.card import ModelCard
from pipelines.report.page import require_harmless_report
from taxostack_core.config import Config
from taxostack_core.data.catalog import Catalog
from taxostack_core.data.items import Items
from taxostack_core.readers import Data, read_catalog
from taxostack_core.runtime.clock import Deadline
from taxostack_core.runtime.processes import with_torch_isolated
from taxostack_core.store.run_store import Run, claim_run

# For calibration, the report and leaving the interpreter.
CLOSING_SECONDS = 3


@contextmanager
def level1(
    data: Data, out: str | Path, config: Config, unlabelled: Data | None, started: float
) -> Iterator[tuple[Run, Level1]]:
    """Fits the members, and keeps the run claimed for the caller."""
    if int(os.environ.get("RANK", 0)) and "WORLD_SIZE" in os.environ:
        from pipelines.fitting.first_level import help_rank_zero

        help_rank_zero(config)
        raise SystemExit
    catalog = read_catalog(data, config.columns, config.taxonomy)
    other = None if unlabelled is None else read_catalog(unlabelled, config.columns, labelled=False)
    for given in filter(None, (catalog, other)):
        given.require_most_photos()
    if config.evidence.id_prior:
        catalog.id_numbers()
    with claim_run(out, create=True) as run:
        run.model.require_kind("classifier")
        sources = [given.source for given in filter(None, (catalog, other))]
        require_harmless_report(run.path / "report.html", sources)
        state = with_torch_isolated(_fit_level1, run, catalog, other, config, started)
        run.record("level1", state)
        yield run, state


def _fit_level1(
    run: Run, catalog: Catalog, other: Catalog | None, config: Config, started: float
) -> Level1:
    from pipelines.fitting.first_level import fit_level1

    return fit_level1(run, catalog, other, config, started)


def level2(run: Run, state: Level1, items: Items, deadline: Deadline) -> Level2:
    result = fit_level2(run, state.config, held_out_cases(run, state, items), deadline)
    run.record("level2", result)
    return result


def level3(run: Run, state: Level1, items: Items, below: Level2, deadline: Deadline) -> ModelCard:
    stacked = fit_level3(run, state, held_out_cases(run, state, items), below, deadline)
    return publish(run, state, items, stacked)


def fit_stack(run: Run, state: Level1, deadline: Deadline) -> ModelCard:
    items = Items.load(run, state.items)
    return level3(run, state, items, level2(run, state, items, deadline), deadline)


def fit_all(
    data: Data, out: str | Path, config: Config, unlabelled: Data | None, started: float
) -> ModelCard:
    with level1(data, out, config, unlabelled, started) as (run, state):
        deadline = Deadline.after(state.config.time_limit, started)
        return fit_stack(run, state, deadline.less(CLOSING_SECONDS))
