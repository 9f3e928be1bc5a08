"""Fits the blend to the members' held-out scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from features.observed import Observed
from pipelines.model.card import Blend
from pipelines.model.evidence import blend
from stacking.blending import SMALLEST_WEIGHT, mixture_weights
from stacking.product import fit_product
from taxostack_core.data.taxonomy import Taxonomy
from taxostack_core.numeric import ragged
from taxostack_core.numeric.topk import TopK

# A handful of weights settle long before this many.
MEAN_ITEMS, PRODUCT_ITEMS = 20_000, 4_000


@dataclass(frozen=True)
class BlendFit:
    """Held-out items with the members' scores, once for each view."""

    views: Sequence[Observed]
    labels: np.ndarray
    taxonomy: Taxonomy
    may_multiply: bool

    def on(self, known: np.ndarray) -> Blend:
        """The weighted mean. Or a product or the plain mean, where that is right more often."""
        names = list(self.views[0].scores)
        plain = Blend(weights=dict.fromkeys(names, 1 / len(names)))
        if not known.any() or len(names) == 1:
            return plain
        some = self._sample(known, MEAN_ITEMS)
        weights = mixture_weights(np.vstack([_likelihoods(v, some.labels) for v in some.views]))
        mean = Blend(weights=dict(zip(names, weights.tolist(), strict=True)))
        if not self.may_multiply:
            return mean
        some = self._sample(known, PRODUCT_ITEMS)
        return max(some._product(), mean, plain, key=some._right)

    def _sample(self, known: np.ndarray, limit: int) -> BlendFit:
        items = np.flatnonzero(known)[ragged.sample(int(known.sum()), limit)]
        return replace(self, views=[v.take(items) for v in self.views], labels=self.labels[items])

    def _product(self) -> Blend:
        """Members that earn very little are left out, so that prediction can skip them."""
        names, labels = list(self.views[0].scores), np.tile(self.labels, len(self.views))
        used = {
            name: TopK.concatenate([view.scores[name].pooled(view.offsets) for view in self.views])
            for name in names
        }
        product, weights = fit_product(list(used.values()), labels, self.taxonomy)
        used = dict(compress(used.items(), weights >= min(SMALLEST_WEIGHT, weights.max())))
        if len(used) < len(names):
            product, weights = fit_product(list(used.values()), labels, self.taxonomy)
        earned = dict(zip(used, weights.tolist(), strict=True))
        return Blend(weights=dict.fromkeys(names, 0.0) | earned, product=product)

    def _right(self, how: Blend) -> int:
        answers = (blend(view, how, self.taxonomy).pooled(view.offsets) for view in self.views)
        return sum(int((top.best == self.labels).sum()) for top in answers)


def with_members_trained_once(fitted: Blend, names: Sequence[str]) -> Blend:
    """Nothing held out can weigh such a member, so it gets an equal share."""
    known = fitted.weights
    weights = {n: (known[n] * len(known) if n in known else 1) / len(names) for n in names}
    return Blend(weights=weights, product=fitted.product)


def _likelihoods(observed: Observed, labels: np.ndarray) -> np.ndarray:
    """Items x members: the probability of the label, or NaN where a member has nothing to say."""
    sizes, starts = np.diff(observed.offsets), observed.offsets[:-1]
    given = np.column_stack([s.score_of(labels.repeat(sizes)) for s in observed.scores.values()])
    best = np.column_stack([scores.best for scores in observed.scores.values()])
    mean = np.add.reduceat(given, starts) / sizes[:, None]
    return np.where(np.maximum.reduceat(best, starts) >= 0, mean, np.nan)
