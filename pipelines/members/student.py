"""Trains one small network to answer as the whole stack does."""

import numpy as np

from cnn.devices import pick_device
from cnn.export import store
from cnn.finetune import TrainingJob, load_ensemble, train_classifier
from cnn.loop import Lessons
from pipelines.card import ModelCard
from pipelines.members.int8 import int8_if_lossless
from pipelines.members.networks import hard_lessons, split_for_validation, starting_head, trunk_of
from pipelines.members.training_set import TrainingSet
from pipelines.members.trunks import TrunkRunner
from pipelines.plan import CONVNEXT
from pipelines.state import read_scores
from taxostack_core import ragged
from taxostack_core.clock import Deadline
from taxostack_core.config import Network
from taxostack_core.graph import Graph
from taxostack_core.storage import nest
from taxostack_core.topk import TopK, mix

AUGMENTATION_STEP = 2
# ConvNeXt on small photos is far more accurate than a MobileNet of about its speed.
LARGEST_SIZE = 128
INT8_SECONDS = 5


def train_student(
    data: TrainingSet,
    card: ModelCard,
    backbone: str | None,
    size: int | None,
    limit: float,
    deadline: Deadline,
) -> tuple[Graph, np.ndarray, TopK]:
    """Also returns the photo rows that were kept back, and the student's scores for them."""
    config, side = data.state.config, card.members.side
    chosen = {"name": backbone or CONVNEXT, "size": size or min(max(2 * side, 64), LARGEST_SIZE)}
    spec = Network.checked(chosen | {"pretrained": config.pretrained})
    device = pick_device(config.device)
    trunk = TrunkRunner(data.run, trunk_of(spec), data.items.scan.pixels, device, config.seed)
    data.state.features[trunk.spec.title] = trunk.features(Deadline())[1].name
    tries_int8 = config.int8 and device.type == "cpu"
    targets = _targets(data, card)
    lessons, validation = split_for_validation(data, np.ones(len(targets), bool))
    watched = np.flatnonzero(np.isin(data.rows.groups, data.rows.groups[validation]))
    job = TrainingJob(
        unit=data.run.unit(
            "student", spec, config.training, config.seed, data.key, vars(targets), limit
        ),
        title=f"Student {spec.title}",
        spec=spec,
        # One strength of augmentation throughout; the limit ends the training.
        training=config.training.changed(patience=config.training.max_epochs),
        class_count=data.class_count,
        source=data.pixels,
        lessons=Lessons(
            data.rows.photo[lessons], (targets.classes[lessons], targets.scores[lessons])
        ),
        validation=hard_lessons(data, validation),
        scored=data.rows.photo[watched],
        head=starting_head(data, trunk.spec, lessons, validation),
        seed=config.seed,
        device=config.device,
        seconds=deadline.left - INT8_SECONDS * tries_int8,
        first_stage=AUGMENTATION_STEP,
    )
    train_classifier(job)
    graph = Graph(shape="ensemble", backbone=trunk_of(spec), outputs=data.class_count)
    graph = store(load_ensemble(spec, data.class_count, [job.unit]), graph, side, data.run.parts)
    scores = read_scores(job.unit.path / "scores.safetensors")
    if tries_int8:
        graph = int8_if_lossless(data, graph, watched, scores.best, np.asarray)
    return graph, watched, scores


def _targets(data: TrainingSet, card: ModelCard) -> TopK:
    """Half the label, and half what the stack said of the item when it was held out."""
    catalog, held_out = data.items.catalog, nest(data.run.model.arrays(card.held_out_part))
    labels = TopK.empty(len(catalog))
    labels.classes[:, 0], labels.scores[:, 0] = catalog.labels, 1
    said, first_view = TopK.concatenate([labels]), held_out["truth"]["view"] == 0
    said[held_out["item"][first_view]] = TopK(**held_out["full"])[first_view]
    return mix([labels, said])[ragged.owners(catalog.offsets)]
