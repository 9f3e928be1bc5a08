"""Builds the stackers' training rows. A case is one item, held out in one view."""

from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path

import numpy as np

from features.columns import Column, FeatureColumns
from features.index import LabelIndex
from features.lookup import APPEARANCE, Lookup
from features.observed import Observed
from features.target_rates import OutOfFoldRates, TargetRates, fit_rates, with_rates
from pipelines.fitting.blend import BlendFit, with_members_trained_once
from pipelines.fitting.layers import write_problem
from pipelines.fitting.state import Level1
from pipelines.fitting.strangers import stranger_answers
from pipelines.model.card import Blend
from pipelines.model.evidence import Evidence, blend, gather_in_chunks, member_answers
from stacking.cross_fit import Problem
from stacking.policy import Answer, Truth
from stacking.statistics import expected_clump
from taxostack_core.data.folds import NEVER_HELD_OUT, NEVER_TRAINED_ON, joined, linked
from taxostack_core.data.items import Items
from taxostack_core.data.modalities import MODALITIES, Has
from taxostack_core.numeric import ragged
from taxostack_core.numeric.candidates import Candidates
from taxostack_core.numeric.topk import TopK
from taxostack_core.runtime.progress import progress
from taxostack_core.store.files import (
    flatten,
    nest,
    read_arrays,
    read_json,
    write_arrays,
    write_json,
)
from taxostack_core.store.run_store import Run


@dataclass(frozen=True)
class PseudoCases:
    """Pseudo-labelled items, which the trees of one `level` also train on."""

    level: int
    observed: Observed
    labels: np.ndarray


@dataclass(frozen=True)
class HeldOut:
    """The cases, every member's answer for each, and level 2's rows.

    `candidates`, `priors` and the problem's rows go on past the real cases, to pseudo ones.
    """

    item: np.ndarray
    fold: np.ndarray
    truth: Truth
    lookup: Lookup
    answers: dict[str, TopK]
    # The blend's answers for some cases, had their class been missing from training.
    strangers: Answer
    candidates: Candidates
    priors: FeatureColumns
    columns: dict[str, int]
    blend: Blend
    rates_part: str
    problem: Problem

    @staticmethod
    def load(folder: Path) -> HeldOut:
        arrays, facts = nest(read_arrays(folder / "cases")), read_json(folder / "facts.json")
        lookup, strangers = arrays["lookup"], arrays["strangers"]
        neighbours = {space: TopK(**top) for space, top in lookup.get("neighbours", {}).items()}
        return HeldOut(
            item=arrays["item"],
            fold=arrays["fold"],
            truth=Truth(**arrays["truth"]),
            lookup=Lookup(lookup["offsets"], TopK(**lookup["hashes"]), neighbours),
            answers={name: TopK(**arrays["answers"][name]) for name in facts.pop("answers")},
            strangers=Answer(**strangers | {"top": TopK(**strangers["top"])}),
            candidates=Candidates(**arrays["candidates"]),
            priors={n: Column(arrays["priors"][n], m) for n, m in facts.pop("priors").items()},
            blend=Blend.model_validate(facts.pop("blend")),
            problem=Problem(folder),
            **facts,
        )


def held_out_cases(
    run: Run, state: Level1, items: Items, pseudo: PseudoCases | None = None
) -> HeldOut:
    """`state` is that of one modality."""
    config, builder = state.config, _Builder(run, state, items, pseudo)
    facts = items.key, builder.unscored.id_numbers, items.catalog.columns
    settings = (
        state.modalities,
        state.evidence,
        config.stack.routes,
        state.plan.stack_items,
        config.seed,
    )
    more = pseudo and (pseudo.level, flatten(pseudo), pseudo.observed.columns)
    unit = run.unit(
        "cases",
        facts,
        state.trunks,
        state.members,
        settings,
        items.catalog.taxonomy.paths,
        more,
        version=6,
    )
    return HeldOut.load(unit.ensure(builder.build))


