"""What model.json says about a classifier. Changing these types changes the stored format."""

from typing import ClassVar, Literal

from pydantic import BaseModel

from features.corrections import Corrections
from features.index import EvidenceChoice, LabelIndex
from pipelines.members import AnyMember
from pipelines.members.network import NetworkMember
from pipelines.members.outside import OutsideMember
from pipelines.members.protocol import Member
from pipelines.members.runtime import TrunkCard
from pipelines.members.text import TextCard
from pipelines.model.history import START, Position
from pipelines.model.migrations import CARD_MIGRATIONS
from pipelines.report.summary import Summary, summary_text
from stacking.policy import Policy
from stacking.product import Product
from taxostack_core.config import ColumnNames, DetailColumns, Routes
from taxostack_core.data.labels import Rename
from taxostack_core.data.modalities import PHOTOS, Modality
from taxostack_core.data.taxonomy import Taxonomy
from taxostack_core.store.model_folder import Migration, Parts, StoredCard

SELF_TRAINED, STUDENT = "self-trained", "student"


class LayerCard(BaseModel):
    """One level of trees. Without `weights`, its learners are averaged."""

    columns: list[str]
    learner_part: dict[str, str]
    weights: dict[str, float] = {}


class Blend(BaseModel):
    """Each member's name and weight, in a mean or else in the `product`."""

    weights: dict[str, float]
    product: Product | None = None


class StackCard(Blend):
    """The blend, and the levels above it."""

    routes: Routes
    rates_part: str | None
    level2: LayerCard | None = None
    level3: LayerCard | None = None
    # Members without held-out scores, which the trees have never met.
    trained_once: list[str] = []


class SelfTrained(BaseModel):
    """The stack as pseudo-labels retrained it. Its `layer` may change answers that are in doubt."""

    stack: StackCard
    layer: str


class Student(BaseModel):
    """One small network that answers in place of the stack."""

    member: NetworkMember
    held_out_part: str


class Decider(BaseModel):
    """What answers the items of one modality, from the members that can score them."""

    stack: StackCard
    policy: Policy
    # None in a model that was started without labels.
    held_out_part: str | None
    # Items less close than this to every training photo are unlike anything seen.
    least_closeness: float
    # From calibration inputs to the log odds that an item's class is one of the model's.
    known_class: list[float] | None
    self_trained: SelfTrained | None = None
    # From this confidence on, the text of an item with photos answers by itself.
    text_exit: float | None = None


class ModelCard(Decider, StoredCard):
    """A whole classifier, apart from the files that it names.

    It is itself the Decider of its commonest `modality`, and the `fallbacks` answer other items.
    """

    migrations: ClassVar[dict[int, Migration]] = CARD_MIGRATIONS

    kind: Literal["classifier"] = "classifier"
    labels: list[str]
    paths: list[tuple[str, ...]]
    columns: ColumnNames
    details: DetailColumns
    # Of the squares that photos are decoded to.
    side: int
    trunks: dict[str, TrunkCard]
    text: TextCard | None
    members: list[AnyMember]
    evidence: EvidenceChoice
    index_part: str
    modality: Modality
    fallbacks: dict[Modality, Decider]
    thumbnails_part: str | None = None
    # The hashes of photos that count as absent.
    placeholders: tuple[int, ...] = ()
    # What `add` brought since the fit. Its classes are the last ones.
    added_classes: int = 0
    added_items: int = 0
    # Whether some of that is in no run's record, so that a fit could not replay it.
    has_unrecorded_items: bool = False
    corrections_part: str | None = None
    # How much of its run's history it has learnt. After a merge, `labels` has repeats.
    position: Position = START
    renames: tuple[Rename, ...] = ()
    student: Student | None = None
    summary: Summary

    @property
    def taxonomy(self) -> Taxonomy:
        return Taxonomy(tuple(self.labels), tuple(self.paths), self.renames)

    @property
    def deciders(self) -> dict[str, Decider]:
        return {self.modality: self, **self.fallbacks}

    @property
    def reads_photos(self) -> bool:
        return PHOTOS in self.deciders

    @property
    def outside_names(self) -> list[str]:
        return [member.name for member in self.members if isinstance(member, OutsideMember)]

    def name_classes(self, taxonomy: Taxonomy) -> None:
        self.labels, self.paths = list(taxonomy.labels), list(taxonomy.paths)
        self.renames = taxonomy.renames

    def member(self, name: str) -> Member:
        if self.student and name == STUDENT:
            return self.student.member
        return next(member for member in self.members if member.name == name)

    def index(self, parts: Parts) -> LabelIndex:
        return LabelIndex.from_arrays(parts.arrays(self.index_part), self.taxonomy, self.evidence)

    def corrections(self, parts: Parts) -> Corrections:
        return Corrections(**(parts.arrays(self.corrections_part) if self.corrections_part else {}))


def summary_table(card: ModelCard) -> str:
    return summary_text(card.summary, card.policy.layer)
