"""Trains one small network to answer as the whole stack does."""

import numpy as np

from cnn.devices import pick_device
from cnn.finetune import TrainingJob, train_classifier
from cnn.loop import Samples
from cnn.quantise import int8_if_faithful
from pipelines.fitting.backbones import CONVNEXT
from pipelines.fitting.held_out import truth_of
from pipelines.fitting.trunks import TrunkRunner
from pipelines.members.network import NetworkMember
from pipelines.members.network_training import (
    labelled_samples,
    split_for_validation,
    starting_head,
    stored_ensemble,
)
from pipelines.members.runtime import open_encoder
from pipelines.members.training_set import TrainingSet
from pipelines.model.card import STUDENT, ModelCard, Student
from taxostack_core.config import Network
from taxostack_core.data.batches import PHOTOS_PER_BATCH
from taxostack_core.data.modalities import BOTH, PHOTOS
from taxostack_core.errors import UserError
from taxostack_core.numeric import ragged
from taxostack_core.numeric.topk import TopK, mix
from taxostack_core.runtime.clock import Deadline, OutOfTime
from taxostack_core.runtime.progress import say
from taxostack_core.store.files import flatten, nest

AUGMENTATION_STEP = 2  # The middle strength, by judgement.
# ConvNeXt on small photos is far more accurate than a MobileNet of about its speed.
LARGEST_SIZE = 128
# For storing the student, trying int8 and scoring the items kept back.
CHECKING_SECONDS = 8


def train_student(
    data: TrainingSet, backbone: str | None, size: int | None, limit: float, deadline: Deadline
) -> tuple[Student, float]:
    """With its accuracy on the items that were kept back."""
    config, pixels, side = data.config, data.items.scan.pixels, data.items.scan.pixels.size
    chosen = {"name": backbone or CONVNEXT, "size": size or min(max(2 * side, 64), LARGEST_SIZE)}
    spec = Network.checked(chosen | {"pretrained": config.pretrained})
    device = pick_device(config.device)
    if spec.size > side >= config.image_size:
        say(f"The run's photos have {side} pixels. For more detail, fit with a larger image_size.")
    tries_int8 = config.int8 and device.type == "cpu"
    targets = _targets(data)
    training, validation = split_for_validation(data, np.ones(len(targets), bool))
    if not len(validation):
        raise UserError("No class has an item to spare, so a student could not be checked.")
    watched = np.flatnonzero(np.isin(data.rows.groups, data.rows.groups[validation]))
    trunk = TrunkRunner(data.run, spec.backbone, pixels, device, config.seed, tries_int8)
    job = TrainingJob(
        unit=data.run.unit(
            "student", spec, config.training, config.seed, data.key, vars(targets), limit, version=3
        ),
        title=f"Student {spec.title}",
        spec=spec,
        # One strength of augmentation throughout; the limit ends the training.
        training=config.training.changed(patience=config.training.max_epochs),
        class_count=data.class_count,
        source=data.pixels,
        samples=Samples(
            data.rows.photo[training], (targets.classes[training], targets.scores[training])
        ),
        validation=labelled_samples(data, validation),
        scored=watched[:0],
        head=starting_head(data, trunk.features(Deadline()), training, validation),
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
    graph, parts = stored_ensemble(data, spec, [job.unit]), data.run.parts
    graph = int8_if_faithful(graph, pixels, parts) if tries_int8 else graph
    encoder, photos = open_encoder(graph, parts, config.device), data.rows.photo[watched]
    chunks = ragged.chunks(len(photos), PHOTOS_PER_BATCH)
    scores = TopK.of_side_by_side(np.vstack([encoder(pixels[photos[rows]]) for rows in chunks]))
    items, sizes = np.unique(ragged.owners(data.items.catalog.offsets)[watched], return_counts=True)
    top = scores.pooled(ragged.offsets_of(sizes))
    truth = truth_of(data.items, items, np.zeros_like(items))
    held_out = parts.put_arrays(flatten({"truth": truth, STUDENT: top}))
    student = Student(member=NetworkMember(name=STUDENT, graph=graph), held_out_part=held_out)
    return student, float((top.best == truth.labels).mean())


def _targets(data: TrainingSet) -> TopK:
    """Half the label, and half what the stack said of the item when it was held out."""
    catalog, model = data.items.catalog, data.run.model
    deciders = model.load(ModelCard).deciders
    held_out = nest(model.arrays(str(deciders.get(BOTH, deciders[PHOTOS]).held_out_part)))
    said, first_view = TopK.certain(catalog.labels), held_out["truth"]["view"] == 0
    said[held_out["item"][first_view]] = TopK(**held_out["full"])[first_view]
    return mix([TopK.certain(catalog.labels), said])[ragged.owners(catalog.offsets)]
