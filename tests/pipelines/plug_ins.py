"""A member, a head and an evidence source that the product does not have."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from features.columns import increasing
from features.sources.protocol import EvidenceSource
from pipelines.members.protocol import Member, MemberFit, MemberJob
from stacking.heads.protocol import Head, HeadFit
from taxostack_core.numeric.topk import TopK


class BrandMember(Member, frozen=True):
    """The commonest class of an item's brand. It has nothing to say about an unknown brand."""

    scores_items: ClassVar[bool] = True
    kind: str = "brand"
    commonest: dict[str, int]

    @classmethod
    def jobs(cls, data):
        brands = data.items.catalog.columns.brand
        yield MemberJob("brand", partial(cls._fit, data, brands), inputs=brands.tolist())

    @classmethod
    def _fit(cls, data, brands, deadline):
        labels, folds = data.items.catalog.labels, data.items.folds

        def fitted(rows):
            names = sorted(set(brands[rows]) - {""})
            commonest = {n: np.bincount(labels[rows & (brands == n)]).argmax() for n in names}
            return cls(name="brand", commonest=commonest)

        scores = [TopK.empty(len(labels)) for _ in range(folds.views)]
        for view, _, held in folds.blocks():
            scores[view][held] = fitted(~held)._scores(brands[held])
        return MemberFit(fitted(labels >= 0), scores)

    def score(self, inputs):
        return self._scores(inputs.catalog.columns.brand)

    def _scores(self, brands):
        top = TopK.empty(len(brands))
        top.classes[:, 0] = [self.commonest.get(brand, -1) for brand in brands]
        top.scores[:, 0] = top.classes[:, 0] >= 0
        return top


class NearestMean(Head):
    def fit(self, data, left_out):
        features, of_class = data.features[data.rows], np.eye(data.class_count)[data.labels]
        for out in left_out:
            sums = of_class[~out].T @ features[~out].astype(np.float32)
            means = sums / np.maximum(of_class[~out].sum(axis=0), 1)[:, None]
            yield HeadFit({"means": means.astype(np.float32), "scale": np.ones(1, np.float32)})

    def logits(self, weights, features):
        return -np.square(features[:, None] - weights["means"]).sum(axis=2) * weights["scale"]

    def tempered(self, weights, temperature):
        return weights | {"scale": weights["scale"] / temperature}


@dataclass(frozen=True)
class ShelfEvidence(EvidenceSource):
    """How many training items on an item's shelf had the candidate class."""

    shelves: np.ndarray
    classes: np.ndarray

    @classmethod
    def fit(cls, items, labels):
        return cls(items.columns.shelf.to_numpy(int), labels)

    def columns(self, candidates, query):
        shelf = query.observed.columns.shelf.to_numpy(int)[candidates.owner]
        same = (shelf[:, None] == self.shelves) & (candidates.classes[:, None] == self.classes)
        return {"on_shelf": increasing(same.sum(axis=1))}
