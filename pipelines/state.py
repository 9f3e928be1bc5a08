"""What one stage hands to the next, as RUN/level1.json and RUN/level2.json."""

from pathlib import Path

import numpy as np
from pydantic import BaseModel

from pipelines.card import LayerCard, Members, ModelCard
from taxostack_core.config import Backbone, Config, Network
from taxostack_core.errors import UserError
from taxostack_core.run_store import Run
from taxostack_core.storage import read_arrays, write_arrays
from taxostack_core.topk import TopK


class Plan(BaseModel):
    """Times are estimates in seconds."""

    trunks: list[Backbone] = []
    trunk_seconds: list[float] = []
    networks: list[Network] = []
    stack_items: int
    stack_seconds: float = 0
    # The time limit, less what a slow download took of it.
    seconds: float | None = None

    def name_of(self, spec: Backbone) -> str:
        """Those that differ in more than their backbone and size are numbered."""
        is_tuned = isinstance(spec, Network)
        alike = [s for s in (self.networks if is_tuned else self.trunks) if s.title == spec.title]
        name, place = f"tuned {spec.title}" if is_tuned else spec.title, alike.index(spec)
        return f"{name} ({place + 1})" if place else name


class Pseudo(BaseModel):
    """`cases` is a file of pseudo-labelled items for level 2 or 3."""

    level: int
    cases: str


class Level1(BaseModel):
    """Files are named relative to RUN/units."""

    config: Config
    plan: Plan
    items: str
    members: Members
    # For each trunk, its unit.
    features: dict[str, str] = {}
    # For each member that has them, its held-out photo scores in each view.
    scores: dict[str, list[str]] = {}
    # For each similarity space, one file, or one for each block of the folds and a last for all.
    vectors: dict[str, list[str]] = {}
    curves: dict[str, list[dict[str, float]]] = {}
    notes: list[str] = []
    placeholders: tuple[int, ...] = ()
    # The memory of the earlier model whose unrecorded additions this level 1 was found to have.
    includes: str = ""
    pseudo: Pseudo | None = None

    @staticmethod
    def of(run: Run) -> "Level1":
        return Level1.model_validate(run.recorded("level1", "python -m pipelines.level1"))

    def require_source_of(self, card: ModelCard) -> None:
        if card.added_items:
            raise UserError(
                "The model has items from `add` that its fit lacks. Run `taxostack fit` again "
                "first, which includes them."
            )
        if card.members.as_fitted() != self.members:
            raise UserError("The run's last fit did not finish. Run it again first.")


class Level2(BaseModel):
    # The digest of the level 1 that this was fitted on.
    level1: str
    layer: LayerCard | None
    notes: list[str]


def write_scores(path: Path, scores: TopK) -> None:
    write_arrays(path, vars(scores))


def read_scores(path: Path) -> TopK:
    return TopK(**read_arrays(path))


def read_vectors(path: Path) -> np.ndarray:
    return np.load(path, mmap_mode="r")


def relative(run: Run, path: Path) -> str:
    return path.relative_to(run.units).as_posix()
