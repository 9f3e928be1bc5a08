"""From a network's features and a text's to the teacher's vectors, in closed form."""

from dataclasses import dataclass

import numpy as np

from pipelines.embed.whitening import (
    group_means,
    group_scatter,
    linear,
    main_axes,
    neighbour_scatter,
    whitening,
)
from taxostack_core.data.catalog import NO_LABEL
from taxostack_core.numeric.vectors import Affine, unit_length

TEACHER_WIDTH, STUDENT_WIDTH = 256, 64  # As published.
# All set on held-out classes of four data sets.
SHRINKAGE, NEIGHBOUR_WEIGHT, TEXT_WEIGHT = 0.5, 2, 1.2
# Unlabelled photos are the ones to be searched, so they have more say in which axes are kept.
UNLABELLED_WEIGHT = 4
# Among fewer photos, neighbours are too often of different classes.
ENOUGH_FOR_NEIGHBOURS = 500


@dataclass(frozen=True)
class Features:
    """A row a photo. `sentences` is zero where its item has no text, and may have no columns."""

    photos: np.ndarray
    sentences: np.ndarray
    labels: np.ndarray
    item: np.ndarray

    @property
    def weights(self) -> np.ndarray:
        return np.where(self.labels == NO_LABEL, UNLABELLED_WEIGHT, 1)

    @property
    def has_text(self) -> np.ndarray:
        return np.asarray(self.sentences.any(axis=1))


@dataclass(frozen=True)
class Projection:
    """Maps photos and text into one space. Either may be absent, and the other then stands."""

    photo: Affine
    text: Affine | None = None
    text_weight: float = 0

    def then(self, after: Affine) -> Projection:
        text = self.text.then(after) if self.text else None
        return Projection(self.photo.then(after), text, self.text_weight)

    def __call__(self, photos: np.ndarray, owner: np.ndarray, sentences: np.ndarray) -> np.ndarray:
        """A unit vector for each row of `sentences`. `owner` gives each photo's row."""
        vectors = np.zeros((len(sentences), len(self.photo.bias)), np.float32)
        if len(owner):
            means = group_means(unit_length(self.photo(photos)), owner)[0]
            vectors[np.unique(owner)] = unit_length(means)
        if self.text and (rows := sentences.any(axis=1)).any():
            vectors[rows] += self.text_weight * unit_length(self.text(sentences[rows]))
        return unit_length(vectors)

    def of_rows(self, features: Features) -> np.ndarray:
        return self(features.photos, np.arange(len(features.photos)), features.sentences)


def whitened_axes(features: Features, view_scatter: np.ndarray | float, shrinkage: float) -> Affine:
    """The same thing is: a class, an item, a photo's views, and near neighbours without labels."""
    photos, is_labelled = features.photos, features.labels != NO_LABEL
    unlabelled = photos[~is_labelled]
    scatter = view_scatter + group_scatter(photos[is_labelled], features.labels[is_labelled])
    scatter += group_scatter(unlabelled, features.item[~is_labelled])

    def axes() -> Affine:
        whiten = whitening(photos, scatter, shrinkage)
        return whiten.then(main_axes(whiten(photos), TEACHER_WIDTH, features.weights))

    if len(unlabelled):
        trust = min(len(unlabelled) / ENOUGH_FOR_NEIGHBOURS, 1) ** 2
        scatter += trust * NEIGHBOUR_WEIGHT * neighbour_scatter(unlabelled, axes())
    return axes()


def with_text(photo: Affine, features: Features, text_weight: float) -> Projection:
    """The main axes of photos and text side by side, which are those on which they agree."""
    if not (has_text := features.has_text).any():
        return Projection(photo)
    sentences, labels = features.sentences[has_text], features.labels[has_text]
    scatter = group_scatter(sentences[labels != NO_LABEL], labels[labels != NO_LABEL])
    text = whitening(sentences, scatter, SHRINKAGE)
    spoken = text_weight * has_text[:, None] * unit_length(text(features.sentences))
    both = np.hstack([unit_length(photo(features.photos)), spoken], dtype=np.float32)
    of_photo, of_text = np.split(
        main_axes(both, TEACHER_WIDTH, features.weights).weight, [TEACHER_WIDTH]
    )
    return Projection(photo.then(linear(of_photo)), text.then(linear(of_text)), text_weight)


def principal_student(teacher: Projection, features: Features) -> Projection:
    return teacher.then(main_axes(teacher.of_rows(features), STUDENT_WIDTH, features.weights))


def pooled(teacher: Projection) -> Projection:
    group = TEACHER_WIDTH // STUDENT_WIDTH
    return teacher.then(linear(np.repeat(np.eye(STUDENT_WIDTH), group, axis=0) / group))


def turned(teacher: Projection) -> Projection:
    """The same cosines, on arbitrary axes. Sorted ones would make pooling look worse than it is."""
    noise = np.random.default_rng(0).standard_normal((TEACHER_WIDTH, TEACHER_WIDTH))
    return teacher.then(linear(np.linalg.qr(noise)[0]))
