"""`embed fit`, up to the point where torch is needed."""

from collections.abc import Sequence
from pathlib import Path

from pipelines.embed.card import EmbedCard
from taxostack_core.config import NO_DETAILS, EmbedConfig
from taxostack_core.data.catalog import Catalog
from taxostack_core.data.taxonomy import Taxonomy
from taxostack_core.errors import UserError
from taxostack_core.readers import Data, read_source
from taxostack_core.runtime.processes import with_torch_isolated
from taxostack_core.store.run_store import Run, claim_run


def fit_embedder(
    data: Sequence[Data],
    unlabelled: Sequence[Data],
    out: str | Path,
    config: EmbedConfig,
    started: float,
) -> EmbedCard:
    if not data:
        raise UserError("An embedding needs at least one data set.")
    if config.photos_only and config.columns.text:
        raise UserError("--photos-only takes no --text-column.")
    catalogs = [_read(source, config, True) for source in data]
    catalogs += [_read(source, config, False) for source in unlabelled]
    with claim_run(out, create=True) as run:
        run.model.require_kind("embedding")
        return with_torch_isolated(_train, run, catalogs, config, started)


def _read(data: Data, config: EmbedConfig, labelled: bool) -> Catalog:
    columns = config.columns.model_copy(update={"number": ()})
    details = NO_DETAILS if config.photos_only else None
    catalog = read_source(data, columns, labelled=labelled, details=details).catalog
    if not len(catalog.photos):
        raise UserError(f"{catalog.source} names no photos.")
    catalog.require_most_photos()
    # Folders have names even when their labels are not asked for.
    return catalog if labelled else catalog.coded_as(Taxonomy.of([]))


def _train(run: Run, catalogs: list[Catalog], config: EmbedConfig, started: float) -> EmbedCard:
    from pipelines.embed.training import train_embedding

    return train_embedding(run, catalogs, config, started)
