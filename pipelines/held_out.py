"""Builds the stackers' training rows. A case is one item, held out in one view."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from features.columns import Column, Columns, Table
from features.memory import Memory
from features.observed import Observed
from features.recall import Recall
from features.target_rates import TargetRates, cross_fitted_rates
from pipelines.evidence import Evidence, blend, gather_in_chunks, member_answers
from pipelines.items import Items
from pipelines.problem import write_problem
from pipelines.state import Level1, read_scores, read_vectors
from stacking.blending import mixture_weights
from stacking.cross_fit import Problem
from stacking.policy import Truth
from taxostack_core import ragged
from taxostack_core.candidates import Candidates
from taxostack_core.folds import NEVER_HELD_OUT, NEVER_TRAINED_ON
from taxostack_core.progress import progress
from taxostack_core.run_store import Run
from taxostack_core.storage import flatten, nest, read_arrays, read_json, write_arrays, write_json
from taxostack_core.topk import TopK

WEIGHT_ITEMS = 20_000


@dataclass(frozen=True)
class HeldOut:
    """`candidates`, `priors` and the problem's rows go on past the real cases, to pseudo ones."""

    item: np.ndarray
    fold: np.ndarray
    truth: Truth
    recall: Recall
    answers: dict[str, TopK]
    candidates: Candidates
    priors: Columns
    columns: dict[str, int]
    weights: dict[str, float]
    memory_part: str
    rates_part: str
    problem: Problem

    @staticmethod
    def load(folder: Path) -> "HeldOut":
        arrays, facts = nest(read_arrays(folder / "cases")), read_json(folder / "facts.json")
        recall = arrays["recall"]
        neighbours = {space: TopK(**top) for space, top in recall.get("neighbours", {}).items()}
        return HeldOut(
            item=arrays["item"],
            fold=arrays["fold"],
            truth=Truth(**arrays["truth"]),
            recall=Recall(recall["offsets"], TopK(**recall["hashes"]), neighbours),
            answers={name: TopK(**arrays["answers"][name]) for name in facts.pop("answers")},
            candidates=Candidates(**arrays["candidates"]),
            priors={n: Column(arrays["priors"][n], m) for n, m in facts.pop("priors").items()},
            problem=Problem(folder),
            **facts,
        )

    def row_folds(self, trains_on_pseudo: bool) -> np.ndarray:
        pseudo = len(self.candidates.offsets) - 1 - len(self.fold)
        extra = np.full(pseudo, NEVER_HELD_OUT if trains_on_pseudo else NEVER_TRAINED_ON)
        return np.append(self.fold, extra).astype(np.int8)[self.candidates.owner]


def held_out_cases(run: Run, state: Level1, items: Items) -> HeldOut:
    config = state.config
    numbers = items.catalog.id_numbers(strict=False) if config.evidence.id_prior else None
    unit = run.unit(
        "cases",
        items.key,
        numbers,
        state.scores,
        state.vectors,
        state.members.names,
        config.evidence,
        config.stack.routes,
        state.plan.stack_items,
        config.seed,
        state.pseudo,
    )
    return HeldOut.load(unit.ensure(_Builder(run, state, items, numbers).build))


