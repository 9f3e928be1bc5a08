"""Asks a model's members about some items."""

from collections.abc import Iterable

import numpy as np

from features.lookup import APPEARANCE
from features.observed import Observed
from pipelines.members.inputs import MemberInputs
from pipelines.model.card import ModelCard
from taxostack_core.numeric.topk import TopK


def observe(
    card: ModelCard, inputs: MemberInputs, names: Iterable[str] = (), spaces: Iterable[str] = ()
) -> Observed:
    """With the scores of the members `names`, and the vectors of the similarity `spaces`."""
    _, first, photo = np.unique(inputs.photo, return_index=True, return_inverse=True)
    observed = Observed.of(inputs.catalog, inputs.hashes[inputs.photo], photo)
    knowing = [m for m in card.members if m.can_extend and m.name not in inputs.banks]
    for member in map(card.member, names):
        scores = member.by_photo(member.score(inputs), observed.offsets)
        if card.added_classes and knowing and not member.can_extend:
            # A member that knows the added classes speaks for this one when it sees one.
            better = knowing[-1].by_photo(knowing[-1].score(inputs), observed.offsets)
            is_added = better.best >= len(card.labels) - card.added_classes
            scores = TopK.concatenate([scores])
            scores[is_added] = better[is_added]
        observed.scores[member.name] = scores
    for space in spaces:
        vectors = inputs.appearance() if space == APPEARANCE else card.member(space).vectors(inputs)
        observed.vectors[space] = vectors[first]
    return observed
