"""What model.json says about a classifier. Changing these types changes the stored format."""

from typing import Any, ClassVar, Literal

from pydantic import BaseModel

from features.corrections import Corrections
from features.memory import Memory
from stacking.policy import Policy
from taxostack_core.config import Columns, EvidenceSettings, Routes
from taxostack_core.graph import Graph
from taxostack_core.model_folder import Migration, Parts, StoredCard
from taxostack_core.taxonomy import Taxonomy

EMBEDDING = "embedding"
SELF_TRAINED = "self-trained"


class TrunkCard(BaseModel):
    """The projection gives `width` features for heads, followed by the photo's looks."""

    graph: Graph
    projection_part: str
    width: int


class HeadCard(BaseModel):
    """`moments_part` lets `add` refit it. The embedding has none: it votes by neighbours."""

    trunks: list[str]
    part: str
    moments_part: str | None = None
    temperature: float = 1


class Members(BaseModel):
    """`side` is that of the squares which photos are decoded to."""

    side: int
    trunks: dict[str, TrunkCard] = {}
    heads: dict[str, HeadCard] = {}
    networks: dict[str, Graph] = {}
    outside: list[str] = []

    @property
    def names(self) -> list[str]:
        return [*self.heads, *self.networks, *self.outside]

    @property
    def exits(self) -> list[str]:
        """The heads that may answer alone, cheapest first."""
        return list(self.trunks)[: min(2, len(self.names) - 1)]

    def as_fitted(self) -> "Members":
        """Without those that pseudo-labels trained."""
        kept = {
            kind: {n: card for n, card in getattr(self, kind).items() if SELF_TRAINED not in n}
            for kind in ("heads", "networks")
        }
        return self.model_copy(update=kept)


class LayerCard(BaseModel):
    columns: list[str]
    learner_part: dict[str, str]
    weights: dict[str, float] = {}


class StackCard(BaseModel):
    weights: dict[str, float]
    routes: Routes
    rates_part: str
    level2: LayerCard | None = None
    level3: LayerCard | None = None
    # Members without held-out scores, which the trees have never met.
    trained_once: list[str] = []


class SelfTrained(BaseModel):
    """The stack as pseudo-labels retrained it. Its `layer` may change answers that are in doubt."""

    stack: StackCard
    layer: str


class Estimate(BaseModel):
    accuracy: float
    low: float
    high: float


class Summary(BaseModel):
    """Held-out figures; each list has a value for each of `views`."""

    items: int
    views: list[str]
    layers: dict[str, list[float]]
    expected: list[Estimate]
    notes: list[str]


class Student(BaseModel):
    graph: Graph
    held_out_part: str


def _from_format_1(card: dict[str, Any]) -> dict[str, Any]:
    return card | {"has_unrecorded_items": bool(card.get("added_items"))}


class ModelCard(StoredCard):
    migrations: ClassVar[dict[int, Migration]] = {1: _from_format_1}

    kind: Literal["classifier"] = "classifier"
    labels: list[str]
    paths: list[tuple[str, ...]]
    columns: Columns
    members: Members
    evidence: EvidenceSettings
    memory_part: str
    stack: StackCard
    policy: Policy
    held_out_part: str
    # Items less close than this to every training photo are unlike anything seen.
    least_closeness: float
    thumbnails_part: str | None = None
    # The hashes of photos that count as absent.
    placeholders: tuple[int, ...] = ()
    # What `add` brought since the fit. Its classes are the last ones.
    added_classes: int = 0
    added_items: int = 0
    # Whether some of that is in no run's record, so that a fit could not replay it.
    has_unrecorded_items: bool = False
    corrections_part: str | None = None
    self_trained: SelfTrained | None = None
    student: Student | None = None
    summary: Summary

    @property
    def taxonomy(self) -> Taxonomy:
        return Taxonomy(tuple(self.labels), tuple(self.paths))

    def memory(self, parts: Parts) -> Memory:
        return Memory.from_arrays(parts.arrays(self.memory_part), self.evidence)

    def corrections(self, parts: Parts) -> Corrections:
        return Corrections(**(parts.arrays(self.corrections_part) if self.corrections_part else {}))
