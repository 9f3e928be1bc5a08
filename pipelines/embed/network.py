"""The backbone of an embedding: its features, and its fine-tuning under ArcFace."""

import copy
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from cnn.backbone import Body
from cnn.devices import TorchDevice, seed_weights
from cnn.early_cache import cached_inputs
from cnn.export import store
from cnn.feeding import Feed
from cnn.finetune import largest_piece
from cnn.inference import TorchEncoder
from cnn.loop import LoopSettings, Samples, Trainer
from cnn.metric import ArcFace
from cnn.networks import rebuild
from pipelines.embed.examples import Examples
from pipelines.embed.projection import TEACHER_WIDTH
from pipelines.fitting.backbones import LAST_STAGE_FROZEN
from taxostack_core.config import Backbone, EmbedConfig
from taxostack_core.numeric import ragged
from taxostack_core.numeric.row_sources import RowSource, Subset
from taxostack_core.numeric.vectors import Affine
from taxostack_core.runtime.clock import Deadline, seconds_of
from taxostack_core.runtime.progress import progress
from taxostack_core.store.files import read_json, write_json
from taxostack_core.store.graph import Graph
from taxostack_core.store.run_store import Run

FROZEN = 2 / 3  # As published.
STARTING_SAMPLE = 1_500  # A few photos for each of the teacher's dimensions.
LEAST_PHOTOS_SEEN = 4_000  # 125 steps, by judgement.
TUNING_SETTINGS = {
    "time_limit", "seed", "batch_size", "max_epochs", "backbone_learning_rate", "head_learning_rate"
}  # fmt: skip


@dataclass(frozen=True)
class Network:
    """A body and its stored graph. Once tuned, it has ArcFace's `head` too."""

    run: Run
    config: EmbedConfig
    device: TorchDevice
    side: int
    body: Body
    graph: Graph
    head: Affine | None = None
    epochs: float = 0

    @staticmethod
    def untrained(
        run: Run, config: EmbedConfig, device: TorchDevice, spec: Backbone, side: int
    ) -> Network:
        seed_weights(config.seed)
        # A ConvNeXt's output can be cached only between stages.
        is_cut = spec.name.startswith("convnext") and config.recipe != "published"
        body = Body(spec, LAST_STAGE_FROZEN if is_cut else FROZEN)
        unit = run.unit("backbone", spec, side, spec.pretrained or config.seed, version=1)
        graph = Graph(shape="features", backbone=spec)
        graph = Graph.model_validate(unit.value(lambda: store(body, graph, side, run.parts)))
        return Network(run, config, device, side, body, graph)

    def _encoder(self) -> TorchEncoder:
        return TorchEncoder(self.body, self.device, self.graph.backbone.size)

    def seconds_per_row(self, inputs: RowSource) -> float:
        encoder, probe = self._encoder(), inputs[np.arange(16) % len(inputs)]
        encoder(probe[:8])
        return seconds_of(lambda: encoder(probe)) / len(probe)

    def cached(self, pixels: RowSource, cache_gb: float) -> RowSource:
        """Inputs for `features` and `tuned`, past the frozen blocks if possible."""
        spec = self.graph.backbone
        return cached_inputs(self.run, self.body, spec, pixels, self.device, cache_gb)

    def features(self, inputs: RowSource) -> np.ndarray:
        def build(folder: Path) -> None:
            encoder, parts = self._encoder(), []
            with progress("Encoding", len(inputs)) as advance:
                for rows in ragged.chunks(len(inputs), 256):
                    parts.append(encoder(inputs[rows]))
                    advance(len(rows))
            np.save(folder / "features.npy", np.vstack(parts))

        unit = self.run.unit("features", self.graph, inputs.key, version=1)
        return np.load(unit.ensure(build) / "features.npy")

    def tuned(self, examples: Examples, deadline: Deadline, is_delayed: bool) -> Network:
        """`examples.pixels` are from `cached`."""
        body, settings = copy.deepcopy(self.body), self.config.model_dump(include=TUNING_SETTINGS)
        inputs = examples.pixels.key, examples.labels, examples.data_set, is_delayed
        unit = self.run.unit("tuned", self.graph, body.split, settings, inputs, version=1)
        folder = unit.ensure(lambda aside: self._tune(body, examples, deadline, aside))
        stored = read_json(folder / "tuned.json")
        graph, parts = Graph.model_validate(stored["graph"]), self.run.parts
        # Also after training, so that a resumed fit goes on with the same rounded weights.
        body.load_state_dict(rebuild(graph, parts.read(str(graph.weights_part))).state_dict())
        head = Affine(**parts.arrays(stored["head"]))
        return replace(self, body=body, graph=graph, head=head, epochs=stored["epochs"])

    def _tune(self, body: Body, examples: Examples, deadline: Deadline, folder: Path) -> None:
        config, labels = self.config, np.unique(examples.labels, return_inverse=True)[1]
        rows = ragged.sample_evenly(labels, STARTING_SAMPLE)
        seed_weights(config.seed)
        task = ArcFace(
            self.features(Subset(examples.pixels, rows)),
            labels[rows],
            int(labels.max()) + 1,
            TEACHER_WIDTH,
            config.head_learning_rate,
            body,
            config.backbone_learning_rate,
        )
        settings = LoopSettings(
            "ArcFace",
            config.batch_size,
            config.max_epochs or int(np.clip(round(LEAST_PHOTOS_SEEN / len(labels)), 2, 10)),
            config.seed,
            first_stage=int(self.device.type != "cpu" or bool(body.split)),
            largest_piece=largest_piece(self.device, self.graph.backbone.size),
            deadline=deadline,
            checkpoint=folder / "checkpoint",
        )
        training = Samples(np.arange(len(labels)), (labels,), examples.chances())
        trainer = Trainer(task, Feed(examples.pixels, self.device), training, None, settings)
        trainer.run()
        graph = Graph(shape="features", backbone=self.graph.backbone)
        stored = {
            "head": self.run.parts.put_arrays(vars(task.projection())),
            "graph": store(body, graph, self.side, self.run.parts),
            "epochs": round(trainer.steps * trainer.batch_size / len(labels), 1),
        }
        write_json(folder / "tuned.json", stored)
        (folder / "checkpoint").unlink(missing_ok=True)
