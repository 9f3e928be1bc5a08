"""`embed fit`, up to the point where torch is needed."""

from collections.abc import Sequence
from pathlib import Path

from pipelines.embed.card import EmbedCard
from taxostack_core.catalog import Catalog
from taxostack_core.config import EmbedConfig
from taxostack_core.readers import Data, read_catalog
from taxostack_core.run_store import Run, claim_run
from taxostack_core.scan import require_most_paths
from taxostack_core.workers import apart_from_trees


def fit_embedder(
    data: Sequence[Data], out: str | Path, config: EmbedConfig, started: float
) -> EmbedCard:
    catalogs = [read_catalog(source, config.columns) for source in data]
    for catalog in catalogs:
        require_most_paths(catalog)
    with claim_run(out, create=True) as run:
        run.model.require_kind("embedding")
        return apart_from_trees(_train, run, catalogs, config, started)


def _train(run: Run, catalogs: list[Catalog], config: EmbedConfig, started: float) -> EmbedCard:
    from pipelines.embed.training import train_embedding

    return train_embedding(run, catalogs, config, started)
