"""Carries out level 1: trunks, folds, heads and networks, in that order."""

from pathlib import Path

import numpy as np

from cnn import ranks
from cnn.backbone import fetch_weights, pretrained_settings
from cnn.devices import pick_device
from features.recall import LOOKS
from pipelines.card import Members
from pipelines.items import Items
from pipelines.members.embedding import fit_embedding
from pipelines.members.heads import fit_heads
from pipelines.members.int8 import try_int8
from pipelines.members.networks import fit_network
from pipelines.members.outside import add_outside, outside_folds, read_outside
from pipelines.members.training_set import Guessed, TrainingSet
from pipelines.members.trunks import OutOfTime, TrunkRunner
from pipelines.plan import Planner, default_time_limit, describe, int8_seconds
from pipelines.state import Level1, Plan, read_vectors
from taxostack_core import ragged
from taxostack_core.catalog import Catalog
from taxostack_core.clock import Deadline, duration
from taxostack_core.config import Backbone, Config
from taxostack_core.errors import UserError
from taxostack_core.folds import Folds, assign_folds
from taxostack_core.lookalikes import lookalike_folds
from taxostack_core.progress import progress, say
from taxostack_core.run_store import Run
from taxostack_core.scan import Scan, scan, square_size
from taxostack_core.storage import read_arrays, write_arrays
from taxostack_core.vectors import Affine, unit_length
from taxostack_core.workers import keep_freed_memory

UNLABELLED_SAMPLE = 400
HEAD_SECONDS = 2


class Level1Fit:
    def __init__(self, run: Run, catalog: Catalog, config: Config, started: float) -> None:
        for name in [
            *config.backbones,
            *(b.name for b in (*(config.trunks or ()), *(config.networks or ()))),
        ]:
            pretrained_settings(name)
        self.run, self.device = run, pick_device(config.device)
        self.outside = read_outside(config.scores, catalog)
        side = square_size(catalog.photos, config.image_size)
        self.scanned = scan(catalog, run, side, config.cache_gb)
        require_trainable(self.scanned.catalog)
        self.kept_items = catalog.items_with(self.scanned.readable)
        is_planned = config.trunks is None and config.networks is None and not config.scores
        if config.preset == "auto" and is_planned and config.time_limit is None:
            config = config.changed(time_limit=default_time_limit(len(self.scanned.pixels)))
        self.config, self.deadline = config, Deadline.after(config.time_limit, started)
        self.runners: dict[Backbone, TrunkRunner] = {}

    def runner(self, spec: Backbone) -> TrunkRunner:
        fresh = TrunkRunner(self.run, spec, self.scanned.pixels, self.device, self.config.seed)
        return self.runners.setdefault(spec, fresh)

    def fit(self, unlabelled: Catalog | None) -> Level1:
        plan = self._plan()
        deadline = self.deadline.less(plan.stack_seconds)
        state = Level1(
            config=self.config, plan=plan, items="", members=Members(side=self.scanned.pixels.size)
        )
        int8_costs = self._run_trunks(state, deadline)
        items = Items(self.scanned, self._folds(state, unlabelled))
        state.items = items.store(self.run)
        data = TrainingSet(self.run, state, items)
        for file in self.outside:
            add_outside(data, file, self.scanned.readable)
        fit_heads(data)
        if self.config.int8 and self.device.type == "cpu":
            for name, seconds in int8_costs.items():
                try_int8(data, name, seconds, deadline.share(0.2) if plan.networks else deadline)
        fit_trained_members(data, deadline)
        self.run.drop_units("photos", keep={self.scanned.folder})
        return state

    def _plan(self) -> Plan:
        config, scanned = self.config, self.scanned
        planner = Planner(
            config,
            len(scanned.catalog),
            len(scanned.pixels),
            scanned.pixels.size,
            self.device.type != "cpu",
            self.deadline,
            self.runner,
        )
        asked = config.model_dump(
            include={
                "preset",
                "backbones",
                "trunks",
                "networks",
                "scores",
                "time_limit",
                "pretrained",
                "image_size",
            }
        )
        unit = self.run.unit("plan", asked, scanned.pixels.key, self.device.type)
        plan = Plan.model_validate(unit.value(planner.plan))
        plan.stack_items = planner.stack().stack_items
        self.runners = {spec: self.runner(spec) for spec in plan.trunks}
        if not (plan.trunks or self.outside or any(n.mode != "once" for n in plan.networks)):
            raise UserError(
                "The stack needs a trunk, a K-fold network or outside scores to learn from."
            )
        if config.embedding and not plan.trunks:
            raise UserError("The embedding member needs a trunk.")
        for spec in (*plan.trunks, *plan.networks):
            fetch_weights(spec)
        say(describe(plan, config.time_limit))
        needed = sum(
            s
            for spec, s in zip(plan.trunks, plan.trunk_seconds, strict=True)
            if not self.runner(spec).unit.is_done
        )
        if needed > self.deadline.left:
            say(
                f"Even the smallest plan needs about {duration(needed)} more, so the limit "
                "will be passed."
            )
        return plan

    def _run_trunks(self, state: Level1, deadline: Deadline) -> dict[str, float]:
        """Returns what trying int8 would cost for each."""
        int8_costs = {}
        for spec, seconds in zip(state.plan.trunks, state.plan.trunk_seconds, strict=True):
            is_spare = bool(
                state.features
                and seconds
                and not self.config.backbones
                and self.config.preset != "finetune"
            )
            try:
                card, folder = self.runner(spec).features(
                    deadline.less(HEAD_SECONDS) if is_spare else Deadline()
                )
            except OutOfTime:
                state.notes.append(f"{spec.title} ran more slowly than measured, and was left out.")
                state.plan.networks = []
                break
            state.members.trunks[spec.title], state.features[spec.title] = card, folder.name
            state.vectors.setdefault(LOOKS, [f"{folder.name}/looks.npy"])
            parameters = self.run.parts.file(card.graph.weights_part).stat().st_size / 2
            int8_costs[spec.title] = int8_seconds(parameters, seconds / len(self.scanned.pixels))
        return int8_costs

    def _folds(self, state: Level1, unlabelled: Catalog | None) -> Folds:
        catalog, settings, seed = self.scanned.catalog, self.config.folds, self.config.seed
        if self.outside:
            return outside_folds(self.outside[0], self.kept_items, catalog.groups)
        if not settings.lookalikes or LOOKS not in state.vectors:
            return Folds(
                assign_folds(catalog.labels, catalog.groups, settings.count, seed)[None],
                catalog.groups,
            )
        other = None
        if unlabelled:
            sample = unlabelled.take(ragged.sample(len(unlabelled), UNLABELLED_SAMPLE))
            other = scan(sample, self.run, state.members.side, self.config.cache_gb)
        facts = catalog.labels, catalog.groups, catalog.offsets, self.scanned.photo
        looks = state.vectors[LOOKS][0]

        def build(folder: Path) -> None:
            others = self._looks(state, other) if other else None
            with progress("Grouping look-alikes", 1):
                folds = lookalike_folds(
                    *facts, read_vectors(self.run.units / looks), settings.count, seed, others
                )
            write_arrays(folder / "folds", vars(folds))

        unit = self.run.unit(
            "folds", facts, looks, settings.count, seed, other and other.pixels.key
        )
        return Folds(**read_arrays(unit.ensure(build) / "folds"))

    def _looks(self, state: Level1, other: Scan) -> np.ndarray:
        spec = state.plan.trunks[0]
        trunk = state.members.trunks[spec.title]
        raw = self.runner(spec).encoder(other.pixels[np.arange(len(other.pixels))])
        return unit_length(
            Affine(**self.run.parts.arrays(trunk.projection_part))(raw)[:, trunk.width :]
        )


