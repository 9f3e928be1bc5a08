"""Trains the teacher, then the ways of getting 64 dimensions from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from math import inf
from pathlib import Path

import numpy as np

from cnn.backbone import Body, fetch_weights, input_size
from cnn.devices import TorchDevice, pick_device, seed_weights
from cnn.early_cache import cached_inputs
from cnn.export import store
from cnn.feeding import Feed
from cnn.finetune import largest_piece
from cnn.inference import TorchEncoder
from cnn.loop import LoopSettings, Samples, Trainer
from cnn.metric import (
    STUDENT_WIDTH,
    TEACHER_WIDTH,
    ArcFace,
    distil_projection,
    fit_arcface_projection,
)
from pipelines.embed.card import EmbedCard
from pipelines.fitting.backbones import DINO_SMALL
from pipelines.fitting.planner import SLOW_DOWNLOAD
from taxostack_core.config import Backbone, EmbedConfig
from taxostack_core.data.catalog import Catalog
from taxostack_core.data.scan import scan, square_size
from taxostack_core.errors import UserError
from taxostack_core.numeric import ragged
from taxostack_core.numeric.pairs import pair_keys, split_keys
from taxostack_core.numeric.row_sources import Chained, RowSource, Subset
from taxostack_core.numeric.vectors import Affine, pca
from taxostack_core.runtime.allocator import keep_freed_memory
from taxostack_core.runtime.clock import Deadline, seconds_of
from taxostack_core.runtime.progress import progress, say
from taxostack_core.store.files import read_json, write_json
from taxostack_core.store.graph import Graph
from taxostack_core.store.run_store import Run

CLIP_LARGE = "vit_large_patch14_clip_224.laion2b"
FROZEN = 2 / 3  # As published.
STARTING_SAMPLE = 1_500  # A few photos for each of the teacher's dimensions.
FINAL_SAMPLE = 50_000  # More than the final projections' steps can visit.
LEAST_PHOTOS_SEEN = 8_000  # 250 steps, by judgement.
# Under a time limit, photos are left out so that a forward pass over all takes at most this.
SHARE_FOR_ONE_PASS = 0.3
CLOSING_SECONDS = 14  # For the final projections and storing, on two cores.


@dataclass(frozen=True)
class LabelledPhotos:
    """A row for each distinct (photo, class). Data sets never share a class."""

    pixels: RowSource
    labels: np.ndarray
    data_set: np.ndarray

    def take(self, rows: np.ndarray) -> "LabelledPhotos":
        return LabelledPhotos(Subset(self.pixels, rows), self.labels[rows], self.data_set[rows])

    def chances(self) -> np.ndarray | None:
        """Each data set is drawn equally often, whatever its size."""
        weights = 1 / np.bincount(self.data_set)[self.data_set]
        return weights / weights.sum() if np.ptp(self.data_set) else None


def gather_examples(
    run: Run, catalogs: Sequence[Catalog], side: int, cache_gb: float
) -> LabelledPhotos:
    scans = [scan(catalog, run, side, cache_gb / len(catalogs)) for catalog in catalogs]
    run.drop_units("photos", keep={scanned.folder for scanned in scans})
    first_class = ragged.offsets_of([len(catalog.taxonomy) for catalog in catalogs])
    sources: list[RowSource] = []
    labels = []
    for scanned, first in zip(scans, first_class, strict=False):
        of_photo = np.repeat(scanned.catalog.labels, np.diff(scanned.catalog.offsets))
        photo, classes = split_keys(np.unique(pair_keys(scanned.photo, of_photo)))
        sources.append(Subset(scanned.pixels, photo))
        labels.append(classes + first)
    data_set = np.repeat(np.arange(len(labels)), [len(part) for part in labels])
    examples = LabelledPhotos(reduce(Chained, sources), np.concatenate(labels), data_set)
    if not np.ptp(examples.labels):
        raise UserError("An embedding needs readable photos of at least two classes.")
    return examples


def train_embedding(
    run: Run, catalogs: Sequence[Catalog], config: EmbedConfig, started: float
) -> EmbedCard:
    keep_freed_memory()
    device, deadline = pick_device(config.device), Deadline.after(config.time_limit, started)
    name = config.backbone or (CLIP_LARGE if device.type == "cuda" else DINO_SMALL)
    largest = max(config.image_size, input_size(Backbone(name=name, size=config.image_size)))
    side = max(square_size(catalog.photos, largest) for catalog in catalogs)
    spec = Backbone(
        name=name, size=min(config.image_size, max(4 * side, 64)), pretrained=config.pretrained
    )
    # After a slow download the next fit will have more time, so it plans and trains afresh.
    is_delayed = seconds_of(lambda: fetch_weights(spec)) > SLOW_DOWNLOAD * (
        config.time_limit or inf
    )
    seed_weights(config.seed)
    body = Body(spec, FROZEN)
    examples = gather_examples(run, catalogs, side, config.cache_gb)

    def affordable() -> int:
        encoder, probe = (
            TorchEncoder(body, device, spec.size),
            examples.pixels[np.arange(16) % len(examples.labels)],
        )
        encoder(probe[:8])
        per_photo = seconds_of(lambda: encoder(probe)) / len(probe)
        return max(int(SHARE_FOR_ONE_PASS * deadline.less(CLOSING_SECONDS).left / per_photo), 64)

    if deadline.is_set:
        unit = run.unit(
            "plan", spec, config.time_limit, examples.pixels.key, device.type, version=2
        )
        limit = affordable() if is_delayed else unit.value(affordable)
        if limit < len(examples.labels):
            say(
                f"The time allows {limit:,} of {len(examples.labels):,} photos; large "
                "classes are thinned."
            )
            examples = examples.take(ragged.sample_evenly(examples.labels, limit))
    inputs = cached_inputs(run, body, spec, examples.pixels, device, config.cache_gb)
    job = _Job(run, config, spec, side, device, body, inputs, examples, deadline)
    settings = config.model_dump(exclude={"columns", "cache_gb", "device"})
    if is_delayed:
        settings["delayed"] = True
    folder = run.unit(
        "embedding",
        spec,
        settings,
        examples.pixels.key,
        examples.labels,
        examples.data_set,
        version=1,
    ).ensure(job.build)
    card = EmbedCard.model_validate(read_json(folder / "card.json") | {"columns": config.columns})
    run.model.publish(card, run.parts)
    return card


@dataclass
class _Job:
    run: Run
    config: EmbedConfig
    spec: Backbone
    side: int
    device: TorchDevice
    body: Body
    inputs: RowSource
    examples: LabelledPhotos
    deadline: Deadline

    def features(self, rows: np.ndarray) -> np.ndarray:
        encoder, parts = TorchEncoder(self.body, self.device, self.spec.size), []
        with progress("Encoding", len(rows)) as advance:
            for part in ragged.chunks(len(rows), 256):
                parts.append(encoder(self.inputs[rows[part]]))
                advance(len(part))
        return np.vstack(parts)

    def stored(self, maps: dict[str, Affine]) -> tuple[Graph, dict[str, str]]:
        graph = Graph(shape="features", backbone=self.spec)
        graph = store(self.body, graph, self.side, self.run.parts)
        return graph, {
            name: self.run.parts.put_arrays(vars(affine)) for name, affine in maps.items()
        }

    def build(self, folder: Path) -> None:
        config, labels = self.config, self.examples.labels
        rows = ragged.sample_evenly(labels, STARTING_SAMPLE)
        timer = Deadline.after(0)
        before = self.features(rows)
        per_photo = -timer.left / len(rows)
        unchanged = Affine(
            np.eye(self.body.width, dtype=np.float32), np.zeros(self.body.width, np.float32)
        )
        untrained, untrained_maps = self.stored(
            {"backbone": unchanged, "backbone_pca": pca(before, STUDENT_WIDTH)}
        )
        task = ArcFace(
            before,
            labels[rows],
            int(labels.max()) + 1,
            TEACHER_WIDTH,
            config.head_learning_rate,
            self.body,
            config.backbone_learning_rate,
        )
        rows = ragged.sample_evenly(
            labels, 2 * STARTING_SAMPLE if self.deadline.is_set else FINAL_SAMPLE
        )
        settings = LoopSettings(
            "ArcFace",
            config.batch_size,
            config.max_epochs or int(np.clip(round(LEAST_PHOTOS_SEEN / len(labels)), 2, 10)),
            config.seed,
            first_stage=int(self.device.type != "cpu" or bool(self.body.split)),
            largest_piece=largest_piece(self.device, self.spec.size),
            deadline=self.deadline.less(CLOSING_SECONDS + 1.1 * per_photo * len(rows)),
            checkpoint=folder / "checkpoint",
        )
        training = Samples(np.arange(len(labels)), (labels,), self.examples.chances())
        trainer = Trainer(task, Feed(self.inputs, self.device), training, None, settings)
        trainer.run()
        features, teacher = self.features(rows), task.projection()
        vectors, group = teacher(features), TEACHER_WIDTH // STUDENT_WIDTH
        pooling = np.repeat(np.eye(STUDENT_WIDTH, dtype=np.float32), group, axis=0) / group
        graph, maps = self.stored(
            {
                "teacher": teacher,
                "pooled": teacher.then(Affine(pooling, np.zeros(STUDENT_WIDTH, np.float32))),
                "direct": fit_arcface_projection(
                    features, labels[rows], STUDENT_WIDTH, self.device, config.seed
                ),
                "pca": teacher.then(pca(vectors, STUDENT_WIDTH)),
                "distilled": teacher.then(distil_projection(vectors, self.device, config.seed)),
            }
        )
        card = EmbedCard(
            side=self.side,
            columns=config.columns,
            graph=graph,
            map_part=maps,
            untrained=untrained,
            untrained_map_part=untrained_maps,
            photos=len(labels),
            classes=len(np.unique(labels)),
            epochs=round(trainer.steps * trainer.batch_size / len(labels), 1),
        )
        write_json(folder / "card.json", card)
        (folder / "checkpoint").unlink(missing_ok=True)
