"""The one predictor behind the Python API, the command line and the server."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from features.recall import LOOKS
from pipelines.card import SELF_TRAINED, ModelCard
from pipelines.evidence import member_answers, members_in_use, with_familiarity
from pipelines.prediction.batches import Answered, Batch, read_batch, read_batches, tracked
from pipelines.prediction.members import STUDENT, MemberRunner
from pipelines.prediction.rows import Decided, prediction_rows
from pipelines.prediction.stack import StackRunner
from pipelines.thumbnails import thumbnail
from stacking.policy import IN_DOUBT, Answer, Truth, overruled
from stacking.precision import NEVER, Acceptance, supported_acceptance
from taxostack_core.catalog import NO_LABEL, Catalog
from taxostack_core.config import Device
from taxostack_core.errors import UserError
from taxostack_core.model_folder import ModelFolder
from taxostack_core.progress import say
from taxostack_core.readers import Data, read_new_catalog
from taxostack_core.storage import nest
from taxostack_core.topk import TOP, TopK

Outside = dict[str, TopK]


@dataclass(frozen=True)
class Request:
    top_k: int = 1
    precision: float | None = None
    cascade: bool = True
    student: bool = False

    def __post_init__(self) -> None:
        if not 1 <= self.top_k <= TOP:
            raise UserError(f"top-k must be from 1 to {TOP}.")
        if self.precision is not None and not 0 < self.precision < 1:
            raise UserError("The precision must lie between 0 and 1, such as 0.95.")


class Predictor:
    def __init__(self, path: str | Path, device: Device = "auto") -> None:
        self.folder, self.card = ModelFolder.find(path).hold(ModelCard)
        self.device = device
        self.taxonomy = self.card.taxonomy
        self.memory = self.card.memory(self.folder)
        self.corrections = self.card.corrections(self.folder)
        self.members = MemberRunner(self.card, self.folder, self.memory, device)
        self.stack = StackRunner(self.card.stack, self.folder, self.memory)
        retrained = self.card.self_trained
        self.self_trained = retrained and StackRunner(retrained.stack, self.folder, self.memory)
        self._arrays = cache(lambda part: nest(self.folder.arrays(part)))
        self.acceptance = lru_cache(64)(self._acceptance)

    def predict(
        self,
        data: Data,
        *,
        top_k: int = 1,
        precision: float | None = None,
        cascade: bool = True,
        student: bool = False,
        scores: Sequence[str | Path] = (),
        columns: dict[str, Any] | None = None,
    ) -> pd.DataFrame:
        """A row for each item, in input order: id, label, confidence and status."""
        request = Request(top_k, precision, cascade, student)
        catalog = read_new_catalog(data, self.card.columns, columns)
        return catalog.joined(self.stream(catalog, request, self.outside(scores, catalog)))

    def evaluate(
        self,
        data: Data,
        *,
        precision: float | None = None,
        cascade: bool = True,
        student: bool = False,
        scores: Sequence[str | Path] = (),
        columns: dict[str, Any] | None = None,
        report: str | Path | None = None,
    ) -> dict[str, Any]:
        """Accuracy and confidence on labelled items, with the accuracy of each member and layer."""
        from pipelines.prediction.evaluation import evaluate

        catalog = read_new_catalog(data, self.card.columns, columns, labelled=True)
        request = Request(1, precision, cascade, student)
        return evaluate(
            self, catalog, request, self.outside(scores, catalog), Path(report) if report else None
        )

    def load_everything(self) -> None:
        """Parts otherwise load on first use, which would delay that answer."""
        blank = thumbnail(np.zeros((8, 8, 3), np.uint8))
        batch = read_batch(Catalog.of_uploads([[blank]]), np.arange(1), self.card.members.side)
        for request in (
            Request(),
            Request(cascade=False),
            *[Request(student=True)] * bool(self.card.student),
        ):
            self.decide(batch, request, {})
        for name in self.card.policy.exits:
            self.members.scores(name, batch, np.arange(1))
        self._arrays(self.card.held_out_part)
        if self.card.student:
            self._arrays(self.card.student.held_out_part)

    def outside(self, files: Sequence[str | Path], catalog: Catalog) -> Outside:
        """Score files in the order that the fit had them."""
        names = self.card.members.outside
        if len(files) != len(names):
            wanted = ", ".join(names) or "none"
            raise UserError(
                f"This model takes {len(names)} files of --scores, in this order: {wanted}."
            )
        if not files:
            return {}
        from taxostack_core.readers.scores import read_outside_scores

        stems = [f"outside {Path(file).stem}" for file in files]
        return {
            name: read_outside_scores(Path(file), catalog, self.taxonomy, with_folds=False).scores
            for name, file in zip(stems if set(stems) == set(names) else names, files, strict=True)
        }

    def stream(
        self, catalog: Catalog, request: Request, outside: Outside, cluster: str | None = None
    ) -> Iterator[pd.DataFrame]:
        self.check(request)
        answered = self.answer(catalog, request, outside)
        if cluster:
            from pipelines.prediction.shards import answer_on_cluster

            answered = answer_on_cluster(self, catalog, request, outside, cluster)
        for part in tracked("Predicting", catalog, answered):
            yield part.rows

    def answer(self, catalog: Catalog, request: Request, outside: Outside) -> Iterator[Answered]:
        for batch in read_batches(catalog, self.card.members.side, self.card.placeholders):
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
        held_out = self._arrays((student or self.card).held_out_part)
        top = TopK(
            **held_out[STUDENT if request.student else "cascade" if request.cascade else "full"]
        )
        return supported_acceptance(
            top, Truth.stored(held_out["truth"]), self.taxonomy, request.precision
        )

    def rows(self, batch: Batch, decided: Decided, request: Request) -> pd.DataFrame:
        return prediction_rows(
            batch.given.ids, decided, self.taxonomy, self.acceptance(request), request.top_k
        )

    def decide(self, batch: Batch, request: Request, outside: Outside) -> Decided:
        count, policy = len(batch.catalog), self.card.policy
        decided = Decided(TopK.empty(len(batch.given)), *np.zeros((2, len(batch.given)), bool))
        if not count:
            return decided
        everything = np.arange(count)
        if request.precision or not request.student:
            looks = self.memory.banks.keys() & {LOOKS}
            recall = self.memory.recall(self.members.observe(batch, everything, [], looks, outside))
            decided.is_novel[batch.readable] = recall.closeness() < self.card.least_closeness

        def stacked(stack: StackRunner, layer: str, items: np.ndarray) -> TopK:
            names, known = members_in_use(stack.card.weights, stack.card.routes), recall.take(items)
            spaces = self.memory.banks.keys() - looks if layer != "blend" else ()
            observed = self.members.observe(batch, items, names, spaces, outside)
            known.neighbours.update(self.memory.recall(observed).neighbours if spaces else {})
            return stack.layers(observed, known, layer)[layer]

        def alone(name: str, items: np.ndarray) -> TopK:
            observed = self.members.observe(batch, items, [name], [], outside)
            return observed.scores[name].pooled(observed.offsets)

        def answer(name: str, items: np.ndarray) -> Answer:
            top = stacked(self.stack, name, items) if name == policy.layer else alone(name, items)
            return with_familiarity(top, recall.take(items))

        if request.student:
            top = alone(STUDENT, everything)
        else:
            top = policy.decide_lazily(answer, count, request.cascade)
            doubtful = np.flatnonzero(top.scores[:, 0] < IN_DOUBT)
            if self.self_trained and self.card.self_trained and len(doubtful):
                rival = stacked(self.self_trained, self.card.self_trained.layer, doubtful)
                top[doubtful] = overruled(top[doubtful], rival.best)
        taught = self.corrections.of_items(
            batch.catalog.offsets, batch.hashes[batch.photo], np.full(count, NO_LABEL)
        )
        rows = np.flatnonzero(taught != NO_LABEL)
        top[rows] = TopK.from_entries(
            np.arange(len(rows)), taught[rows], np.ones(len(rows)), len(rows)
        )
        decided.top[batch.readable], decided.is_taught[batch.readable[rows]] = top, True
        return decided

    def every_layer(self, batch: Batch, outside: Outside) -> dict[str, TopK]:
        """The answers of every member and layer, for the readable items."""
        everything = np.arange(len(batch.catalog))
        observed = self.members.observe(
            batch, everything, self.card.members.names, self.memory.banks, outside
        )
        recall = self.memory.recall(observed)
        answers = member_answers(observed) | self.stack.layers(observed, recall)
        if self.self_trained and self.card.self_trained:
            layer = self.card.self_trained.layer
            answers[SELF_TRAINED] = self.self_trained.layers(observed, recall, layer)[layer]
        return answers
