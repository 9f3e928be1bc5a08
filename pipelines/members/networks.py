"""Fine-tuned networks: one for each fold, or one in all."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from cnn import ranks
from cnn.backbone import Body
from cnn.devices import local_gpus, pick_device, seed_weights
from cnn.early_cache import cached_inputs
from cnn.export import store
from cnn.finetune import TrainingJob, load_ensemble, train_classifier
from cnn.loop import Lessons
from pipelines.members.training_set import TrainingSet
from pipelines.state import read_scores, relative, write_scores
from stacking.heads import Moments, fit_projection, tempered
from taxostack_core.clock import Deadline
from taxostack_core.config import Backbone, Network
from taxostack_core.graph import Graph
from taxostack_core.row_sources import RowSource
from taxostack_core.storage import read_json, write_json
from taxostack_core.topk import TopK, fit_temperature
from taxostack_core.vectors import Affine
from taxostack_core.workers import cluster_has_gpus, run_units

VALIDATION_SHARE = 0.1
MOST_VALIDATION_PHOTOS = 2_000
# A sharply whitened head would turn the first small change of features into a large loss.
HEAD_SHRINKAGE = 0.5
STORING_SECONDS_PER_COPY = 1.0


def trunk_of(spec: Network) -> Backbone:
    return Backbone(name=spec.name, size=spec.size, pretrained=spec.pretrained)


def fit_network(data: TrainingSet, spec: Network, deadline: Deadline) -> None:
    """Raises OutOfTime rather than keep an untrained network, unless the stack has nothing else."""
    config, plan = data.state.config, data.state.plan
    name, is_optional = plan.name_of(spec), spec.mode == "once" or bool(data.state.scores)
    held_out = _held_out_rows(data, spec)
    settings = spec, config.training, config.seed, plan.seconds, data.key
    units = [data.run.unit("network", settings, held) for held in held_out]
    waiting = [fold for fold, unit in enumerate(units) if not unit.is_done]
    gpus = local_gpus(config.device) if ranks.world_size() == 1 else []
    if config.cluster:
        gpus = ["any"] * cluster_has_gpus(config.cluster)
    deadline = deadline.less(STORING_SECONDS_PER_COPY * len(units))

    def jobs() -> Iterator[TrainingJob]:
        source = _inputs(data, spec)
        side_by_side = len(gpus) > 1 or bool(config.cluster)
        for done, fold in enumerate(waiting):
            # A fold that ends early leaves its time to those after it.
            turns = (
                math.ceil(len(waiting) / max(len(gpus), 1)) if side_by_side else len(waiting) - done
            )
            lessons, validation = split_for_validation(data, ~held_out[fold])
            head = None
            if spec.from_head:
                trunk = data.run.units / data.state.features[plan.name_of(trunk_of(spec))]
                head = starting_head(data, trunk, lessons, validation)
            yield TrainingJob(
                unit=units[fold],
                title=name + (f", fold {fold + 1} of {len(units)}" if len(units) > 1 else ""),
                spec=spec,
                training=config.training,
                class_count=data.class_count,
                source=source,
                lessons=hard_lessons(data, lessons),
                validation=hard_lessons(data, validation),
                scored=np.unique(data.rows.photo[held_out[fold]]),
                head=head,
                seed=config.seed + fold,
                device=config.device,
                seconds=deadline.left / turns if deadline.is_set else None,
                is_optional=is_optional,
            )

    if waiting:
        list(run_units(train_classifier, jobs(), config.cluster, gpus))

    def gather(folder: Path) -> None:
        scores = TopK.empty(len(data.rows.photo))
        for unit, held in zip(units, held_out, strict=True):
            inverse = np.unique(data.rows.photo[held], return_inverse=True)[1]
            scores[held] = read_scores(unit.path / "scores.safetensors")[inverse]
        write_scores(folder / "scores", scores[: data.real_rows])
        graph = Graph(
            shape="ensemble",
            backbone=trunk_of(spec),
            frozen=spec.frozen,
            outputs=data.class_count,
            copies=len(units),
        )
        ensemble = load_ensemble(spec, data.class_count, units)
        write_json(
            folder / "graph.json", store(ensemble, graph, data.state.members.side, data.run.parts)
        )

    folder = data.run.unit("ensemble", [unit.path.name for unit in units]).ensure(gather)
    data.state.members.networks[name] = Graph.model_validate(read_json(folder / "graph.json"))
    data.state.curves[name] = read_json(units[0].path / "curve.json")
    if spec.mode != "once":
        # A network is too dear to train for both views, so it meets only unfamiliar items.
        data.state.scores[name] = [relative(data.run, folder / "scores")] * data.items.folds.views


def _held_out_rows(data: TrainingSet, spec: Network) -> list[np.ndarray]:
    if spec.mode == "kfold":
        return [held for view, held in data.blocks() if view == 0]
    folds = data.items.folds
    limit = (
        min(data.state.plan.stack_items, len(folds.groups) // 5) if spec.mode == "holdout" else 0
    )
    return [np.isin(data.rows.groups, folds.groups[folds.sample(limit, data.state.config.seed)])]


def _inputs(data: TrainingSet, spec: Network) -> RowSource:
    if not spec.frozen or not spec.pretrained:
        return data.pixels
    config = data.state.config
    seed_weights(config.seed)
    body, device = Body(spec, spec.frozen), pick_device(config.device)
    return cached_inputs(data.run, body, trunk_of(spec), data.pixels, device, config.cache_gb)


def split_for_validation(data: TrainingSet, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows to train on, and whole groups to watch for plateaus; never the fold that is scored.

    A class keeps at least one of its groups for training, so nothing may be left to watch.
    """
    rows = data.rows.distinct(known)
    groups, labels = data.rows.groups[rows], data.rows.labels[rows]
    numbers, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    place = np.random.default_rng(data.state.config.seed).permutation(len(numbers))
    last = np.zeros(data.class_count, int)
    np.maximum.at(last, labels, place[group])
    order = np.argsort(place)
    spare = order[(numbers[order] >= 0) & ~np.isin(place[order], last[labels])]
    wanted = min(VALIDATION_SHARE * (groups >= 0).sum(), MOST_VALIDATION_PHOTOS)
    watched = np.isin(group, spare[np.cumsum(sizes[spare]) - sizes[spare] < wanted])
    # Batch norm needs two photos.
    return np.resize(rows[~watched], max((~watched).sum(), 2)), rows[watched]


