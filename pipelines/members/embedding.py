"""An ArcFace embedding of the frozen features, as a member that votes by neighbours.

It is trained afresh for each fold, so no item is ever placed by a map that knew its label.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from features.neighbours import Bank, votes
from pipelines.members.inputs import MemberInputs
from pipelines.members.protocol import Member, MemberFit, MemberJob
from pipelines.members.training_set import TrainingSet
from taxostack_core.numeric.topk import TopK
from taxostack_core.numeric.vectors import Affine, unit_length
from taxostack_core.runtime.clock import Deadline
from taxostack_core.runtime.progress import progress

EMBEDDING = "embedding"


class EmbeddingMember(Member, frozen=True):
    """`part` maps the features of `trunks` into a space whose bank the label index keeps."""

    kind: str = "embedding"
    trunks: list[str]
    part: str

    @classmethod
    def jobs(cls, data: TrainingSet) -> Iterator[MemberJob]:
        if data.config.embedding:
            inputs = {name: data.trunks[name].unit for name in data.strong_trunks}, data.config.seed
            yield MemberJob(EMBEDDING, partial(_fit, data), inputs)

    def score(self, inputs: MemberInputs) -> TopK:
        return votes(inputs.banks[self.name].look_up(self.vectors(inputs)))

    def vectors(self, inputs: MemberInputs) -> np.ndarray:
        return unit_length(Affine(**inputs.runtime.arrays(self.part))(inputs.features(self.trunks)))

    @property
    def can_extend(self) -> bool:
        """Its bank learns."""
        return True


def _fit(data: TrainingSet, _: Deadline) -> MemberFit:
    from cnn.devices import pick_device
    from cnn.metric import TEACHER_WIDTH, fit_arcface_projection

    rows, features, scores = data.rows, data.features(data.strong_trunks), data.empty_scores()
    blocks, maps = [*data.blocks(), (0, np.zeros(len(rows.photo), bool))], []
    settings = TEACHER_WIDTH, pick_device(data.config.device), data.config.seed

    def embedded(projection: Affine) -> np.ndarray:
        return unit_length(projection.in_chunks(features)).astype(np.float16)

    with progress("Embedding", len(blocks)) as advance:
        for view, held in blocks:
            known = rows.distinct(~held)
            photo, labels = rows.photo[known], rows.labels[known]
            maps.append(fit_arcface_projection(features[photo], labels, *settings))
            bank = Bank.sample(vectors := embedded(maps[-1]), photo, labels, known)
            scores[view][np.flatnonzero(held)] = votes(bank.look_up(vectors[rows.photo[held]]))
            advance(1)
    part = data.run.parts.put_arrays(vars(maps[-1]))
    card = EmbeddingMember(name=EMBEDDING, trunks=data.strong_trunks, part=part)
    return MemberFit(card, scores, map(embedded, maps))
