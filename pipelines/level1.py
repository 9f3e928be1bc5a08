"""Level 1: members, and their held-out scores for every photo."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pipelines.command import fit_command, run_command
from pipelines.report.page import require_harmless_report
from pipelines.state import Level1
from taxostack_core.catalog import Catalog
from taxostack_core.config import Config
from taxostack_core.readers import Data, read_catalog
from taxostack_core.run_store import Run, claim_run
from taxostack_core.scan import require_most_paths
from taxostack_core.workers import apart_from_trees


@contextmanager
def level1(
    data: Data, out: str | Path, config: Config, unlabelled: Data | None, started: float
) -> Iterator[tuple[Run, Level1]]:
    """Fits the members, and keeps the run claimed for the caller."""
    if int(os.environ.get("RANK", 0)) and "WORLD_SIZE" in os.environ:
        from pipelines.members.fitting import help_rank_zero

        help_rank_zero(config)
        raise SystemExit
    catalog = read_catalog(data, config.columns, config.taxonomy)
    other = None if unlabelled is None else read_catalog(unlabelled, config.columns, labelled=False)
    for given in filter(None, (catalog, other)):
        require_most_paths(given)
    if config.evidence.id_prior:
        catalog.id_numbers()
    with claim_run(out, create=True) as run:
        run.model.require_kind("classifier")
        sources = [given.source for given in filter(None, (catalog, other))]
        require_harmless_report(run.path / "report.html", sources)
        state = apart_from_trees(_fit_members, run, catalog, other, config, started)
        run.record("level1", state)
        yield run, state


def _fit_members(
    run: Run, catalog: Catalog, other: Catalog | None, config: Config, started: float
) -> Level1:
    from pipelines.members.fitting import fit_members

    return fit_members(run, catalog, other, config, started)


def main(data: Path, out: Path, config: Config, unlabelled: Path | None, started: float) -> None:
    """Fit level 1 on DATA. Then run pipelines.level2 and pipelines.level3."""
    with level1(data, out, config, unlabelled, started) as (_, state):
        print("\n".join(state.members.names))


if __name__ == "__main__":
    run_command(fit_command(main))
