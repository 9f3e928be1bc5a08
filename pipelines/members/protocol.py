"""What a kind of member does: it gives photos, or whole items, five classes with probabilities.

Scores have a row for each photo of each item, or with `scores_items` for each item. A row without
classes means that the member has nothing to say, and the others then share its weight.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, Self

import numpy as np
from pydantic import BaseModel

from pipelines.members.inputs import MemberInputs
from pipelines.members.runtime import Runtime
from pipelines.members.text import TextFeatures
from pipelines.members.training_set import TrainingSet
from taxostack_core.data.modalities import Has
from taxostack_core.numeric import ragged
from taxostack_core.numeric.topk import TopK
from taxostack_core.numeric.vectors import Affine
from taxostack_core.runtime.clock import Deadline
from taxostack_core.store.graph import Graph
from taxostack_core.store.model_folder import Parts

Curve = list[dict[str, float]]


@dataclass(frozen=True)
class MemberFit:
    """`scores` has the held-out scores of each view; a member that was trained once has none.

    One more may follow, for the items of classes that were held out whole.
    """

    card: Member
    scores: list[TopK]
    # Unit vectors of the distinct photos, from each block's fit and then from the final one.
    vectors: Iterable[np.ndarray] = ()
    curve: Curve = field(default_factory=list)
    # Whether an empty row means that the item was never held out.
    is_partial: bool = False


@dataclass(frozen=True)
class MemberJob:
    """How to fit one member. It changes nothing but the run's units, and may raise OutOfTime."""

    name: str
    fit: Callable[[Deadline], MemberFit]
    # All that the fit depends on besides the photos, labels and folds. The result is cached by it.
    inputs: object = None
    # Its claim on the time that is left, beside the other jobs'. With none, it has no deadline.
    time_share: int = 0


class Relabelled(NamedTuple):
    """Labels that `add` teaches, or with the sign -1 takes back."""

    labels: np.ndarray
    sign: np.ndarray


@dataclass(frozen=True)
class LabelChanges:
    """`trunks` has features for each row of `photos`, and `text` for each row of `texts`."""

    class_count: int
    photos: Relabelled
    trunks: dict[str, np.ndarray]
    texts: Relabelled
    text: TextFeatures | None


class OnnxRecipe(NamedTuple):
    """An exported model: the sum of each graph's mapped output, through the operator `last`."""

    branches: list[tuple[Graph, Affine | None]]
    last: str


class Member(BaseModel, frozen=True):
    """A fitted member's card, as model.json stores it. Fields that end in `part` name its files."""

    # Of what its jobs leave in the run.
    version: ClassVar[int] = 2
    scores_items: ClassVar[bool] = False
    learns_pseudo_labels: ClassVar[bool] = False
    kind: str
    name: str

    @classmethod
    @abstractmethod
    def jobs(cls, data: TrainingSet) -> Iterable[MemberJob]:
        """The members of this kind that a fit should have, if any."""

    @classmethod
    def prepare(cls, data: TrainingSet, names: list[str], deadline: Deadline) -> None:
        """Before the jobs of these names run in turn: any of their work that can run at once."""

    @abstractmethod
    def score(self, inputs: MemberInputs) -> TopK: ...

    def vectors(self, inputs: MemberInputs) -> np.ndarray:
        """For a member whose fit gave vectors: one for each photo of each item."""
        raise NotImplementedError

    @property
    def needs(self) -> Has:
        """It is asked only about items that have all of this."""
        return Has.PHOTOS

    @property
    def is_cheap(self) -> bool:
        """Whether the cascade may ask it first."""
        return False

    @property
    def can_extend(self) -> bool:
        """Whether it learns the items and classes that `add` brings."""
        return False

    def extend(self, changes: LabelChanges, parts: Parts) -> Self:
        return self

    def to_onnx(self, runtime: Runtime) -> OnnxRecipe | None:
        return None

    def by_photo(self, scores: TopK, offsets: np.ndarray) -> TopK:
        return scores[ragged.owners(offsets)] if self.scores_items else scores
