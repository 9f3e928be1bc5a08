"""What one stage hands to the next, as RUN/level1.json and RUN/level2.json."""

from typing import ClassVar

from pydantic import BaseModel

from features.index import EvidenceChoice
from pipelines.members import AnyMember
from pipelines.members.plan import Plan
from pipelines.members.protocol import Curve, Member
from pipelines.members.training_set import FittedTrunk, TrainingSet
from pipelines.model.card import LayerCard, ModelCard
from pipelines.model.migrations import LEVEL1_MIGRATIONS
from taxostack_core.config import Config
from taxostack_core.data.items import Items
from taxostack_core.errors import UserError
from taxostack_core.store.model_folder import Migration, StoredCard
from taxostack_core.store.run_store import Run


class FittedMember(BaseModel):
    """A MemberFit as the run stores it. Files are named relative to RUN/units."""

    card: AnyMember
    scores: list[str] = []
    vectors: list[str] = []
    curve: Curve = []
    is_partial: bool = False


class Level1(StoredCard):
    """All that level 1 decided and fitted. `items` names the unit that holds the items."""

    migrations: ClassVar[dict[int, Migration]] = LEVEL1_MIGRATIONS

    config: Config
    plan: Plan
    evidence: EvidenceChoice
    items: str
    trunks: dict[str, FittedTrunk]
    members: list[FittedMember]
    notes: list[str]
    placeholders: tuple[int, ...] = ()
    # The index of the earlier model whose unrecorded additions this level 1 was found to have.
    includes: str = ""

    @staticmethod
    def of(run: Run) -> "Level1":
        return Level1.migrated(run.recorded("level1", "python -m pipelines.level1"))

    @property
    def cards(self) -> list[Member]:
        return [member.card for member in self.members]

    def training_set(self, run: Run) -> TrainingSet:
        return TrainingSet(run, self.config, self.plan, Items.load(run, self.items), self.trunks)

    def require_source_of(self, card: ModelCard) -> None:
        if card.added_items:
            raise UserError(
                "The model has items from `add` that its fit lacks. Run `taxostack fit` again "
                "first, which includes them."
            )
        if [member for member in card.members if member.name in card.stack.weights] != self.cards:
            raise UserError("The run's last fit did not finish. Run it again first.")


class Level2(BaseModel):
    """Which learners there was time for. `level1` is a digest of the record that they met."""

    level1: str
    layer: LayerCard | None
    notes: list[str]
