"""One kernel head on an item's n-grams, sentence vector, numbers and, if it has them, photos.

It learns what the class names leave unexplained, so a class with few items falls back on its name.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from features.sources.numbers import on_log_scale
from pipelines.members.inputs import MemberInputs
from pipelines.members.out_of_fold import Logits, held_out_items
from pipelines.members.protocol import Member, MemberFit, MemberJob
from pipelines.members.text import TextFeatures
from pipelines.members.training_set import TrainingSet
from stacking.kernel_ridge import LANDMARKS, MOST_EXAMPLES, Landmarks, Rows, ridge_weights
from taxostack_core.data.modalities import BOTH, Has
from taxostack_core.numeric import ragged
from taxostack_core.numeric.ngrams import Sparse, sparse_arrays, sparse_of
from taxostack_core.numeric.topk import TopK
from taxostack_core.numeric.vectors import top_of_softmax, unit_length
from taxostack_core.runtime.clock import Deadline
from taxostack_core.store.files import Arrays

# Each part's share of the kernel, and the names' share of a score. Set on held-out listings.
NGRAMS, SENTENCE, PHOTOS, NUMBERS = 0.5, 0.25, 0.25, 0.025
NAME_PRIOR = 0.3
RIDGE = 0.2  # Set on held-out listings and Myntra items.
# A number is coded by how near it lies to these quantiles of its column.
QUANTILES = np.linspace(0.02, 0.98, 9)


class KernelMember(Member, frozen=True):
    """Without `trunks`, it reads no photos."""

    scores_items: ClassVar[bool] = True
    learns_pseudo_labels: ClassVar[bool] = True
    kind: str = "kernel"
    trunks: list[str]
    temperature: float
    part: str

    @classmethod
    def jobs(cls, data: TrainingSet) -> Iterator[MemberJob]:
        if not data.text or not data.plan.kernel_heads:
            return
        choices: dict[str, list[str]] = {"text together": []}
        if data.plan.kernel_heads > 1 and data.trunks and BOTH in data.modalities:
            choices["text and photos together"] = data.strong_trunks
        for name, trunks in choices.items():
            inputs = data.examples.key, [data.trunks[trunk].unit for trunk in trunks]
            yield MemberJob(name, partial(_fit, data, name, trunks), inputs)

    def score(self, inputs: MemberInputs) -> TopK:
        head, catalog = inputs.runtime.built(self.part, _Head.of), inputs.catalog
        photos = [(inputs.features(self.trunks), catalog.offsets)] if self.trunks else []
        rows = _rows(inputs.text, catalog.details.numbers, head.quantiles, *photos)
        logits = _with_names(head.landmarks.kernel(rows) @ head.weights, inputs.name_scores)
        return top_of_softmax(logits / np.float32(self.temperature))

    @property
    def needs(self) -> Has:
        return _needs(self.trunks)


def _needs(trunks: list[str]) -> Has:
    return Has.TEXT | Has.PHOTOS if trunks else Has.TEXT


@dataclass(frozen=True)
class _Head:
    landmarks: Landmarks
    quantiles: np.ndarray
    weights: np.ndarray

    def arrays(self) -> Arrays:
        own = {"dense": self.landmarks.dense, "quantiles": self.quantiles, "weights": self.weights}
        return sparse_arrays(self.landmarks.sparse) | own

    @staticmethod
    def of(arrays: Arrays) -> _Head:
        landmarks = Landmarks(sparse_of(arrays), arrays["dense"])
        return _Head(landmarks, arrays["quantiles"], arrays["weights"])


def _rows(
    text: TextFeatures,
    numbers: np.ndarray,
    quantiles: np.ndarray,
    photos: tuple[np.ndarray, np.ndarray] | None = None,
) -> Rows:
    """`photos` are each photo's features, and the items' offsets among them."""
    dense = [SENTENCE**0.5 * text.sentences]
    if photos:
        summed = np.add.reduceat(photos[0].astype(np.float32), photos[1][:-1])
        dense.append(PHOTOS**0.5 * unit_length(summed))
    for values, marks in zip(on_log_scale(numbers).T, quantiles, strict=True):
        width = max(np.ptp(marks) / 6, 1e-3)
        bumps = np.exp(-np.square((np.clip(values, *marks[[0, -1]])[:, None] - marks) / width) / 2)
        # Centred, so that a missing number is like a typical one.
        centred = np.nan_to_num(unit_length(bumps - bumps.mean(axis=1, keepdims=True)))
        dense.append((NUMBERS / len(quantiles)) ** 0.5 * centred)
    return Rows(text.ngrams * np.float32(NGRAMS**0.5), np.hstack(dense, dtype=np.float32))


def _sparse(top: TopK, class_count: int) -> Sparse:
    """Classes that were added since the fit are left out."""
    from scipy.sparse import csr_array

    known = (top.classes >= 0) & (top.classes < class_count)
    entries = top.scores[known], (np.nonzero(known)[0], top.classes[known])
    return csr_array(entries, shape=(len(top), class_count))


def _with_names(residuals: np.ndarray, names: TopK) -> np.ndarray:
    return residuals + np.float32(NAME_PRIOR) * _sparse(names, residuals.shape[1]).toarray()


def _fit(data: TrainingSet, name: str, trunks: list[str], _: Deadline) -> MemberFit:
    examples, class_count, text = data.examples, data.class_count, data.examples.text
    assert text
    items = examples.sample(examples.having(_needs(trunks)), MOST_EXAMPLES)
    numbers = on_log_scale(examples.details.numbers).T
    quantiles = np.array([np.nanquantile(column, QUANTILES) for column in numbers])

    def rows_of(some: np.ndarray, features: TextFeatures) -> Rows:
        offsets, rows = ragged.select(examples.offsets, some)
        photos = [(data.features(trunks)[data.rows.photo[rows]], offsets)] if trunks else []
        return _rows(features, examples.details.numbers[some], quantiles, *photos)

    # With more items than landmarks, a repeated text would waste one.
    places = np.sort(np.unique(examples.details.keys[items], return_index=True)[1])
    places = places if len(places) > LANDMARKS else np.arange(len(items))
    marks = places[ragged.sample_evenly(examples.labels[items[places]], LANDMARKS)]
    landmarks = Landmarks.of(rows_of(items[marks], examples.features(items[marks])))

    def described(some: np.ndarray) -> tuple[np.ndarray, TopK]:
        features = examples.features(some)
        return landmarks.kernel(rows_of(some, features)), text.name_scores(features)

    features, names = np.empty((len(items), len(marks)), np.float32), TopK.empty(len(items))
    for part in ragged.slices(len(items), 2048):
        features[part], names[part] = described(items[part])
    truth = _sparse(TopK.certain(examples.labels[items]), class_count)
    targets = truth - np.float32(NAME_PRIOR) * _sparse(names, class_count)
    left_out = [held[items] for _view, held in examples.blocks()]
    fits = ridge_weights(features, marks, targets, [*left_out, np.zeros(len(items), bool)], RIDGE)

    def logits_of(weights: np.ndarray) -> Logits:
        def logits(held: np.ndarray) -> np.ndarray:
            places = np.searchsorted(items, held)
            is_at_hand = np.array_equal(items.take(places, mode="clip"), held)
            own, by_name = (features[places], names[places]) if is_at_hand else described(held)
            return _with_names(own @ weights, by_name)

        return logits

    scores, temperature = held_out_items(name, examples, _needs(trunks), map(logits_of, fits))
    head = _Head(landmarks, quantiles, next(fits))
    part_name = data.run.parts.put_arrays(head.arrays())
    card = KernelMember(name=name, trunks=trunks, temperature=temperature, part=part_name)
    return MemberFit(card, scores)
