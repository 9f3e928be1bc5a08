"""What every member scores."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from features.neighbours import Bank
from pipelines.members.runtime import Runtime
from pipelines.members.text import TextFeatures
from taxostack_core.data.batches import Batch
from taxostack_core.data.catalog import Catalog
from taxostack_core.data.modalities import Has
from taxostack_core.numeric import ragged
from taxostack_core.numeric.ngrams import Sparse
from taxostack_core.numeric.onnx_runner import Encoder
from taxostack_core.numeric.row_sources import ByRow
from taxostack_core.numeric.topk import TopK
from taxostack_core.numeric.vectors import unit_length
from taxostack_core.store.graph import Graph


@dataclass(frozen=True)
class MemberInputs:
    """Some items, and the parts of the model that members share.

    `photo` gives each of the catalogue's photos its row in `hashes`, `pixels` and `trunk_outputs`.
    The `outside` scores, features and appearance have a row for each of those photos.
    """

    runtime: Runtime
    banks: dict[str, Bank]
    catalog: Catalog
    photo: np.ndarray
    hashes: np.ndarray
    pixels: ByRow
    outside: dict[str, TopK]
    # For photos that are scored more than once. Without them, the trunks run.
    trunk_outputs: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(
        cls, batch: Batch, runtime: Runtime, banks: dict[str, Bank], outside: dict[str, TopK]
    ) -> Self:
        """`outside` covers the whole catalogue that the batch is from."""
        own = {name: scores[batch.rows] for name, scores in outside.items()}
        return cls(runtime, banks, batch.catalog, batch.photo, batch.hashes, batch.pixels, own)

    def take(self, items: np.ndarray) -> Self:
        if np.array_equal(items, np.arange(len(self.catalog))):
            return self
        rows = ragged.select(self.catalog.offsets, items)[1]
        own = {name: scores[rows] for name, scores in self.outside.items()}
        return replace(self, catalog=self.catalog.take(items), photo=self.photo[rows], outside=own)

    def only(self, parts: Has) -> Self:
        photo = self.photo if Has.PHOTOS in parts else self.photo[:0]
        return replace(self, catalog=self.catalog.only(parts), photo=photo)

    @cached_property
    def ngrams(self) -> Sparse:
        return self.runtime.text.ngrams(self.catalog.details)

    @cached_property
    def text(self) -> TextFeatures:
        return TextFeatures(self.ngrams, self.runtime.text.sentences(self.catalog.details))

    @cached_property
    def name_scores(self) -> TopK:
        return self.runtime.text.name_scores(self.text)

    def run(self, graph: Graph, reduce: Encoder) -> np.ndarray:
        return self.runtime.outputs(graph, reduce, self.hashes, self.pixels, self.photo)

    def trunk(self, name: str) -> np.ndarray:
        if name in self.trunk_outputs:
            return self.trunk_outputs[name][self.photo]
        return self.run(self.runtime.trunks[name].graph, self.runtime.projection(name))

    def features(self, trunks: Iterable[str]) -> np.ndarray:
        return np.hstack([self.trunk(t)[:, : self.runtime.trunks[t].width] for t in trunks])

    def appearance(self) -> np.ndarray:
        name, first = next(iter(self.runtime.trunks.items()))
        return unit_length(self.trunk(name)[:, first.width :])