def hard_lessons(data: TrainingSet, rows: np.ndarray) -> Lessons:
    return Lessons(
        data.rows.photo[rows], (data.rows.labels[rows, None], np.ones((len(rows), 1), np.float32))
    )


def starting_head(
    data: TrainingSet, folder: Path, lessons: np.ndarray, validation: np.ndarray
) -> Affine:
    """A closed-form head on the untouched network, fitted on the lessons alone.

    `folder` is the unit of that network as a trunk.
    """
    final, photos = np.load(folder / "final.npy"), np.load(folder / "final_rows.npy")
    place = np.full(len(data.pixels), -1)
    place[photos] = np.arange(len(photos))
    place = place[data.rows.photo]
    lessons, validation = (rows[place[rows] >= 0] for rows in (lessons, validation))
    validation = validation if len(validation) else lessons
    projection = fit_projection(final[:4096], 512)
    features = projection(final)
    moments = Moments.of(features, place[lessons], data.rows.labels[lessons], data.class_count)
    head = moments.classes.head(moments.factor(HEAD_SHRINKAGE))
    temperature = fit_temperature(head(features[place[validation]]), data.rows.labels[validation])
    head = tempered(head, temperature)
    # A class that the lessons lack must stay within reach of the loss.
    present = moments.classes.counts > 0
    return projection.then(
        replace(head, bias=np.where(present, head.bias, head.bias[present].min() - 5))
    )
