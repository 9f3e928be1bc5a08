"""A model for a catalogue that has a list of classes, and too few labels to hold any out."""

from dataclasses import replace

import numpy as np

from features.index import EvidenceChoice, LabelIndex
from features.observed import Observed
from pipelines.fitting.backbones import CONVNEXT
from pipelines.fitting.listed import with_listed_classes
from pipelines.fitting.succession import current_model, replace_model
from pipelines.members.runtime import TrunkCard
from pipelines.members.starter import StarterMember, smoothed_names
from pipelines.members.text import TextFeatures, TextModel
from pipelines.members.training_set import SENTENCES
from pipelines.model.card import ModelCard, StackCard
from pipelines.model.history import FAIR_LABELS_TO_FIT, History
from pipelines.model.learning import teach
from pipelines.model.loaded import UNCHECKED, adapted
from pipelines.model.teaching import as_taught
from pipelines.report.summary import Summary
from stacking.calibration import UNCALIBRATED
from stacking.kernel_ridge import LANDMARKS
from stacking.policy import Policy
from taxostack_core.config import Backbone, Config
from taxostack_core.data.catalog import NO_LABEL, Catalog
from taxostack_core.data.modalities import PHOTOS, TEXT
from taxostack_core.data.scan import scan, square_size
from taxostack_core.errors import UserError
from taxostack_core.numeric import ragged
from taxostack_core.runtime.clock import Deadline
from taxostack_core.runtime.processes import with_torch_isolated
from taxostack_core.store.run_store import Run

NAME = "names and labels so far"
# Enough to standardise a trunk's features.
SAMPLED_FOR_A_TRUNK = 256


def has_too_few_labels(catalog: Catalog, run: Run) -> bool:
    is_labelled = catalog.labels != NO_LABEL
    return (
        not is_labelled.all()
        and is_labelled.sum() + History.of(run).fair_count < FAIR_LABELS_TO_FIT
    )


def fit_starter(run: Run, catalog: Catalog, config: Config) -> ModelCard:
    catalog.require_most_photos()
    if (old := current_model(run)) and old.has_unrecorded_items:
        raise UserError(
            f"A new model would lose what was added to {run.path}. Choose another --out."
        )
    catalog = with_listed_classes(run, catalog, ())
    card = with_torch_isolated(_from_names, run, catalog, config)
    if len(labelled := np.flatnonzero(catalog.labels != NO_LABEL)):
        known = card.index(run.parts).hash_table
        teach(card, as_taught(adapted(catalog.take(labelled), card), card, known), run.parts)
    for name in ("level1.json", "level2.json"):  # They describe the model that this replaces.
        (run.path / name).unlink(missing_ok=True)
    replace_model(run, card)
    return card


def _from_names(run: Run, catalog: Catalog, config: Config) -> ModelCard:
    """By text if most items have some, since names say nothing about photos."""
    from pipelines.fitting.text import prepare_text  # It imports torch.

    taxonomy, member = catalog.taxonomy, StarterMember(name=NAME, class_count=len(catalog.taxonomy))
    reads_text = catalog.details.has_text.sum() >= catalog.has_photos.sum() / 2
    usable = np.flatnonzero(catalog.details.has_text if reads_text else catalog.has_photos)
    sample = catalog.take(
        usable[ragged.sample(len(usable), LANDMARKS if reads_text else SAMPLED_FOR_A_TRUNK)]
    )
    text, trunks, side = None, {}, config.image_size
    if reads_text:
        sample = replace(sample, labels=np.full_like(sample.labels, NO_LABEL))
        text, notes = prepare_text(run, sample, config, Deadline())
        assert text
        model = TextModel(text.card, run.parts)
        sentences = np.load(run.units / text.unit / SENTENCES).astype(np.float32)
        smoothing = smoothed_names(model, TextFeatures(model.ngrams(sample.details), sentences))
        member = member.model_copy(update={"smoothing_part": run.parts.put_arrays(smoothing)})
        notes.append("Answers come from the likeness of each item's text to the class names.")
    else:
        trunk = _trunk(run, sample, side := square_size(sample.photos, side), config)
        trunks = {trunk.graph.backbone.title: trunk}
        member = member.model_copy(update={"trunk": trunk.graph.backbone.title})
        notes = [
            "Names say nothing about photos, so answers are guesses until a class has a label."
        ]
    evidence, nothing = EvidenceChoice(settings=config.evidence, sources=[]), np.arange(0)
    index = LabelIndex.fit(
        Observed.of(catalog.take(nothing), nothing, nothing), nothing, taxonomy, evidence
    )
    return ModelCard(
        stack=StackCard(weights={NAME: 1}, routes="joint", rates_part=None),
        policy=Policy(layer="blend", calibrations={"blend": UNCALIBRATED}),
        held_out_part=None,
        least_closeness=0,
        known_class=None,
        labels=list(taxonomy.labels),
        paths=list(taxonomy.paths),
        columns=config.columns,
        details=catalog.details.columns,
        side=side,
        trunks=trunks,
        text=text.card if text else None,
        members=[member],
        evidence=evidence,
        index_part=run.parts.put_arrays(index.arrays()),
        modality=TEXT if reads_text else PHOTOS,
        fallbacks={},
        summary=Summary(items=0, views=[], layers={}, expected=[], notes=[*notes, UNCHECKED]),
    )


def _trunk(run: Run, sample: Catalog, side: int, config: Config) -> TrunkCard:
    from cnn.devices import pick_device
    from pipelines.fitting.trunks import TrunkRunner

    size, device = min(config.image_size, max(2 * side, 112)), pick_device(config.device)
    spec = Backbone(name=[CONVNEXT, *config.backbones][-1], size=size, pretrained=config.pretrained)
    pixels, tries_int8 = (
        scan(sample, run, side, config.cache_gb).pixels,
        config.int8 and device.type == "cpu",
    )
    spec = config.trunks[-1] if config.trunks else spec
    return TrunkRunner(run, spec, pixels, device, config.seed, tries_int8).features(Deadline()).card
