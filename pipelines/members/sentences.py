"""A head on a pretrained sentence encoder's vectors."""

from collections.abc import Iterator
from functools import partial
from typing import ClassVar

import numpy as np

from pipelines.members.head import HeadMember
from pipelines.members.inputs import MemberInputs
from pipelines.members.out_of_fold import Logits, held_out_items
from pipelines.members.protocol import LabelChanges, MemberFit, MemberJob, Relabelled
from pipelines.members.runtime import Runtime
from pipelines.members.training_set import TrainingSet
from stacking.heads.discriminant import Discriminant
from stacking.heads.protocol import HeadData, HeadFit
from taxostack_core.data.modalities import Has
from taxostack_core.numeric.vectors import Affine
from taxostack_core.runtime.clock import Deadline

# Both were set on held-out listings. A name's vector is shortened, as it is only roughly an item's.
HEAD, NAME_LENGTH = Discriminant(shrinkage=0.3), 0.6
MOST_EXAMPLES = 200_000  # 300 MB of vectors.


class SentenceMember(HeadMember, frozen=True):
    """Each class's name counts as one of its examples."""

    scores_items: ClassVar[bool] = True
    kind: str = "sentences"

    @classmethod
    def jobs(cls, data: TrainingSet) -> Iterator[MemberJob]:
        if data.text and (encoder := data.text.card.encoder):
            name = f"text by {encoder.name}"
            yield MemberJob(name, partial(_fit, data, name), data.examples.key)

    def _features(self, inputs: MemberInputs) -> np.ndarray:
        return inputs.text.sentences

    def _changed_features(self, changes: LabelChanges) -> tuple[np.ndarray, Relabelled]:
        assert changes.text
        return changes.text.sentences, changes.texts

    @property
    def needs(self) -> Has:
        return Has.TEXT

    def to_onnx(self, runtime: Runtime) -> None:
        return None


def _fit(data: TrainingSet, name: str, _: Deadline) -> MemberFit:
    examples, class_count = data.examples, data.class_count
    assert examples.text
    items = examples.sample(examples.having(Has.TEXT), MOST_EXAMPLES)
    names = (NAME_LENGTH * examples.text.names.sentences).astype(np.float16)
    labels = np.append(examples.labels[items], np.arange(class_count))
    features = np.vstack([examples.sentences[items], names])
    left_out = [np.pad(held[items], (0, class_count)) for _view, held in examples.blocks()]
    known = HeadData(features, np.arange(len(labels)), labels, class_count)
    fits = HEAD.fit(known, [*left_out, np.zeros(len(labels), bool)])

    def logits_of(fit: HeadFit) -> Logits:
        head = Affine(**fit.weights)
        return lambda held: head(examples.sentences[held])

    scores, temperature = held_out_items(name, examples, Has.TEXT, map(logits_of, fits))
    card = SentenceMember(name=name, head="discriminant", trunks=[], temperature=temperature)
    return MemberFit(card.storing(next(fits), data.run.parts), scores)
