"""Carries out level 1: trunks, folds, heads and networks, in that order."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from cnn import ranks
from cnn.backbone import fetch_weights, input_size
from cnn.devices import pick_device
from features.recall import LOOKS
from pipelines.card import Members
from pipelines.items import Items
from pipelines.members.embedding import fit_embedding
from pipelines.members.heads import fit_heads
from pipelines.members.networks import fit_network
from pipelines.members.outside import add_outside, outside_folds, read_outside
from pipelines.members.training_set import Guessed, TrainingSet
from pipelines.members.trunks import TrunkRunner
from pipelines.plan import SLOW_DOWNLOAD, Planner, default_time_limit, describe
from pipelines.state import Level1, Plan, read_vectors
from pipelines.succession import require_additions_kept
from pipelines.taught import Taught
from taxostack_core import ragged
from taxostack_core.catalog import Catalog
from taxostack_core.clock import Deadline, OutOfTime, duration, seconds_of
from taxostack_core.config import Backbone, Config
from taxostack_core.errors import UserError
from taxostack_core.folds import Folds, assign_folds
from taxostack_core.lookalikes import lookalike_folds
from taxostack_core.placeholders import CAUSE, find_placeholders
from taxostack_core.progress import progress, say
from taxostack_core.run_store import Run
from taxostack_core.scan import Scan, scan, square_size
from taxostack_core.storage import read_arrays, write_arrays
from taxostack_core.vectors import Affine, unit_length
from taxostack_core.workers import keep_freed_memory

UNLABELLED_SAMPLE = 400
HEAD_SECONDS = 2
NAMED_CLASSES = 5


class Level1Fit:
    def __init__(self, run: Run, catalog: Catalog, config: Config, started: float) -> None:
        named = [Backbone(name=name, size=config.image_size) for name in config.backbones]
        sizes = map(input_size, [*named, *(config.trunks or ()), *(config.networks or ())])
        largest = max([config.image_size, *sizes])
        self.run, self.device = run, pick_device(config.device)
        self.outside = read_outside(config.scores, catalog)
        self.taught = Taught.recorded(run)
        # Outside scores do not cover what was taught, so then the finished model learns it.
        joining = None if self.outside else self.taught
        whole = joining.appended_to(catalog) if joining else catalog
        scanned = scan(whole, run, square_size(catalog.photos, largest), config.cache_gb)
        scanned = joining.applied_to(scanned) if joining else scanned
        self.placeholders = find_placeholders(scanned.catalog, scanned.hashes)
        self.scanned = without_placeholders(scanned, self.placeholders)
        require_trainable(self.scanned.catalog)
        self.includes = require_additions_kept(run, self.scanned, self.placeholders)
        self.kept_items = whole.items_with(self.scanned.readable)
        self.download_seconds = 0.0
        is_planned = config.trunks is None and config.networks is None and not config.scores
        if config.preset == "auto" and is_planned and config.time_limit is None:
            config = config.changed(time_limit=default_time_limit(len(self.scanned.pixels)))
        self.config, self.deadline = config, Deadline.after(config.time_limit, started)
        self.runners: dict[Backbone, TrunkRunner] = {}

    def runner(self, spec: Backbone) -> TrunkRunner:
        self._download(spec)
        tries_int8 = self.config.int8 and self.device.type == "cpu"
        pixels, seed = self.scanned.pixels, self.config.seed
        fresh = TrunkRunner(self.run, spec, pixels, self.device, seed, tries_int8)
        return self.runners.setdefault(spec, fresh)

    def _download(self, spec: Backbone) -> None:
        self.download_seconds += seconds_of(lambda: fetch_weights(spec))

    def fit(self, unlabelled: Catalog | None) -> Level1:
        plan = self._plan()
        deadline = self.deadline.less(plan.stack_seconds)
        state = Level1(
            config=self.config,
            plan=plan,
            items="",
            members=Members(side=self.scanned.pixels.size),
            placeholders=self.placeholders,
            includes=self.includes,
            notes=thin_classes(self.scanned.catalog),
        )
        self._run_trunks(state, deadline)
        items = Items(self.scanned, self._folds(state, unlabelled))
        state.items = items.store(self.run)
        data = TrainingSet(self.run, state, items)
        for file in self.outside:
            add_outside(data, file, self.scanned.readable)
        fit_heads(data)
        if self.config.embedding:
            fit_embedding(data)
        fit_networks(data, deadline)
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
                "int8",
            }
        )
        unit = self.run.unit("plan", asked, scanned.pixels.key, self.device.type)
        plan = Plan.model_validate(unit.value(planner.plan)) if unit.is_done else planner.plan()
        for spec in (*plan.trunks, *plan.networks):
            self._download(spec)
        plan.seconds = config.time_limit
        if plan.seconds and self.download_seconds > SLOW_DOWNLOAD * plan.seconds:
            # The next fit will have more time, so it plans and trains afresh.
            plan.seconds -= self.download_seconds
        else:
            unit.value(lambda: plan)
        plan.stack_items = planner.stack().stack_items
        self.runners = {spec: self.runner(spec) for spec in plan.trunks}
        if not (plan.trunks or self.outside or any(n.mode != "once" for n in plan.networks)):
            raise UserError(
                "The stack needs a trunk, a K-fold network or outside scores to learn from."
            )
        if config.embedding and not plan.trunks:
            raise UserError("The embedding member needs a trunk.")
        if self.taught and self.outside and not plan.trunks:
            raise UserError(
                f"Outside scores do not cover the items in {self.run.taught}, so keeping them "
                "needs a trunk. Add --preset fast, or choose another --out."
            )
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

    def _run_trunks(self, state: Level1, deadline: Deadline) -> None:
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
            name = state.plan.name_of(spec)
            state.members.trunks[name], state.features[name] = card, folder.name
            state.vectors.setdefault(LOOKS, [f"{folder.name}/looks.npy"])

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


def without_placeholders(scanned: Scan, placeholders: tuple[int, ...]) -> Scan:
    rows = np.flatnonzero(np.isin(scanned.hashes, placeholders))
    kept, skipped = scanned.catalog.without_faults(dict.fromkeys(rows.tolist(), CAUSE))
    return replace(scanned.with_photos(kept), skipped=scanned.skipped + skipped)


def thin_classes(catalog: Catalog) -> list[str]:
    """Notes on the classes that cannot be learnt, and those that cannot be held out."""
    groups = catalog.groups_per_class()
    notes = []
    for count, fault in enumerate(("No usable item, so never predicted", "Too few items to check")):
        if names := catalog.taxonomy.names(np.flatnonzero(groups == count)).tolist():
            more = len(names) - NAMED_CLASSES
            rest = f" and {more:,} more classes" if more > 0 else ""
            notes.append(f"{fault}: {', '.join(names[:NAMED_CLASSES])}{rest}.")
    return notes


def fit_networks(data: TrainingSet, deadline: Deadline) -> None:
    state = data.state
    networks = state.plan.networks
    copies = [state.config.folds.count if spec.mode == "kfold" else 1 for spec in networks]
    for number, spec in enumerate(networks):
        try:
            fit_network(data, spec, deadline.share(copies[number] / sum(copies[number:])))
        except OutOfTime:
            state.notes.append(
                f"{state.plan.name_of(spec)} had no time to train, and was left out."
            )


def fit_members(
    run: Run, catalog: Catalog, unlabelled: Catalog | None, config: Config, started: float
) -> Level1:
    keep_freed_memory()
    ranks.join(pick_device(config.device).type == "cpu")
    state = Level1Fit(run, catalog, config, started).fit(unlabelled)
    ranks.dismiss()
    return state


def refit_members(run: Run, state: Level1, guessed: Guessed | None) -> Level1:
    """Networks get as long as the fit had. The embedding member stays as it is."""
    data = TrainingSet(run, state, Items.load(run, state.items), guessed)
    fit_heads(data)
    fit_networks(data, Deadline.after(state.config.time_limit))
    return state


def help_rank_zero(config: Config) -> None:
    ranks.join(pick_device(config.device).type == "cpu")
    ranks.follow()
