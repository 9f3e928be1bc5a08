"""Prediction in shards on a Ray cluster. Workers read the model and photos from shared storage."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from pipelines.model.loaded import LoadedModel, Outside, Request
from taxostack_core.config import Device
from taxostack_core.data.batches import Answered, split
from taxostack_core.data.catalog import Catalog
from taxostack_core.numeric import ragged
from taxostack_core.runtime.cluster import cluster_gpus, run_units
from taxostack_core.runtime.progress import say
from taxostack_core.store.files import digest

PHOTOS_PER_SHARD = 4_096  # About a minute on two cores.


@dataclass(frozen=True)
class _Model:
    """`version` keeps a worker from using a model that has since been refitted."""

    path: Path
    version: str
    device: Device


@lru_cache(1)
def _loaded(model: _Model) -> LoadedModel | None:
    predictor = LoadedModel(model.path, model.device)
    return predictor if digest(predictor.card) == model.version else None


def _answer(shard: tuple[_Model, Catalog, Request, Outside]) -> list[Answered] | None:
    """None if the folder no longer holds the caller's model."""
    model, catalog, request, outside = shard
    predictor = _loaded(model)
    return list(predictor.answer(catalog, request, outside)) if predictor else None


def answer_on_cluster(
    predictor: LoadedModel, catalog: Catalog, request: Request, outside: Outside, cluster: str
) -> Iterator[Answered]:
    model = _Model(predictor.folder.path, digest(predictor.card), predictor.device)

    def shard(items: np.ndarray) -> tuple[_Model, Catalog, Request, Outside]:
        rows = ragged.select(catalog.offsets, items)[1]
        return (
            model,
            catalog.take(items),
            request,
            {name: top[rows] for name, top in outside.items()},
        )

    runs, was_replaced = split(catalog, PHOTOS_PER_SHARD), False
    gpus = cluster_gpus(cluster, predictor.device)
    results = run_units(_answer, map(shard, runs), cluster, gpus, are_short=True)
    for items, answered in zip(runs, results, strict=True):
        if answered is None and not was_replaced:
            was_replaced = True
            say(f"{model.path} has changed. Shards that cannot get the loaded model run here.")
        yield from predictor.answer(*shard(items)[1:]) if answered is None else answered