def require_trainable(catalog: Catalog) -> None:
    if len(np.unique(catalog.labels)) < 2:
        raise UserError(
            f"{catalog.source} has readable photos of only one class; at least two are needed."
        )
    if len(np.unique(catalog.groups)) < 2:
        raise UserError(f"All items of {catalog.source} are in one group, so none can be held out.")


def fit_trained_members(data: TrainingSet, deadline: Deadline) -> None:
    if data.state.config.embedding:
        fit_embedding(data)
    networks = data.state.plan.networks
    copies = [data.state.config.folds.count if spec.mode == "kfold" else 1 for spec in networks]
    for number, spec in enumerate(networks):
        fit_network(data, spec, deadline.share(copies[number] / sum(copies[number:])))


def fit_members(
    run: Run, catalog: Catalog, unlabelled: Catalog | None, config: Config, started: float
) -> Level1:
    keep_freed_memory()
    ranks.join(pick_device(config.device).type == "cpu")
    state = Level1Fit(run, catalog, config, started).fit(unlabelled)
    ranks.dismiss()
    return state


def refit_members(run: Run, state: Level1, guessed: Guessed | None) -> Level1:
    """Networks get as long as the fit had."""
    data = TrainingSet(run, state, Items.load(run, state.items), guessed)
    fit_heads(data)
    fit_trained_members(data, Deadline.after(state.config.time_limit))
    return state


def help_rank_zero(config: Config) -> None:
    ranks.join(pick_device(config.device).type == "cpu")
    ranks.follow()
