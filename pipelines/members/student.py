"""Trains one small network to answer as the whole stack does."""

import numpy as np

from cnn.devices import pick_device
from cnn.export import store
from cnn.finetune import TrainingJob, load_ensemble, train_classifier
from cnn.loop import Lessons
from cnn.quantise import int8_if_faithful
from pipelines.card import ModelCard
from pipelines.members.networks import hard_lessons, split_for_validation, starting_head, trunk_of
from pipelines.members.training_set import TrainingSet
from pipelines.members.trunks import TrunkRunner
from pipelines.plan import CONVNEXT
from pipelines.prediction.encoders import open_encoder
from taxostack_core import ragged
from taxostack_core.clock import Deadline, OutOfTime
from taxostack_core.config import Network
from taxostack_core.errors import UserError
from taxostack_core.graph import Graph
from taxostack_core.progress import say
from taxostack_core.storage import nest
from taxostack_core.topk import TopK, mix

AUGMENTATION_STEP = 2
# ConvNeXt on small photos is far more accurate than a MobileNet of about its speed.
LARGEST_SIZE = 128
# For storing the student, trying int8 and scoring the items kept back.
CHECKING_SECONDS = 8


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
    if spec.size > side >= config.image_size:
        say(f"The run's photos have {side} pixels. For more detail, fit with a larger image_size.")
    tries_int8 = config.int8 and device.type == "cpu"
    targets = _targets(data, card)
    lessons, validation = split_for_validation(data, np.ones(len(targets), bool))
    if not len(validation):
        raise UserError("No class has an item to spare, so a student could not be checked.")
    watched = np.flatnonzero(np.isin(data.rows.groups, data.rows.groups[validation]))
    pixels = data.items.scan.pixels
    trunk = TrunkRunner(data.run, trunk_of(spec), pixels, device, config.seed, tries_int8)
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
        scored=watched[:0],
        head=starting_head(data, trunk.features(Deadline())[1], lessons, validation),
        seed=config.seed,
        device=config.device,
        seconds=deadline.left - CHECKING_SECONDS,
        is_optional=True,
        first_stage=AUGMENTATION_STEP,
    )
    try:
        train_classifier(job)
    except OutOfTime:
        raise UserError("The time limit is too short to train a student. Allow more.") from None
    graph = Graph(shape="ensemble", backbone=trunk_of(spec), outputs=data.class_count)
    graph = store(load_ensemble(spec, data.class_count, [job.unit]), graph, side, data.run.parts)
    if tries_int8:
        graph = int8_if_faithful(graph, pixels, data.run.parts)
    encoder, photos = open_encoder(graph, data.run.parts, config.device), data.rows.photo[watched]
    scores = [
        TopK.from_dense(encoder(pixels[photos[rows]])) for rows in ragged.chunks(len(photos), 256)
    ]
    return graph, watched, TopK.concatenate(scores)


def _targets(data: TrainingSet, card: ModelCard) -> TopK:
    """Half the label, and half what the stack said of the item when it was held out."""
    catalog, held_out = data.items.catalog, nest(data.run.model.arrays(card.held_out_part))
    labels = TopK.empty(len(catalog))
    labels.classes[:, 0], labels.scores[:, 0] = catalog.labels, 1
    said, first_view = TopK.concatenate([labels]), held_out["truth"]["view"] == 0
    said[held_out["item"][first_view]] = TopK(**held_out["full"])[first_view]
    return mix([labels, said])[ragged.owners(catalog.offsets)]
