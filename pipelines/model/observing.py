"""Asks a model's members about some items."""

from collections.abc import Iterable

import numpy as np

from features.lookup import APPEARANCE
from features.observed import Observed
from pipelines.members.inputs import MemberInputs
from pipelines.members.protocol import Member
from pipelines.model.card import ModelCard
from taxostack_core.data.modalities import Has
from taxostack_core.numeric.topk import TopK


def observe(
    card: ModelCard, inputs: MemberInputs, names: Iterable[str] = (), spaces: Iterable[str] = ()
) -> Observed:
    """With the scores of the members `names`, and the vectors of the similarity `spaces`."""
    _, first, photo = np.unique(inputs.photo, return_index=True, return_inverse=True)
    observed = Observed.of(inputs.catalog, inputs.hashes[inputs.photo], photo)
    for member in map(card.member, names):
        scores = member.by_photo(member.score(inputs), observed.offsets)
        if card.added_classes and (deputy := _deputy(card, member, inputs)):
            better = deputy.by_photo(deputy.score(inputs), observed.offsets)
            is_added = better.best >= len(card.labels) - card.added_classes
            scores = TopK.concatenate([scores])
            scores[is_added] = better[is_added]
        observed.scores[member.name] = scores
    for space in spaces:
        vectors = inputs.appearance() if space == APPEARANCE else card.member(space).vectors(inputs)
        observed.vectors[space] = vectors[first]
    return observed


def _deputy(card: ModelCard, member: Member, inputs: MemberInputs) -> Member | None:
    """One that knows the added classes speaks for a member that does not, when it sees one."""
    needs = Has.TEXT if Has.TEXT in member.needs else member.needs
    knowing = [m for m in card.members if m.can_extend and m.name not in inputs.banks]
    alike = [m for m in knowing if m.needs == needs]
    return alike[-1] if alike and not member.can_extend else None
