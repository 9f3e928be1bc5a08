"""The kinds of level-1 member, in the order in which they are fitted."""

from typing import Annotated, Any

from pydantic import BeforeValidator, SerializeAsAny

from pipelines.members.class_names import ClassNameMember
from pipelines.members.embedding import EmbeddingMember
from pipelines.members.head import HeadMember
from pipelines.members.kernel import KernelMember
from pipelines.members.network import NetworkMember
from pipelines.members.ngrams import NgramMember
from pipelines.members.numbers import NumberMember
from pipelines.members.outside import OutsideMember
from pipelines.members.protocol import Member
from pipelines.members.sentences import SentenceMember
from pipelines.members.starter import StarterMember

MEMBERS: dict[str, type[Member]] = {
    "numbers": NumberMember,
    "names": ClassNameMember,
    "sentences": SentenceMember,
    "ngrams": NgramMember,
    "kernel": KernelMember,
    "head": HeadMember,
    "embedding": EmbeddingMember,
    "network": NetworkMember,
    "outside": OutsideMember,
    "starter": StarterMember,
}


def _of_its_kind(card: Any) -> Any:
    if isinstance(card, dict) and card.get("kind") not in MEMBERS:
        raise ValueError(f"unknown kind of member '{card.get('kind')}'")
    return MEMBERS[card["kind"]].model_validate(card) if isinstance(card, dict) else card


AnyMember = Annotated[SerializeAsAny[Member], BeforeValidator(_of_its_kind)]
