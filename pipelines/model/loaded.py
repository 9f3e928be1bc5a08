"""A model in memory, which decides batches of items."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from features.lookup import APPEARANCE
from features.observed import Observed
from pipelines.members.inputs import MemberInputs
from pipelines.members.runtime import Runtime
from pipelines.model.card import SELF_TRAINED, STUDENT, ModelCard
from pipelines.model.evidence import member_answers, members_in_use, with_familiarity
from pipelines.model.observing import observe
from pipelines.model.rows import Decided, prediction_rows
from pipelines.model.stack import StackRunner
from pipelines.model.thumbnails import thumbnail
from stacking.policy import IN_DOUBT, LAYERS, Answer, Truth, overruled
from stacking.precision import NEVER, Acceptance, supported_acceptance
from taxostack_core.config import Device
from taxostack_core.data.batches import Answered, Batch, read_batch, read_batches
from taxostack_core.data.catalog import NO_LABEL, Catalog
from taxostack_core.errors import UserError
from taxostack_core.numeric.topk import TOP, TopK
from taxostack_core.runtime.progress import say
from taxostack_core.store.files import nest
from taxostack_core.store.model_folder import ModelFolder

Outside = dict[str, TopK]


@dataclass(frozen=True)
class Request:
    """How a caller wants items answered."""

    top_k: int = 1
    precision: float | None = None
    cascade: bool = True
    student: bool = False

    def __post_init__(self) -> None:
        if not 1 <= self.top_k <= TOP:
            raise UserError(f"top-k must be from 1 to {TOP}.")
        if self.precision is not None and not 0 < self.precision < 1:
            raise UserError("The precision must lie between 0 and 1, such as 0.95.")


class LoadedModel:
    """One version of a model, whatever its folder holds later. Parts load when first needed."""

    def __init__(self, path: str | Path, device: Device = "auto") -> None:
        self.folder, card = ModelFolder.find(path).hold(ModelCard)
        self.card, self.device, self.taxonomy = card, device, card.taxonomy
        self.index, self.corrections = card.index(self.folder), card.corrections(self.folder)
        self.runtime = Runtime(card.trunks, self.folder, device)
        self.stack = StackRunner(card.stack, self.folder, self.index)
        # The same as `stack`, unless pseudo-labels retrained it.
        self.self_trained = StackRunner((card.self_trained or card).stack, self.folder, self.index)
        self.acceptance = lru_cache(64)(self._acceptance)

    def load_everything(self) -> None:
        """So that no later answer is delayed."""
        blank = Catalog.of_uploads([[thumbnail(np.zeros((8, 8, 3), np.uint8))]])
        batch = read_batch(blank, np.arange(1), self.card.side)
        for student in {False, bool(self.card.student)}:
            self.decide(batch, Request(cascade=False, student=student), {})
        observe(self.card, self.inputs(batch, {}), self.card.policy.exits)

    def batches(self, catalog: Catalog) -> Iterator[Batch]:
        return read_batches(catalog, self.card.side, self.card.placeholders)

    def inputs(self, batch: Batch, outside: Outside) -> MemberInputs:
        return MemberInputs.of(batch, self.runtime, self.index.banks, outside)

    def answer(self, catalog: Catalog, request: Request, outside: Outside) -> Iterator[Answered]:
        for batch in self.batches(catalog):
            decided = self.decide(batch, request, outside)
            yield Answered(self.rows(batch, decided, request), batch.skipped)

    def require_student(self, request: Request) -> None:
        if request.student and not self.card.student:
            raise UserError("This model has no student. `taxostack distil RUN` trains one.")

    def check(self, request: Request) -> None:
        self.require_student(request)
        if (acceptance := self.acceptance(request)) and acceptance.of_class == NEVER:
            say(
                f"The held-out items are too few, or too often wrong, to support a precision of "
                f"{request.precision:g}. Nothing is accepted."
            )

    def _acceptance(self, request: Request) -> Acceptance | None:
        if request.precision is None:
            return None
        student = self.card.student if request.student else None
        held_out = nest(self.runtime.arrays((student or self.card).held_out_part))
        top = TopK(**held_out[STUDENT if student else "cascade" if request.cascade else "full"])
        truth = Truth.stored(held_out["truth"])
        return supported_acceptance(top, truth, self.taxonomy, request.precision)

    def rows(self, batch: Batch, decided: Decided, request: Request) -> pd.DataFrame:
        return prediction_rows(
            batch.given.ids, decided, self.taxonomy, self.acceptance(request), request.top_k
        )

    def decide(self, batch: Batch, request: Request, outside: Outside) -> Decided:
        card, count, inputs = self.card, len(batch.catalog), self.inputs(batch, outside)
        decided = Decided(TopK.empty(len(batch.given)), *np.zeros((2, len(batch.given)), bool))
        if not count:
            return decided
        first_spaces = self.index.banks.keys() & {APPEARANCE}
        if request.precision or not request.student:
            lookup = self.index.look_up(observe(card, inputs, spaces=first_spaces))
            decided.is_novel[batch.readable] = lookup.closeness() < card.least_closeness

        def stacked(stack: StackRunner, layer: str, items: np.ndarray) -> TopK:
            names, known = members_in_use(stack.card.weights, stack.card.routes), lookup.take(items)
            spaces = self.index.banks.keys() - first_spaces if layer != "blend" else ()
            observed = observe(card, inputs.take(items), names, spaces)
            known.neighbours.update(self.index.look_up(observed).neighbours if spaces else {})
            return stack.layers(observed, known, layer)[layer]

        def alone(name: str, items: np.ndarray) -> TopK:
            observed = observe(card, inputs.take(items), [name])
            return observed.scores[name].pooled(observed.offsets)

        def answer(name: str, items: np.ndarray) -> Answer:
            top = stacked(self.stack, name, items) if name in LAYERS else alone(name, items)
            return with_familiarity(top, lookup.take(items))

        if request.student:
            top = alone(STUDENT, np.arange(count))
        else:
            top = card.policy.decide_lazily(answer, count, request.cascade)
            if card.self_trained and len(doubtful := np.flatnonzero(top.scores[:, 0] < IN_DOUBT)):
                rival = stacked(self.self_trained, card.self_trained.layer, doubtful)
                top[doubtful] = overruled(top[doubtful], rival.best)
        hashes, unknown = batch.hashes[batch.photo], np.full(count, NO_LABEL)
        taught = self.corrections.of_items(batch.catalog.offsets, hashes, unknown)
        is_taught = taught != NO_LABEL
        top[is_taught] = TopK.certain(taught[is_taught])
        decided.top[batch.readable], decided.is_taught[batch.readable] = top, is_taught
        return decided

    def observe_everything(self, inputs: MemberInputs) -> Observed:
        return observe(self.card, inputs, (m.name for m in self.card.members), self.index.banks)

    def every_layer(self, batch: Batch, outside: Outside) -> dict[str, TopK]:
        """The answers of every member and layer, for the readable items."""
        observed = self.observe_everything(self.inputs(batch, outside))
        lookup = self.index.look_up(observed)
        answers = member_answers(observed) | self.stack.layers(observed, lookup)
        if retrained := self.card.self_trained:
            answers[SELF_TRAINED] = self.self_trained.layers(observed, lookup)[retrained.layer]
        return answers