def label_index(run: Run, state: Level1, items: Items) -> str:
    """The part that holds the LabelIndex of all the items."""
    builder, catalog = _Builder(run, state, items, None), items.catalog
    facts = items.key, builder.unscored.id_numbers, catalog.columns, len(catalog.taxonomy)
    unit = run.unit("index", facts, state.trunks, state.members, state.evidence, version=1)
    return str(
        unit.value(lambda: run.parts.put_arrays(builder.index(-1, catalog.labels >= 0).arrays()))
    )


def row_folds(candidates: Candidates, fold: np.ndarray, trains_on_pseudo: bool) -> np.ndarray:
    """`fold` has the real cases' folds."""
    pseudo = len(candidates.offsets) - 1 - len(fold)
    extra = np.full(pseudo, NEVER_HELD_OUT if trains_on_pseudo else NEVER_TRAINED_ON)
    return np.append(fold, extra).astype(np.int8)[candidates.owner]


def truth_of(items: Items, item: np.ndarray, view: np.ndarray) -> Truth:
    distinct, case = np.unique(item, return_inverse=True)
    offsets, rows = ragged.select(items.catalog.offsets, distinct)
    sharing = linked(len(distinct), ragged.owners(offsets), items.scan.photo[rows])
    groups = np.unique(items.folds.groups[distinct], return_inverse=True)[1]
    clump = expected_clump(joined(items.catalog.groups[distinct], sharing), groups)
    return Truth(items.catalog.labels[item], view, groups[case], clump[case])


