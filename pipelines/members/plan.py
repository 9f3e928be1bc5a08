"""What a fit has decided to train."""

from pydantic import BaseModel

from taxostack_core.config import Backbone, Network

# Enough for the one learner that a modality other than the commonest has.
FALLBACK_ITEMS = 6_000


class Plan(BaseModel):
    """The trunks, networks and text heads, and the size of the stack. Times are estimates."""

    trunks: list[Backbone] = []
    trunk_seconds: list[float] = []
    # The first ones, which only open the cascade.
    weak_trunks: int = 0
    # The last ones, which may be given up.
    spare_trunks: int = 0
    # Whether it may be extended once its trunks have run, and the seconds of those that have.
    is_open: bool = False
    spent_seconds: float = 0
    # The share of the photos that there is time for.
    kept_share: float = 1
    networks: list[Network] = []
    # Kept for them while trunks are planned.
    network_seconds: float = 0
    dear_heads: bool = False
    head_seconds: float = 0
    ngram_head: bool = True
    # The first reads text, and the second photos too.
    kernel_heads: int = 2
    text_seconds: float = 0
    stack_items: int
    stack_seconds: float = 0
    # The time limit, less what a slow download took of it.
    seconds: float | None = None
    notes: list[str] = []

    def stack_items_of(self, place: int) -> int:
        """For the model's first modality, and for each later one."""
        return min(self.stack_items, FALLBACK_ITEMS) if place else self.stack_items

    def name_of(self, spec: Backbone) -> str:
        """Those that differ in more than their backbone and size are numbered."""
        is_tuned = isinstance(spec, Network)
        alike = [s for s in (self.networks if is_tuned else self.trunks) if s.title == spec.title]
        name, place = f"tuned {spec.title}" if is_tuned else spec.title, alike.index(spec)
        return f"{name} ({place + 1})" if place else name
