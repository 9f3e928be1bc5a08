"""Trains a network member's copies. It imports torch."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cnn import ranks
from cnn.backbone import Body
from cnn.devices import local_gpus, pick_device, seed_weights
from cnn.early_cache import cached_inputs
from cnn.export import store
from cnn.finetune import TrainingJob, load_ensemble, train_classifier
from cnn.loop import Samples
from pipelines.members.protocol import Curve
from pipelines.members.training_set import FittedTrunk, TrainingSet
from stacking.heads.discriminant import Discriminant, Moments
from taxostack_core.config import Config, Network
from taxostack_core.numeric.probability import fit_temperature
from taxostack_core.numeric.row_sources import RowSource
from taxostack_core.numeric.topk import TopK
from taxostack_core.numeric.vectors import Affine, fit_projection
from taxostack_core.runtime.clock import Deadline, OutOfTime
from taxostack_core.runtime.cluster import cluster_gpus, run_units
from taxostack_core.store.files import read_arrays, read_json
from taxostack_core.store.graph import Graph
from taxostack_core.store.run_store import Unit

HOLDOUT_ITEMS = 5_000  # Enough to blend and calibrate; the network needs the rest more.
VALIDATION_SHARE = 0.1  # The usual tenth.
MOST_VALIDATION_PHOTOS = 2_000  # Enough to see a plateau, by judgement.
# A sharply whitened head would turn the first small change of features into a large loss.
HEAD_SHRINKAGE = 0.5
STORING_SECONDS_PER_COPY = 1.0  # To export one, on two cores.


@dataclass
class _Copies:
    """One network's copies. Each is a unit of the run, and holds some rows out."""

    data: TrainingSet
    spec: Network
    is_optional: bool

    @cached_property
    def held_out(self) -> list[np.ndarray]:
        return _held_out_rows(self.data, self.spec)

    @cached_property
    def units(self) -> list[Unit]:
        data, config = self.data, self.data.config
        settings = self.spec, config.training, config.seed, data.plan.seconds, data.key
        return [data.run.unit("network_fold", settings, held, version=1) for held in self.held_out]

    @property
    def waiting(self) -> list[int]:
        return [fold for fold, unit in enumerate(self.units) if not unit.is_done]

    @cached_property
    def source(self) -> RowSource:
        return _inputs(self.data, self.spec)

    def job(self, fold: int, deadline: Deadline, turns: int) -> TrainingJob:
        """With one of `turns` equal shares of the time that is left."""
        data, spec, count = self.data, self.spec, len(self.units)
        training, validation = split_for_validation(data, ~self.held_out[fold])
        head = None
        if spec.from_head:
            trunk = data.trunks[data.plan.name_of(spec.backbone)]
            head = starting_head(data, trunk, training, validation)
        return TrainingJob(
            unit=self.units[fold],
            title=data.plan.name_of(spec) + (f", fold {fold + 1} of {count}" if count > 1 else ""),
            spec=spec,
            training=data.config.training,
            class_count=data.class_count,
            source=self.source,
            samples=labelled_samples(data, training),
            validation=labelled_samples(data, validation),
            scored=np.unique(data.rows.photo[self.held_out[fold]]),
            head=head,
            seed=data.config.seed + fold,
            device=data.config.device,
            seconds=deadline.left / turns if deadline.is_set else None,
            is_optional=self.is_optional,
        )


def _gpus(config: Config) -> list[str]:
    if config.cluster:
        return cluster_gpus(config.cluster, config.device)
    return local_gpus(config.device) if ranks.launched() == 1 else []


def _are_side_by_side(config: Config) -> bool:
    return bool(config.cluster) or len(_gpus(config)) > 1


def train_side_by_side(
    data: TrainingSet, networks: dict[Network, bool], deadline: Deadline
) -> None:
    """With several GPUs or a cluster, the copies of all networks form one queue.

    `networks` says of each whether it is optional.
    """
    if not _are_side_by_side(data.config):
        return
    everything = [_Copies(data, spec, is_optional) for spec, is_optional in networks.items()]
    waiting = [(copies, fold) for copies in everything for fold in copies.waiting]
    deadline = deadline.less(STORING_SECONDS_PER_COPY * sum(len(c.units) for c in everything))
    gpus = _gpus(data.config)
    turns = math.ceil(len(waiting) / max(len(gpus), 1))
    jobs = (copies.job(fold, deadline, turns) for copies, fold in waiting)
    list(run_units(_train_if_in_time, jobs, data.config.cluster, gpus))


def _train_if_in_time(job: TrainingJob) -> None:
    with suppress(OutOfTime):  # Only this network is given up, by `train_network`.
        train_classifier(job)