class _Builder:
    def __init__(self, run: Run, state: Level1, items: Items, numbers: np.ndarray | None) -> None:
        self.run, self.state, self.items = run, state, items
        self.labels = items.catalog.labels
        self.unscored = Observed(
            items.catalog.offsets, items.scan.hashes, items.scan.photo, {}, {}, numbers
        )
        self.chunks: list[Evidence] = []

    def build(self, folder: Path) -> None:
        folds = self.items.folds
        sample, views = self._sample()
        likelihoods = np.stack([self._likelihoods(view, self.labels[sample]) for view in views])
        blocks = [
            (n, view, held)
            for n, (view, _, held) in enumerate(folds.blocks())
            if held[sample].any()
        ]
        cases, recalls, answers = [], [], []
        with progress("Evidence", len(blocks) + 1) as advance:
            for number, view, held in blocks:
                chosen = np.flatnonzero(held[sample])
                observed = replace(views[view].take(chosen), vectors=self._vectors(number))
                weights = self._weights(likelihoods[:, ~held[sample]])
                recalls.append(self._add_rows(observed, weights, self._memory(number, ~held)))
                answers.append(
                    member_answers(observed)
                    | {"blend": blend(observed, weights).pooled(observed.offsets)}
                )
                cases.append(np.stack([sample[chosen], np.full(len(chosen), view)]))
                advance(1)
            item, view_of = np.hstack(cases)
            weights, memory = (
                self._weights(likelihoods),
                self._memory(-1, np.ones(len(self.labels), bool)),
            )
            advance(1)
        labels = self.labels[item]
        if self.state.pseudo:
            observed, guesses = read_labelled(self.run.units / self.state.pseudo.cases)
            self._add_rows(observed, weights, memory)
            labels = np.append(labels, guesses)
        candidates = Candidates.concatenate([chunk.candidates for chunk in self.chunks])
        fold = folds.assignment[0, item]
        priors = {
            name: np.concatenate([chunk.priors[name].values for chunk in self.chunks])
            for name in self.chunks[0].priors
        }
        held_out = HeldOut(
            item=item,
            fold=fold,
            truth=self.items.truth(item, view_of),
            recall=Recall.concatenate(recalls),
            answers={
                name: TopK.concatenate([part[name] for part in answers]) for name in answers[0]
            },
            candidates=candidates,
            priors={},
            columns={},
            weights={},
            memory_part="",
            rates_part="",
            problem=Problem(folder),
        )
        row_folds = held_out.row_folds(bool(self.state.pseudo and self.state.pseudo.level == 2))
        columns, rates = self._write_rows(held_out, candidates.target(labels), row_folds)
        facts = {
            "answers": list(held_out.answers),
            "columns": columns,
            "priors": {name: column.monotone for name, column in self.chunks[0].priors.items()},
            "weights": self._with_members_trained_once(weights),
            "memory_part": self.run.parts.put_arrays(flatten(memory)),
            "rates_part": self.run.parts.put_arrays(vars(rates)),
        }
        write_json(folder / "facts.json", facts)
        write_arrays(folder / "cases", flatten(held_out) | flatten({"priors": priors}))

    def _sample(self) -> tuple[np.ndarray, list[Observed]]:
        """Items that every member has held out, with the members' scores in each view."""
        sample = self.items.folds.sample(self.state.plan.stack_items, self.state.config.seed)
        rows = ragged.select(self.unscored.offsets, sample)[1]
        views = [
            replace(
                self.unscored.take(sample),
                scores={
                    name: read_scores(self.run.units / files[view])[rows]
                    for name, files in self.state.scores.items()
                },
            )
            for view in range(self.items.folds.views)
        ]
        first_photos = views[0].offsets[:-1]
        covered = np.flatnonzero(
            np.all([s.best[first_photos] >= 0 for s in views[0].scores.values()], axis=0)
        )
        return sample[covered], [view.take(covered) for view in views]

    @staticmethod
    def _likelihoods(observed: Observed, labels: np.ndarray) -> np.ndarray:
        sizes = np.diff(observed.offsets)
        per_photo = np.column_stack(
            [s.score_of(np.repeat(labels, sizes)) for s in observed.scores.values()]
        )
        return np.add.reduceat(per_photo, observed.offsets[:-1]) / sizes[:, None]

    def _weights(self, likelihoods: np.ndarray) -> dict[str, float]:
        some = likelihoods[:, ragged.sample(likelihoods.shape[1], WEIGHT_ITEMS)]
        weights = mixture_weights(some.reshape(-1, len(self.state.scores)))
        return dict(zip(self.state.scores, weights.tolist(), strict=True))

    def _with_members_trained_once(self, weights: dict[str, float]) -> dict[str, float]:
        """Nothing held out can weigh such a member, so it gets an equal share."""
        names = self.state.members.names
        return {
            name: (weights[name] * len(weights) if name in weights else 1) / len(names)
            for name in names
        }

    def _vectors(self, block: int) -> dict[str, np.ndarray]:
        return {
            space: read_vectors(self.run.units / files[min(block, len(files) - 1)])
            for space, files in self.state.vectors.items()
        }

    def _memory(self, block: int, known: np.ndarray) -> Memory:
        observed = replace(self.unscored, vectors=self._vectors(block))
        return Memory.learn(
            observed,
            self.labels,
            known,
            len(self.items.catalog.taxonomy),
            self.state.config.evidence,
        )

    def _add_rows(self, observed: Observed, weights: dict[str, float], memory: Memory) -> Recall:
        recall = memory.recall(observed)
        routes = self.state.config.stack.routes
        self.chunks += gather_in_chunks(observed, weights, routes, recall, memory)
        return recall

    def _write_rows(
        self, held_out: HeldOut, target: np.ndarray, fold: np.ndarray
    ) -> tuple[dict[str, int], TargetRates]:
        """The target rates come last, because each fold's need the rows of all the others."""
        claimed = np.hstack([[t.values[:, 0] for t in chunk.tables] for chunk in self.chunks])
        rate_tables, rates = cross_fitted_rates(held_out.candidates, claimed, target, fold)
        starts = ragged.offsets_of([len(chunk.candidates) for chunk in self.chunks])

        def chunks() -> Iterator[list[Table]]:
            for chunk, rows in zip(self.chunks, map(slice, starts, starts[1:]), strict=True):
                pairs = zip(chunk.tables, rate_tables, strict=True)
                yield [table.beside(rate_table[rows]) for table, rate_table in pairs]

        return write_problem(held_out.problem, chunks, target, fold), rates


def write_labelled(path: Path, observed: Observed, labels: np.ndarray) -> None:
    write_arrays(path, flatten(observed) | {"labels": labels})


def read_labelled(path: Path) -> tuple[Observed, np.ndarray]:
    arrays = nest(read_arrays(path))
    labels = arrays.pop("labels")
    arrays["scores"] = {name: TopK(**top) for name, top in arrays["scores"].items()}
    arrays.setdefault("vectors", {})
    return Observed(**arrays), labels
