"""`embed fit`, up to the point where torch is needed."""

from collections.abc import Sequence
from pathlib import Path

from pipelines.embed.card import EmbedCard
from taxostack_core.config import EmbedConfig
from taxostack_core.data.catalog import Catalog
from taxostack_core.readers import Data, read_catalog
from taxostack_core.runtime.processes import with_torch_isolated
from taxostack_core.store.run_store import Run, claim_run


def fit_embedder(
    data: Sequence[Data], out: str | Path, config: EmbedConfig, started: float
) -> EmbedCard:
    catalogs = [read_catalog(source, config.columns) for source in data]
    for catalog in catalogs:
        catalog.require_most_photos()
    with claim_run(out, create=True) as run:
        run.model.require_kind("embedding")
        return with_torch_isolated(_train, run, catalogs, config, started)


def _train(run: Run, catalogs: list[Catalog], config: EmbedConfig, started: float) -> EmbedCard:
    from pipelines.embed.training import train_embedding

    return train_embedding(run, catalogs, config, started)