class _Builder:
    def __init__(self, run: Run, state: Level1, items: Items, pseudo: PseudoCases | None) -> None:
        self.run, self.state, self.items, self.pseudo = run, state, items, pseudo
        self.labels = items.catalog.labels
        self.unscored = Observed.of(items.catalog, items.scan.hashes, items.scan.photo)
        self.scored = [member for member in state.members if member.scores]
        self.chunks: list[Evidence] = []

    def build(self, folder: Path) -> None:
        folds, (sample, (*views, strangers)) = self.items.folds, self._sample()
        # The trees' seat for a member that was trained once is made for a mean.
        may_multiply = Has.TEXT in MODALITIES[self.state.modalities[0]] and all(
            member.scores for member in self.state.members
        )
        taxonomy = self.items.catalog.taxonomy
        blend_of = BlendFit(views, self.labels[sample], taxonomy, may_multiply).on
        blocks, cases, lookups, answers = list(folds.blocks()), [], [], []
        with progress(f"Evidence, {self.state.modalities[0]}", len(blocks)) as advance:
            for number, (view, _, held) in enumerate(blocks):
                if len(chosen := np.flatnonzero(held[sample])):
                    observed = replace(views[view].take(chosen), vectors=self._vectors(number))
                    how = blend_of(~held[sample])
                    lookups.append(self._add_rows(observed, how, self.index(number, ~held)))
                    blended = blend(observed, how, taxonomy).pooled(observed.offsets)
                    answers.append(member_answers(observed) | {"blend": blended})
                    cases.append(np.stack([sample[chosen], np.full(len(chosen), view)]))
                advance(1)
            how = blend_of(np.ones(len(sample), bool))
        item, view_of = np.hstack(cases)
        labels, fold = self.labels[item], folds.assignment[0, item]
        whole = self.index(-1, self.labels >= 0)
        if self.pseudo:
            self._add_rows(self.pseudo.observed, how, whole)
            labels = np.append(labels, self.pseudo.labels)
        candidates = Candidates.concatenate([chunk.candidates for chunk in self.chunks])
        of_rows = row_folds(candidates, fold, bool(self.pseudo and self.pseudo.level == 2))
        columns, rates = self._write_rows(Problem(folder), candidates, labels, of_rows)
        priors = [chunk.priors for chunk in self.chunks]
        arrays = {
            "item": item,
            "fold": fold,
            "truth": truth_of(self.items, item, view_of),
            "lookup": Lookup.concatenate(lookups),
            "answers": {n: TopK.concatenate([part[n] for part in answers]) for n in answers[0]},
            "strangers": stranger_answers(
                replace(strangers, vectors=self._vectors(-1)), self.labels[sample], how, whole
            ),
            "candidates": candidates,
            "priors": {n: np.concatenate([part[n].values for part in priors]) for n in priors[0]},
        }
        facts = {
            "answers": list(answers[0]),
            "columns": columns,
            "priors": {name: column.monotone for name, column in priors[0].items()},
            "blend": with_members_trained_once(how, [card.name for card in self.state.cards]),
            "rates_part": self.run.parts.put_arrays(vars(rates)),
        }
        write_json(folder / "facts.json", facts)
        write_arrays(folder / "cases", flatten(arrays))

    def _sample(self) -> tuple[np.ndarray, list[Observed]]:
        """Items that every member has held out, with the members' scores in each view.

        The last is that of strangers, for which a member without such scores gives its first.
        """
        state, catalog, scan = self.state, self.items.catalog, self.items.scan
        needs = MODALITIES[state.modalities[0]]
        among = needs.within(catalog.parts)
        sample = self.items.folds.sample(state.plan.stack_items, state.config.seed, among)
        rows = ragged.select(catalog.offsets, sample if Has.PHOTOS in needs else sample[:0])[1]
        shown = Observed.of(catalog.take(sample).only(needs), scan.hashes[rows], scan.photo[rows])
        views = [replace(shown, scores={}) for _ in range(self.items.folds.views + 1)]
        covered = np.ones(len(sample), bool)
        for member in self.scored:
            card = member.card
            for view, file in zip(views, cycle(member.scores)):
                scores = TopK(**read_arrays(self.run.units / file))[
                    sample if card.scores_items else rows
                ]
                view.scores[card.name] = card.by_photo(scores, shown.offsets)
            if member.is_partial:
                covered &= views[0].scores[card.name].best[shown.offsets[:-1]] >= 0
        return sample[covered], [view.take(np.flatnonzero(covered)) for view in views]

    def _vectors(self, block: int) -> dict[str, np.ndarray]:
        if not any(Has.PHOTOS in MODALITIES[name] for name in self.state.modalities):
            return {}
        first = next(iter(self.state.trunks.values()), None)
        vectors = {APPEARANCE: first.read(self.run, APPEARANCE)} if first else {}
        files = {m.card.name: m.vectors[block] for m in self.state.members if m.vectors}
        return vectors | {n: np.load(self.run.units / file, "r") for n, file in files.items()}

    def index(self, block: int, known: np.ndarray) -> LabelIndex:
        items = replace(self.unscored, vectors=self._vectors(block)).take(np.flatnonzero(known))
        taxonomy = self.items.catalog.taxonomy
        return LabelIndex.fit(items, self.labels[known], taxonomy, self.state.evidence)

    def _add_rows(self, observed: Observed, how: Blend, index: LabelIndex) -> Lookup:
        lookup, routes = index.look_up(observed), self.state.config.stack.routes
        self.chunks += gather_in_chunks(observed, how, routes, lookup, index)
        return lookup

    def _write_rows(
        self, problem: Problem, candidates: Candidates, labels: np.ndarray, fold: np.ndarray
    ) -> tuple[dict[str, int], TargetRates]:
        """The target rates come last, because each fold's need the rows of all the others."""
        claimed = np.concatenate([chunk.tables[0].values[:, 0] for chunk in self.chunks])
        target, start = candidates.target(labels), 0
        rates, without = fit_rates(candidates, claimed, target, fold)
        for chunk in self.chunks:
            own = OutOfFoldRates(without, fold[start : start + len(chunk.candidates)])
            chunk.tables[:] = [with_rates(table, chunk.candidates, own) for table in chunk.tables]
            start += len(chunk.candidates)
        return write_problem(problem, lambda: (c.tables for c in self.chunks), target, fold), rates
