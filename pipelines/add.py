"""Teaches a fitted model new items and classes. Heads and evidence change; no network does."""

from pathlib import Path
from typing import Any

import numpy as np

from features.memory import Memory
from features.observed import Observed
from features.recall import LOOKS
from pipelines.card import HeadCard, ModelCard
from pipelines.prediction.batches import read_batches, tracked
from pipelines.prediction.predictor import Predictor
from pipelines.thumbnails import Thumbnails, thumbnail
from stacking.heads import ClassMeans, tempered
from taxostack_core.errors import UserError
from taxostack_core.model_folder import Parts
from taxostack_core.progress import say
from taxostack_core.readers import Data, read_new_catalog
from taxostack_core.run_store import claim_model
from taxostack_core.storage import flatten


def add(path: str | Path, data: Data, columns: dict[str, Any] | None = None) -> dict[str, int]:
    """Items whose photos the model already knows under the same label are passed over."""
    with claim_model(path) as folder:
        predictor = Predictor(folder.path)
        card = predictor.card.model_copy(deep=True)
        heads = {name: head for name, head in card.members.heads.items() if head.moments_part}
        if not heads:
            raise UserError(
                "`add` needs a model with a frozen trunk, as every preset but cdiscount has."
            )
        catalog = read_new_catalog(data, card.columns, columns, labelled=True)
        catalog = catalog.coded_as(predictor.taxonomy.extended(catalog.taxonomy))
        classes = len(catalog.taxonomy)
        means: dict[str, ClassMeans] = {}
        jpegs: dict[int, bytes] = {}
        parts, labels = [], []
        for batch in tracked("Adding", catalog, read_batches(catalog, card.members.side)):
            photo_labels = np.repeat(batch.catalog.labels, np.diff(batch.catalog.offsets))
            is_new = (
                predictor.memory.hash_table.look_up(batch.hashes[batch.photo]).score_of(
                    photo_labels
                )
                == 0
            )
            if not is_new.any():
                continue
            photos = batch.photo[is_new]
            for name in heads:
                features = predictor.members.features(name, batch, np.unique(photos))
                more = ClassMeans.of(
                    features[np.unique(photos, return_inverse=True)[1]],
                    photo_labels[is_new],
                    classes,
                )
                means[name] = means[name].plus(more) if name in means else more
            items = np.flatnonzero(np.logical_or.reduceat(is_new, batch.catalog.offsets[:-1]))
            parts.append(predictor.members.observe(batch, items, [], predictor.memory.banks, {}))
            labels.append(batch.catalog.labels[items])
            jpegs |= {
                key: thumbnail(pixels)
                for key, pixels in zip(batch.hashes, batch.pixels, strict=True)
            }
        if not parts:
            return {"items": 0, "classes": 0}
        added = np.concatenate(labels)
        learned = Memory.learn(
            Observed.concatenate(parts), added, np.ones(len(added), bool), classes, card.evidence
        )
        for name, head in heads.items():
            _refit(head, means[name], folder)
        _remember(card, predictor.memory, learned, jpegs, folder)
        result = {"items": len(added), "classes": classes - len(card.labels)}
        card.labels, card.paths = list(catalog.taxonomy.labels), list(catalog.taxonomy.paths)
        card.added_items += result["items"]
        card.added_classes += result["classes"]
        if card.student and result["classes"]:
            say("The student cannot learn new classes, and was removed.")
            card.student = None
        folder.publish(card, folder)
        return result


def _refit(head: HeadCard, more: ClassMeans, parts: Parts) -> None:
    """The shared covariance stays: a few photos would barely move it."""
    assert head.moments_part
    stored = parts.arrays(head.moments_part)
    factor = stored.pop("factor")
    classes = ClassMeans(**stored).plus(more)
    head.part = parts.put_arrays(vars(tempered(classes.head(factor), head.temperature)))
    head.moments_part = parts.put_arrays(vars(classes) | {"factor": factor})


def _remember(
    card: ModelCard, old: Memory, learned: Memory, jpegs: dict[int, bytes], parts: Parts
) -> None:
    card.memory_part = parts.put_arrays(flatten(old.merged(learned)))
    if card.thumbnails_part:
        hashes = learned.banks[LOOKS].hashes
        rows = len(old.banks[LOOKS].hashes) + np.arange(len(hashes))
        thumbnails = Thumbnails(**parts.arrays(card.thumbnails_part)).extended(
            rows, [jpegs[key] for key in hashes]
        )
        card.thumbnails_part = parts.put_arrays(vars(thumbnails))
