"""A model in memory, which decides batches of items."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

from pipelines.members.inputs import MemberInputs
from pipelines.members.runtime import Runtime
from pipelines.model.card import STUDENT, ModelCard
from pipelines.model.deciding import DeciderRunner, alone
from pipelines.model.held_out import read_held_out
from pipelines.model.observing import observe
from pipelines.model.rows import Decided, prediction_rows
from pipelines.model.stack import StackRunner
from pipelines.model.thumbnails import thumbnail
from stacking.precision import NOTHING, Allowance, HeldOutAnswers
from taxostack_core.config import ColumnChanges, Device
from taxostack_core.data.batches import Answered, Batch, read_batch, read_batches
from taxostack_core.data.catalog import NO_LABEL, Catalog
from taxostack_core.data.modalities import BOTH, MODALITIES, PHOTOS, TEXT, route
from taxostack_core.errors import UserError
from taxostack_core.numeric import ragged
from taxostack_core.numeric.topk import TOP, TopK
from taxostack_core.readers import Data, read_new_catalog
from taxostack_core.readers.details import with_details
from taxostack_core.runtime.progress import say
from taxostack_core.store.model_folder import ModelFolder

Outside = dict[str, TopK]
ITEMS_BY_TEXT_AT_ONCE = 4_096  # Enough that reading the others' photos runs well ahead.
UNCHECKED = (
    "No precision is claimed until enough items have been labelled at random. "
    "`taxostack review` asks for those, and the next `fit` checks them."
)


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


def adapted(catalog: Catalog, card: ModelCard) -> Catalog:
    """With only what a model goes by."""
    if catalog.details.columns != card.details:
        catalog = with_details(catalog, card.details)
    return catalog if card.reads_photos else catalog.without_photos()


class LoadedModel:
    """One version of a model, whatever its folder holds later. Parts load when first needed."""

    def __init__(
        self, path: str | Path, device: Device = "auto", warm: Runtime | None = None
    ) -> None:
        self.folder, card = ModelFolder.find(path).hold(ModelCard)
        self.card, self.device = card, device
        # Members and trees still know classes apart that a rename has merged.
        self.taxonomy, self.codes = card.taxonomy.merged()
        self.index, self.corrections = card.index(self.folder), card.corrections(self.folder)
        self.runtime = Runtime(card.trunks, card.text, self.folder, device, warm)
        self.deciders = {
            name: DeciderRunner(card, name, self.folder, self.index) for name in card.deciders
        }
        self.allowance = lru_cache(64)(self._allowance)

    def __repr__(self) -> str:
        card, expected = self.card, self.card.summary.expected
        reads = ", ".join(["photos"] * card.reads_photos + list(card.details.names))
        accuracy = f", expected accuracy {expected[0].accuracy:.1%}" if expected else ""
        return (
            f"<{type(self).__name__} {self.folder.path}: {len(self.taxonomy):,} classes from "
            f"{card.summary.items:,} items, reads {reads}{accuracy}>"
        )

    @property
    def stack(self) -> StackRunner:
        """Of the commonest modality."""
        return self.deciders[self.card.modality].stack

    def load_everything(self) -> None:
        """So that no later answer is delayed."""
        photo, cells = (
            thumbnail(np.zeros((8, 8, 3), np.uint8)),
            dict.fromkeys(self.card.details.names, "1"),
        )
        batch = self.uploaded([[photo]], [""], [cells])
        for decider in self.deciders.values():
            inputs = self.inputs(batch, {}).only(decider.needs)
            decider.decide(inputs, decider.look_up(inputs), cascade=False)
            observe(self.card, inputs, decider.card.policy.exits)
        self.decide(batch, Request(student=bool(self.card.student)), {})

    def read(self, data: Data, columns: ColumnChanges, labelled: bool = False) -> Catalog:
        card = self.card
        catalog = read_new_catalog(data, card.columns, columns, labelled, card.details)
        return adapted(catalog, card)

    def uploaded(
        self, photos: list[list[bytes]], ids: list[str], cells: list[dict[str, str]]
    ) -> Batch:
        columns = {name: [own.get(name, "") for own in cells] for name in self.card.details.names}
        catalog = adapted(Catalog.of_uploads(photos, ids, columns), self.card)
        items = np.arange(len(ids))
        return read_batch(catalog, items, self.card.side, self.card.placeholders)

    def batches(self, catalog: Catalog) -> Iterator[Batch]:
        return read_batches(catalog, self.card.side, self.card.placeholders)

    def inputs(self, batch: Batch, outside: Outside) -> MemberInputs:
        return MemberInputs.of(batch, self.runtime, self.index.banks, outside)

    def answer(
        self, catalog: Catalog, request: Request, outside: Outside
    ) -> Iterator[Answered[Decided]]:
        # A label that a person gave is found by its photos, so those must then be read.
        may_skip_photos = not (outside or len(self.corrections.hashes))
        if self._text_exit(request) is None or not may_skip_photos:
            yield from self._answer_batches(catalog, request, outside, True)
            return
        for items in ragged.chunks(len(catalog), ITEMS_BY_TEXT_AT_ONCE):
            part, decided = catalog.take(items), Decided.empty(len(items))
            has_both = np.flatnonzero(MODALITIES[BOTH].within(part.parts))
            is_left, skipped = np.ones(len(part), bool), []
            if len(has_both):
                texts = part.take(has_both).without_photos()
                batch = read_batch(texts, np.arange(len(texts)), self.card.side)
                by_text, is_sure = self._by_text(self.inputs(batch, {}), request)
                decided.put(has_both, replace(by_text, top=self._merged(by_text.top)))
                is_left[has_both[is_sure]] = False
            if len(left := np.flatnonzero(is_left)):
                rest = list(self._answer_batches(part.take(left), request, {}, False))
                decided.put(left, Decided.concatenate([answered.result for answered in rest]))
                skipped = [entry for answered in rest for entry in answered.skipped]
            yield Answered(decided, len(part), skipped)

    def _answer_batches(
        self, catalog: Catalog, request: Request, outside: Outside, asks_text: bool
    ) -> Iterator[Answered[Decided]]:
        def answered(batch: Batch) -> Answered[Decided]:
            decided = self.decide(batch, request, outside, asks_text)
            return Answered(decided, len(batch), batch.skipped)

        each = self.runtime.each if len(catalog.photos) else map
        yield from each(answered, self.batches(catalog))

    def _text_exit(self, request: Request) -> float | None:
        is_used = request.cascade and not request.student and BOTH in self.deciders
        return self.deciders[BOTH].card.text_exit if is_used else None

    def _by_text(self, inputs: MemberInputs, request: Request) -> tuple[Decided, np.ndarray]:
        """For items that have photos too, among which they are judged. With those it is sure of."""
        decided = self._decided_by(TEXT, inputs, request)
        decided.answered_by[:] = BOTH
        return decided, decided.top.scores[:, 0] >= self._text_exit(request)

    def require_student(self, request: Request) -> None:
        if request.student and not self.card.student:
            raise UserError("This model has no student. `taxostack distil RUN` trains one.")

    def check(self, request: Request, catalog: Catalog) -> None:
        self.require_student(request)
        if not request.precision:
            return
        for name in self._route(catalog, request):
            if self.allowance(request, name).of_class == NOTHING:
                which = (
                    f"For items with {name}: " if self.card.fallbacks and name != STUDENT else ""
                )
                held_out = self._held_out(request, name)
                say(which + (held_out.out_of_reach(request.precision) if held_out else UNCHECKED))

    def _held_out(self, request: Request, name: str) -> HeldOutAnswers | None:
        student = self.card.student if name == STUDENT else None
        if not (part := (student or self.card.deciders[name]).held_out_part):
            return None
        mode = STUDENT if student else "cascade" if request.cascade else "full"
        return read_held_out(self.runtime.arrays(part), mode, self.card.taxonomy)

    def _allowance(self, request: Request, name: str) -> Allowance:
        assert request.precision
        if held_out := self._held_out(request, name):
            return held_out.allowance(request.precision)
        return Allowance(request.precision, NOTHING, NOTHING)

    def rows(
        self, ids: pd.Index, decided: Decided, request: Request, one_by_one: bool = False
    ) -> pd.DataFrame:
        """A precision target holds for these items together, unless they are `one_by_one`."""
        allowance = partial(self.allowance, request) if request.precision else None
        return prediction_rows(ids, decided, self.taxonomy, request.top_k, allowance, one_by_one)

    def _route(self, catalog: Catalog, request: Request) -> dict[str, np.ndarray]:
        """The student sees only photos, so the stacks answer any item without one."""
        taken = catalog.has_photos & request.student
        routed = route(np.where(taken, 0, catalog.parts), self.deciders)
        return routed | ({STUDENT: np.flatnonzero(taken)} if taken.any() else {})

    def _decided_by(self, name: str, inputs: MemberInputs, request: Request) -> Decided:
        decider = self.deciders[PHOTOS if name == STUDENT else name]
        own, decided = inputs.only(decider.needs), Decided.empty(len(inputs.catalog))
        decided.answered_by[:] = name
        if request.precision or name != STUDENT:
            lookup = decider.look_up(own)
        if name == STUDENT:
            decided.top[:] = alone(self.card, STUDENT, own)
        else:
            decided.top[:] = decider.decide(own, lookup, request.cascade)
        if request.precision:
            decided.is_novel[:] = decider.is_novel(lookup)
            decided.known_odds[:] = decider.known_odds(decided.top, lookup)
        return decided

    def decide(
        self, batch: Batch, request: Request, outside: Outside, asks_text: bool = True
    ) -> Decided:
        catalog, inputs = batch.catalog, self.inputs(batch, outside)
        decided = Decided.empty(len(batch))
        if not len(catalog):
            return decided
        for name, items in self._route(catalog, request).items():
            if name == BOTH and asks_text and self._text_exit(request) is not None:
                by_text, is_sure = self._by_text(inputs.take(items), request)
                decided.put(batch.readable[items], by_text)
                items = items[~is_sure]
            if len(items):
                answers = self._decided_by(name, inputs.take(items), request)
                decided.put(batch.readable[items], answers)
        keys, unknown = catalog.row_keys(batch.hashes[batch.photo]), np.full(len(catalog), NO_LABEL)
        taught = self.corrections.of_items(catalog.row_offsets, keys, unknown)
        places = batch.readable[taught != NO_LABEL]
        decided.top[places], decided.is_taught[places] = (
            TopK.certain(taught[taught != NO_LABEL]),
            True,
        )
        return replace(decided, top=self._merged(decided.top))

    def _merged(self, top: TopK) -> TopK:
        return top if len(self.taxonomy) == len(self.card.labels) else top.recoded(self.codes)

    def every_layer(
        self, batch: Batch, outside: Outside
    ) -> Iterator[tuple[np.ndarray, dict[str, TopK]]]:
        """For each modality, its items among those given, and its members' and layers' answers."""
        inputs = self.inputs(batch, outside)
        for name, items in route(batch.catalog.parts, self.deciders).items():
            decider = self.deciders[name]
            answers = decider.every_layer(inputs.take(items).only(decider.needs))
            yield batch.readable[items], {n: self._merged(top) for n, top in answers.items()}
