"""Checks each step of training on classes that it never saw, and drops those that do harm."""

from dataclasses import dataclass, replace

import numpy as np

from pipelines.embed.examples import Examples
from pipelines.embed.metrics import retrieval_metrics
from pipelines.embed.projection import (
    SHRINKAGE,
    STUDENT_WIDTH,
    TEXT_WEIGHT,
    Features,
    Projection,
    principal_student,
    whitened_axes,
    with_text,
)
from pipelines.embed.whitening import linear
from taxostack_core.data.catalog import NO_LABEL
from taxostack_core.numeric import ragged

# By judgement. With fewer classes than the least, nothing can be checked.
HELD_OUT_SHARE, LEAST_CLASSES, LEAST_HELD_OUT, MOST_HELD_OUT = 0.2, 8, 3, 200
TEXT_WEIGHTS = (TEXT_WEIGHT, TEXT_WEIGHT / 2, TEXT_WEIGHT / 6)


@dataclass(frozen=True)
class Choice:
    """The defaults are for data that allows no check."""

    is_tuned: bool = False
    shrinkage: float = SHRINKAGE
    text_weight: float = TEXT_WEIGHT
    note: str = ""


def held_out_classes(examples: Examples, seed: int) -> np.ndarray:
    """Only a class of several items can be scored."""
    items = np.unique(examples.item, return_index=True)[1]
    classes = np.flatnonzero(np.bincount(examples.labels[items]) > 1)
    count = int(np.clip(HELD_OUT_SHARE * len(classes), LEAST_HELD_OUT, MOST_HELD_OUT))
    return classes[ragged.sample(len(classes), count * (len(classes) >= LEAST_CLASSES), seed)]


def choose(frozen: Features, tuned: Features, classes: np.ndarray) -> Choice:
    """The held-out `classes` take part without their labels, as a user's catalogue would."""
    is_held = np.isin(frozen.labels, classes)
    _, first, owner = np.unique(frozen.item[is_held], return_index=True, return_inverse=True)
    labels, hidden = frozen.labels[is_held][first], np.where(is_held, NO_LABEL, frozen.labels)
    frozen, tuned = replace(frozen, labels=hidden), replace(tuned, labels=hidden)

    def score(projection: Projection, features: Features) -> float:
        vectors = projection(features.photos[is_held], owner, features.sentences[is_held][first])
        return retrieval_metrics(vectors, labels)["map_at_r"]

    def student_score(teacher: Projection, features: Features) -> float:
        return score(principal_student(teacher, features), features)

    # Plainest first, which wins a tie.
    options = [(frozen, 1.0), (frozen, SHRINKAGE), (tuned, SHRINKAGE)]
    axes = [whitened_axes(features, 0, shrinkage) for features, shrinkage in options]
    scores = [student_score(Projection(a), f) for a, (f, _) in zip(axes, options, strict=True)]
    best = int(np.argmax(scores))
    (features, shrinkage), weight = options[best], TEXT_WEIGHT
    backbone = score(Projection(linear(np.eye(frozen.photos.shape[1]))), frozen)
    note = (
        f"mAP@R on {len(classes):,} held-out classes: the backbone {backbone:.3f}; "
        f"in {STUDENT_WIDTH} dimensions {scores[0]:.3f}, whitened {scores[1]:.3f}, "
        f"fine-tuned {scores[2]:.3f}"
    )
    if features.has_text[is_held].any():
        joint = {
            w: student_score(with_text(axes[best], features, w), features) for w in TEXT_WEIGHTS
        }
        weight = max(joint, key=joint.__getitem__)
        note += f", with text {joint[weight]:.3f}"
    return Choice(features is tuned, shrinkage, weight, f"{note}. The best is kept.")
