"""Kernel ridge regression on frozen features. It suits classes that have several looks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from stacking.heads.protocol import Head, HeadData, HeadFit
from stacking.kernel_ridge import LANDMARKS, MOST_EXAMPLES, Landmarks, Rows, ridge_weights
from taxostack_core.numeric import ragged
from taxostack_core.numeric.vectors import unit_length
from taxostack_core.store.files import Arrays


@dataclass(frozen=True)
class KernelHead(Head):
    """The ridge was set on held-out items of four data sets."""

    is_dear: ClassVar[bool] = True
    ridge: float = 0.1

    def fit(self, data: HeadData, left_out: Sequence[np.ndarray]) -> Iterator[HeadFit]:
        from scipy.sparse import csr_array

        kept = ragged.sample_evenly(data.labels, MOST_EXAMPLES)
        rows, labels = data.rows[kept], data.labels[kept]
        marks = ragged.sample(len(rows), LANDMARKS)
        landmarks = Landmarks.of(_rows(data.features[rows[marks]]))
        kernel = np.empty((len(rows), len(marks)), np.float32)
        for part in ragged.slices(len(rows), 2048):
            kernel[part] = landmarks.kernel(_rows(data.features[rows[part]]))
        entries = np.ones(len(rows), np.float32), (np.arange(len(rows)), labels)
        targets = csr_array(entries, shape=(len(rows), data.class_count))
        for weights in ridge_weights(
            kernel, marks, targets, (out[kept] for out in left_out), self.ridge
        ):
            yield HeadFit({"landmarks": landmarks.dense, "weight": weights})

    def logits(self, weights: Arrays, features: np.ndarray) -> np.ndarray:
        return Landmarks(None, weights["landmarks"]).kernel(_rows(features)) @ weights["weight"]

    def tempered(self, weights: Arrays, temperature: float) -> Arrays:
        return weights | {"weight": weights["weight"] / np.float32(temperature)}


def _rows(features: np.ndarray) -> Rows:
    return Rows(None, unit_length(features.astype(np.float32)))
