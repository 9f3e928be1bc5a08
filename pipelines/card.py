"""What model.json says about a classifier. Changing these types changes the stored format."""

from typing import Literal

from pydantic import BaseModel

from stacking.policy import Policy
from taxostack_core.config import Columns, EvidenceSettings, Routes
from taxostack_core.graph import Graph
from taxostack_core.taxonomy import Taxonomy

EMBEDDING = "embedding"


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


class ModelCard(BaseModel):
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
    # The last so many classes came from `add`.
    added_classes: int = 0
    added_items: int = 0
    student: Student | None = None
    summary: Summary

    @property
    def taxonomy(self) -> Taxonomy:
        return Taxonomy(tuple(self.labels), tuple(self.paths))
