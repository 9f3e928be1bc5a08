"""Keeps the queue of doubtful items up to date with the model, a second's work at a time."""

import numpy as np

from pipelines.members.inputs import MemberInputs
from pipelines.model.loaded import LoadedModel, Request, adapted
from pipelines.model.rows import UNPROVEN, Decided
from pipelines.review.order import FRONT, POOL, most_telling_first
from pipelines.review.queue import Queue
from taxostack_core.data.batches import read_batch
from taxostack_core.data.catalog import Catalog
from taxostack_core.data.modalities import Has
from taxostack_core.numeric.vectors import unit_length
from taxostack_core.runtime.clock import seconds_of

NEVER = -1
FEWEST_AT_ONCE, MOST_AT_ONCE = 16, 4_096


class Scoring:
    """Until an item's turn comes, it keeps the answer of an earlier version of the model."""

    def __init__(self, catalog: Catalog, precision: float) -> None:
        self.queue = Queue(catalog.take(np.random.default_rng(0).permutation(len(catalog))))
        self.request, self.decided = Request(precision=precision), Decided.empty(len(catalog))
        self.version, self.scored_by = 0, np.full(len(catalog), NEVER)
        self._at_once = FEWEST_AT_ONCE

    @property
    def unscored(self) -> int:
        return int(np.sum((self.scored_by == NEVER) & ~self.queue.is_done))

    def follow(self, model: LoadedModel) -> None:
        """A rename or a refit may have given the classes other codes."""
        self.model, self.usable = model, adapted(self.queue.catalog, model.card)
        codes = np.append(model.taxonomy.codes(self.queue.labels), -1).astype(np.int32)
        if not np.array_equal(codes[:-1], np.arange(len(codes) - 1)):
            self.decided.top[:] = self.decided.top.recoded(codes)
        self.queue.choices, self.queue.labels = (
            self.decided.top[np.arange(len(self.usable))],
            list(model.taxonomy.labels),
        )
        self.queue.has_choices = bool(model.card.text or model.index.class_counts.any())
        self.version += 1

    def step(self) -> bool:
        """The front of the queue, and the items scored longest ago. False if none was due."""
        due = np.flatnonzero((self.scored_by < self.version) & ~self.queue.is_done)
        if not len(due):
            return False
        oldest = due[np.argsort(self.scored_by[due], kind="stable")[: self._at_once]]
        items = np.union1d(oldest, np.intersect1d(self.queue.waiting[:FRONT], due))
        photos = np.diff(self.usable.offsets)[items].cumsum()
        items = items[: max(np.searchsorted(photos, 512), 1)]  # Their pixels are held at once.
        seconds = seconds_of(lambda: self._score(items))
        self._at_once = int(np.clip(len(items) / seconds, FEWEST_AT_ONCE, MOST_AT_ONCE))
        self._reorder()
        return True

    def _score(self, items: np.ndarray) -> None:
        card, queue, decided = self.model.card, self.queue, self.decided
        self.usable.photos.prefetch(self.usable.offsets[items[0]])
        batch = read_batch(
            self.usable.take(items), np.arange(len(items)), card.side, card.placeholders
        )
        decided.put(items, self.model.decide(batch, self.request, {}))
        self.scored_by[items] = self.version
        has, vectors = _vectors(self.model, self.model.inputs(batch, {}))
        if len(has) and vectors.shape[1] != queue.vectors.shape[1]:
            queue.vectors = np.zeros((len(queue.catalog), vectors.shape[1]), np.float16)
        if len(has):
            queue.vectors[items[batch.readable[has]]] = vectors

    def _reorder(self) -> None:
        """An item that is done keeps its reason and choices, for an undo."""
        queue = self.queue
        items = np.flatnonzero((self.scored_by != NEVER) & ~queue.is_done)
        rows = self.model.rows(queue.catalog.ids[items], self.decided.take(items), self.request)
        queue.reasons[items], queue.choices[items] = rows.reason.to_numpy(), self.decided.top[items]
        doubtful = items[rows.status.isin(["review", "broader"]).to_numpy()]
        queue.draws_at_random = bool((rows.reason == UNPROVEN).mean() > 0.5)
        queue.order = doubtful[
            most_telling_first(self.decided.top[doubtful], queue.vectors[doubtful[:POOL]])
        ]


def _vectors(model: LoadedModel, inputs: MemberInputs) -> tuple[np.ndarray, np.ndarray]:
    """The items that have a vector, by their text if the model can encode it, and those vectors."""
    needs = Has.TEXT if model.card.text and model.card.text.encoder else Has.PHOTOS
    items = np.flatnonzero(needs.within(inputs.catalog.parts))
    if not len(items) or (needs == Has.PHOTOS and not model.card.trunks):
        return items[:0], np.zeros((0, 0))
    own = inputs.take(items)
    if needs == Has.TEXT:
        return items, model.runtime.text.sentences(own.catalog.details)
    return items, unit_length(np.add.reduceat(own.appearance(), own.catalog.offsets[:-1]))
