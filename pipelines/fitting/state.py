"""What one stage hands to the next, as RUN/level1.json and RUN/level2.json."""

from typing import ClassVar

from pydantic import BaseModel

from features.index import EvidenceChoice
from pipelines.members import AnyMember
from pipelines.members.plan import Plan
from pipelines.members.protocol import Curve, Member
from pipelines.members.training_set import FittedText, FittedTrunk, TrainingSet
from pipelines.model.card import LayerCard, ModelCard
from pipelines.model.migrations import LEVEL1_MIGRATIONS, LEVEL2_MIGRATIONS
from taxostack_core.config import Config
from taxostack_core.data.items import Items
from taxostack_core.data.labels import Rename
from taxostack_core.data.modalities import MODALITIES, NUMBERS, PHOTOS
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
    text: FittedText | None = None
    # The commonest first.
    modalities: tuple[str, ...] = (PHOTOS,)
    members: list[FittedMember]
    notes: list[str]
    placeholders: tuple[int, ...] = ()
    # The index of the earlier model whose unrecorded additions this level 1 was found to have.
    includes: str = ""
    # Those that its classes have been through.
    renames: tuple[Rename, ...] = ()

    @staticmethod
    def of(run: Run) -> Level1:
        return Level1.migrated(run.recorded("level1", "python -m pipelines.level1"))

    @property
    def cards(self) -> list[Member]:
        return [member.card for member in self.members]

    def training_set(self, run: Run) -> TrainingSet:
        items = Items.load(run, self.items)
        return TrainingSet(run, self.config, self.plan, items, self.trunks, text=self.text)

    def of_modality(self, name: str) -> Level1:
        """As the stack of that modality meets it. All but the commonest get a small one."""
        place, stack = self.modalities.index(name), self.config.stack
        if place:
            count = int(name != NUMBERS)
            stack = stack.changed(
                level2=stack.level2[:count], level3=stack.level3[:count], routes="joint"
            )
        own = {
            "modalities": (name,),
            "members": [m for m in self.members if m.card.needs in MODALITIES[name]],
            "plan": self.plan.model_copy(update={"stack_items": self.plan.stack_items_of(place)}),
            "config": self.config.model_copy(update={"stack": stack}),
        }
        return self.model_copy(update=own)

    def require_source_of(self, card: ModelCard) -> None:
        if card.added_items:
            raise UserError(
                "The model has items from `add` that its fit lacks. Run `taxostack fit` again "
                "first, which includes them."
            )
        names = {name for decider in card.deciders.values() for name in decider.stack.weights}
        if [member for member in card.members if member.name in names] != self.cards:
            raise UserError("The run's last fit did not finish. Run it again first.")


class FittedLayer(BaseModel):
    """Which learners of level 2 there was time for."""

    layer: LayerCard | None
    notes: list[str]


class Level2(StoredCard):
    """A layer for each modality. `level1` is a digest of the record that they met."""

    migrations: ClassVar[dict[int, Migration]] = LEVEL2_MIGRATIONS
    level1: str
    layers: dict[str, FittedLayer]
