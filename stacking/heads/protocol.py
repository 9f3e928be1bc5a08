"""What a kind of head does: it turns frozen features into classes, with no training loop."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from taxostack_core.numeric.row_sources import ByRow
from taxostack_core.numeric.vectors import Affine
from taxostack_core.store.files import Arrays


@dataclass(frozen=True)
class HeadData:
    """Example i has the features of row `rows[i]`, and the class `labels[i]`."""

    features: ByRow
    rows: np.ndarray
    labels: np.ndarray
    class_count: int


class HeadFit(NamedTuple):
    """`weights` predict. A head that can be extended also keeps `statistics`."""

    weights: Arrays
    statistics: Arrays | None = None


class Head(Protocol):
    """Holds settings alone. What it learns is stored by its member, and passed back to it."""

    # A dear head is fitted once, on the strong trunks together, and only if there is time.
    is_dear: ClassVar[bool] = False

    def fit(self, data: HeadData, left_out: Sequence[np.ndarray]) -> Iterator[HeadFit]:
        """One fit for each mask of examples to leave out, so that folds can share work."""

    def logits(self, weights: Arrays, features: np.ndarray) -> np.ndarray: ...

    def tempered(self, weights: Arrays, temperature: float) -> Arrays:
        """Weights whose logits are divided by the temperature."""

    def extend(self, statistics: Arrays, data: HeadData, sign: np.ndarray) -> HeadFit:
        """With further examples. One with the sign -1 takes an earlier one back."""
        raise TypeError("a head without statistics cannot be extended")

    def as_affine(self, weights: Arrays) -> Affine | None:
        """A linear head can be exported."""
        return None
