"""What a fit has decided to train."""

from pydantic import BaseModel

from taxostack_core.config import Backbone, Network


class Plan(BaseModel):
    """The trunks and networks, and the size of the stack. Times are estimates in seconds."""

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
