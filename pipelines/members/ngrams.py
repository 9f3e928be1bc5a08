"""Linear SVMs on character and word n-grams, in any language and with nothing pretrained."""

from collections.abc import Iterator
from functools import partial
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from pipelines.members.inputs import MemberInputs
from pipelines.members.out_of_fold import Logits, held_out_items
from pipelines.members.protocol import LabelChanges, Member, MemberFit, MemberJob
from pipelines.members.training_set import TrainingSet
from stacking.sparse_svm import SparseLinear, fit_svms
from taxostack_core.data.modalities import Has
from taxostack_core.numeric.ngrams import sparse_arrays, sparse_of
from taxostack_core.numeric.topk import TopK
from taxostack_core.numeric.vectors import top_of_softmax
from taxostack_core.runtime.clock import Deadline
from taxostack_core.store.files import Arrays
from taxostack_core.store.model_folder import Parts

NAME = "n-grams"
MOST_EXAMPLES = 200_000  # Up to 400 MB of n-grams, and twice that while a fit copies them.


class NgramMember(Member, frozen=True):
    """Each class's name counts as one of its examples."""

    scores_items: ClassVar[bool] = True
    learns_pseudo_labels: ClassVar[bool] = True
    kind: str = "ngrams"
    temperature: float
    part: str = ""

    @classmethod
    def jobs(cls, data: TrainingSet) -> Iterator[MemberJob]:
        if data.text and data.plan.ngram_head:
            yield MemberJob(NAME, partial(_fit, data), data.examples.key)

    def score(self, inputs: MemberInputs) -> TopK:
        margins = inputs.runtime.built(self.part, _linear)(inputs.ngrams)
        return top_of_softmax(margins / np.float32(self.temperature))

    @property
    def needs(self) -> Has:
        return Has.TEXT

    @property
    def is_cheap(self) -> bool:
        return True

    @property
    def can_extend(self) -> bool:
        return True

    def extend(self, changes: LabelChanges, parts: Parts) -> Self:
        """A label that is taken back is its item's strongest rival, and so is pushed down."""
        assert changes.text
        gained = np.flatnonzero(changes.texts.sign > 0)
        rows, labels = changes.text.ngrams[gained], changes.texts.labels[gained]
        linear = _linear(parts.arrays(self.part))
        return self.storing(linear.extended(rows, labels, changes.class_count), parts)

    def storing(self, linear: SparseLinear, parts: Parts) -> Self:
        part = parts.put_arrays(sparse_arrays(linear.weights) | {"bias": linear.bias})
        return self.model_copy(update={"part": part})


def _linear(arrays: Arrays) -> SparseLinear:
    return SparseLinear(sparse_of(arrays), arrays["bias"])


def _fit(data: TrainingSet, _: Deadline) -> MemberFit:
    from scipy.sparse import vstack

    examples, class_count = data.examples, data.class_count
    assert examples.text
    items, names = examples.sample(examples.having(Has.TEXT), MOST_EXAMPLES), examples.text.names
    rows = vstack([examples.ngrams(items), names.ngrams], "csr")
    labels = np.append(examples.labels[items], np.arange(class_count))
    pairs = pd.DataFrame({"text": examples.details.keys[items], "label": examples.labels[items]})

    def fit(known: np.ndarray) -> SparseLinear:
        distinct = pairs[known].drop_duplicates().index
        chosen = np.append(distinct, len(items) + np.arange(class_count))
        return fit_svms(rows[chosen], labels[chosen], class_count)

    def logits_of(linear: SparseLinear) -> Logits:
        return lambda held: linear(examples.ngrams(held))

    fits = (logits_of(fit(~held[items])) for _view, held in examples.blocks())
    scores, temperature = held_out_items(NAME, examples, Has.TEXT, fits)
    card = NgramMember(name=NAME, temperature=temperature)
    return MemberFit(card.storing(fit(np.ones(len(items), bool)), data.run.parts), scores)
