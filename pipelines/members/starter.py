"""The only member of a model that began without labels: class names, and then each new label.

A label is learnt exactly, by kernel ridge regression on what the names leave unexplained.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from pipelines.members.inputs import MemberInputs
from pipelines.members.protocol import LabelChanges, Member, MemberJob
from pipelines.members.text import TextFeatures, TextModel
from pipelines.members.training_set import TrainingSet
from stacking.kernel_ridge import LANDMARKS, Landmarks, Rows
from taxostack_core.data.modalities import Has
from taxostack_core.numeric import ragged
from taxostack_core.numeric.ngrams import sparse_arrays, sparse_of
from taxostack_core.numeric.probability import softmax
from taxostack_core.numeric.topk import TopK
from taxostack_core.numeric.vectors import top_of_softmax, unit_length
from taxostack_core.store.files import Arrays
from taxostack_core.store.model_folder import Parts

# All were set on the training splits of listings and Myntra.
NGRAM_SHARE, NAME_WEIGHT, SMOOTHED_WEIGHT = 0.6, 0.5, 0.4
NAMES_TEMPERATURE, TEMPERATURE = 0.05, 0.055
SMOOTHING_RIDGE, LABEL_RIDGE = 3, 0.3


class StarterMember(Member, frozen=True):
    """It reads text, or else the photos' features from `trunk`."""

    scores_items: ClassVar[bool] = True
    kind: str = "starter"
    class_count: int
    trunk: str | None = None
    # Some of the catalogue's items, with the names' guesses for them.
    smoothing_part: str | None = None
    labelled_part: str | None = None

    @classmethod
    def jobs(cls, data: TrainingSet) -> Iterable[MemberJob]:
        return ()

    @property
    def needs(self) -> Has:
        return Has.PHOTOS if self.trunk else Has.TEXT

    @property
    def can_extend(self) -> bool:
        return True

    def score(self, inputs: MemberInputs) -> TopK:
        runtime = inputs.runtime
        class_count = self.class_count if self.trunk else len(runtime.text.names.sentences)

        def prior(features: TextFeatures) -> np.ndarray:
            if not self.smoothing_part:
                return np.zeros((len(features.sentences), class_count), np.float32)
            smoothed = runtime.built(self.smoothing_part, _Examples.of).scores(
                features, class_count
            )
            return NAME_WEIGHT * runtime.text.likeness(features) + SMOOTHED_WEIGHT * smoothed

        if self.trunk:
            summed = np.add.reduceat(inputs.features([self.trunk]), inputs.catalog.offsets[:-1])
            features = _without_words(summed)
        else:
            features = inputs.text
        scores = prior(features)
        if self.labelled_part:
            known = runtime.built(self.labelled_part, _Examples.of)
            if known.weights is None:  # They depend on the names, which may change later.
                truth = known.labels[:, None] == np.arange(class_count)
                known.fit(truth - prior(known.features), LABEL_RIDGE)
            scores += known.scores(features, class_count)
        return top_of_softmax((scores / TEMPERATURE).astype(np.float32))

    def extend(self, changes: LabelChanges, parts: Parts) -> Self:
        from scipy.sparse import vstack

        due = changes.photos if self.trunk else changes.texts
        features = _without_words(changes.trunks[self.trunk]) if self.trunk else changes.text
        assert features
        new, is_kept = _Examples(features, due.labels), due.sign > 0
        if self.labelled_part:
            old = _Examples.of(parts.arrays(self.labelled_part))
            # A label that is taken back belongs to the very same row.
            is_same = old.landmarks.kernel(_rows(features)) > 0.99
            is_lost = (is_same & (due.labels[:, None] == old.labels))[due.sign < 0].any(axis=0)
            both = TextFeatures(
                vstack([old.features.ngrams, features.ngrams], "csr"),
                np.vstack([old.features.sentences, features.sentences]),
            )
            new = _Examples(both, np.append(old.labels, due.labels))
            is_kept = np.append(~is_lost, is_kept)
        kept = np.flatnonzero(is_kept)
        kept = kept[ragged.sample_evenly(new.labels[kept], 2 * LANDMARKS)]
        part = parts.put_arrays(new.take(kept).arrays())
        return self.model_copy(update={"labelled_part": part, "class_count": changes.class_count})


def smoothed_names(text: TextModel, features: TextFeatures) -> Arrays:
    """Spreads each item's guess to the items like it."""
    sample = _Examples(features, np.zeros(len(features.sentences), np.int32))
    sample.fit(softmax(text.likeness(features) / NAMES_TEMPERATURE), SMOOTHING_RIDGE)
    return sample.arrays()


def _without_words(photo_features: np.ndarray) -> TextFeatures:
    from scipy.sparse import csr_array

    return TextFeatures(
        csr_array((len(photo_features), 0), dtype=np.float32), unit_length(photo_features)
    )


def _rows(features: TextFeatures) -> Rows:
    has_words, has_vectors = features.ngrams.shape[1] > 0, features.sentences.shape[1] > 0
    share = np.float32(NGRAM_SHARE if has_words and has_vectors else has_words)
    return Rows(features.ngrams * share**0.5, features.sentences * (1 - share) ** 0.5)


@dataclass
class _Examples:
    features: TextFeatures
    labels: np.ndarray
    weights: np.ndarray | None = None

    def __post_init__(self) -> None:
        self.landmarks = Landmarks.of(_rows(self.features))

    @staticmethod
    def of(arrays: Arrays) -> _Examples:
        features = TextFeatures(sparse_of(arrays), arrays["vectors"].astype(np.float32))
        return _Examples(features, arrays["labels"], arrays.get("weights"))

    def arrays(self) -> Arrays:
        own = {"vectors": self.features.sentences.astype(np.float16), "labels": self.labels}
        weights = {} if self.weights is None else {"weights": self.weights}
        return sparse_arrays(self.features.ngrams) | own | weights

    def take(self, rows: np.ndarray) -> _Examples:
        features = TextFeatures(self.features.ngrams[rows], self.features.sentences[rows])
        return _Examples(features, self.labels[rows])

    def fit(self, targets: np.ndarray, ridge: float) -> None:
        from scipy.linalg import solve

        kernel = self.landmarks.kernel(_rows(self.features))
        kernel[np.diag_indices_from(kernel)] += ridge
        self.weights = solve(kernel, targets.astype(np.float32), assume_a="pos")

    def scores(self, features: TextFeatures, class_count: int) -> np.ndarray:
        assert self.weights is not None
        scores = self.landmarks.kernel(_rows(features)) @ self.weights
        return np.pad(scores, ((0, 0), (0, class_count - scores.shape[1])))
