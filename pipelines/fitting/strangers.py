"""What the blend says of items whose class was held out whole."""

from dataclasses import replace

import numpy as np

from features.index import LabelIndex
from features.lookup import APPEARANCE, Lookup
from features.observed import Observed
from pipelines.model.card import Blend
from pipelines.model.evidence import blend, with_familiarity
from stacking.policy import Answer
from stacking.strangers import without_class
from taxostack_core.data.folds import whole_classes
from taxostack_core.numeric import ragged
from taxostack_core.numeric.topk import TopK

MOST_STRANGERS = 2_000  # A handful of slopes need no more.
ROWS_AT_ONCE = 256


def stranger_answers(
    observed: Observed, labels: np.ndarray, how: Blend, index: LabelIndex
) -> Answer:
    """A member that was too dear to fit without the class only has its score taken out."""
    items = np.flatnonzero(np.any(whole_classes(labels, len(index.taxonomy)), axis=0))
    items = (
        items[ragged.sample_evenly(labels[items], MOST_STRANGERS)] if len(items) else np.arange(1)
    )
    observed = observed.take(items)
    classes, neighbours = labels[items].repeat(np.diff(observed.offsets)), {}
    scores = {name: without_class(top, classes) for name, top in observed.scores.items()}
    top = blend(replace(observed, scores=scores), how, index.taxonomy).pooled(observed.offsets)
    if bank := index.banks.get(APPEARANCE):
        vectors, parts = (
            observed.vectors[APPEARANCE][observed.photo],
            ragged.slices(len(classes), ROWS_AT_ONCE),
        )
        neighbours[APPEARANCE] = TopK.concatenate(
            [bank.look_up_without(vectors[r], classes[r]) for r in parts]
        )
    return with_familiarity(top, Lookup(observed.offsets, TopK.empty(len(classes)), neighbours))