def train_network(
    data: TrainingSet, spec: Network, is_optional: bool, deadline: Deadline
) -> tuple[Graph, TopK, Curve]:
    """The copies as one graph, their held-out scores, and the first one's curve."""
    copies = _Copies(data, spec, is_optional)
    units, waiting = copies.units, copies.waiting
    if waiting and _are_side_by_side(data.config):
        raise OutOfTime
    deadline = deadline.less(STORING_SECONDS_PER_COPY * len(units))
    for done, fold in enumerate(waiting):
        # A fold that ends early leaves its time to those after it.
        train_classifier(copies.job(fold, deadline, turns=len(waiting) - done))
    scores = data.empty_scores()[0]
    for unit, held in zip(units, copies.held_out, strict=True):
        inverse = np.unique(data.rows.photo[held], return_inverse=True)[1]
        stored = TopK(**read_arrays(unit.path / "scores.safetensors"))
        scores[np.flatnonzero(held)] = stored[inverse]
    return stored_ensemble(data, spec, units), scores, read_json(units[0].path / "curve.json")


def stored_ensemble(data: TrainingSet, spec: Network, units: list[Unit]) -> Graph:
    sizes = {"frozen": spec.frozen, "outputs": data.class_count, "copies": len(units)}
    graph = Graph.model_validate({"shape": "ensemble", "backbone": spec.backbone} | sizes)
    ensemble = load_ensemble(spec, data.class_count, units)
    return store(ensemble, graph, data.items.scan.pixels.size, data.run.parts)


def _held_out_rows(data: TrainingSet, spec: Network) -> list[np.ndarray]:
    if spec.mode == "kfold":
        return [held for view, held in data.blocks() if view == 0]
    folds = data.items.folds
    among = data.items.catalog.has_photos
    limit = (
        min(data.plan.stack_items, among.sum() // 5, HOLDOUT_ITEMS) if spec.mode == "holdout" else 0
    )
    return [np.isin(data.rows.groups, folds.groups[folds.sample(limit, data.config.seed, among)])]


def _inputs(data: TrainingSet, spec: Network) -> RowSource:
    if not spec.frozen or not spec.pretrained:
        return data.pixels
    config = data.config
    seed_weights(config.seed)
    body, device = Body(spec, spec.frozen), pick_device(config.device)
    return cached_inputs(data.run, body, spec.backbone, data.pixels, device, config.cache_gb)


def split_for_validation(data: TrainingSet, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows to train on, and whole groups to watch for plateaus; never the fold that is scored.

    A class keeps at least one of its groups for training, so nothing may be left to watch.
    """
    rows = data.rows.distinct(known)
    groups, labels = data.rows.groups[rows], data.rows.labels[rows]
    numbers, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    place = np.random.default_rng(data.config.seed).permutation(len(numbers))
    last = np.zeros(data.class_count, int)
    np.maximum.at(last, labels, place[group])
    order = np.argsort(place)
    spare = order[(numbers[order] >= 0) & ~np.isin(place[order], last[labels])]
    wanted = min(VALIDATION_SHARE * (groups >= 0).sum(), MOST_VALIDATION_PHOTOS)
    watched = np.isin(group, spare[np.cumsum(sizes[spare]) - sizes[spare] < wanted])
    # Batch norm needs two photos.
    return np.resize(rows[~watched], max((~watched).sum(), 2)), rows[watched]


def labelled_samples(data: TrainingSet, rows: np.ndarray) -> Samples:
    return Samples(
        data.rows.photo[rows], (data.rows.labels[rows, None], np.ones((len(rows), 1), np.float32))
    )


def starting_head(
    data: TrainingSet, trunk: FittedTrunk, training: np.ndarray, validation: np.ndarray
) -> Affine:
    """A closed-form head on the untouched network, fitted on the `training` rows alone."""
    final, photos = trunk.read(data.run, "final"), trunk.read(data.run, "final_rows")
    place = np.full(len(data.pixels), -1)
    place[photos] = np.arange(len(photos))
    place = place[data.rows.photo]
    training, validation = (rows[place[rows] >= 0] for rows in (training, validation))
    validation = validation if len(validation) else training
    projection = fit_projection(final[:4096], 512)
    features = projection(final)
    moments = Moments.of(features, place[training], data.rows.labels[training], data.class_count)
    head = moments.classes.head(moments.factor(HEAD_SHRINKAGE))
    temperature = fit_temperature(head(features[place[validation]]), data.rows.labels[validation])
    head = Affine(**Discriminant().tempered(vars(head), temperature))
    # A class that the training lack must stay within reach of the loss.
    present = moments.classes.counts > 0
    return projection.then(
        replace(head, bias=np.where(present, head.bias, head.bias[present].min() - 5))
    )
