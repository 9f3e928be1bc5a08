"""Carries out level 1: the plan, trunks, folds and members, in that order. It imports torch."""

from dataclasses import replace

from cnn import ranks
from cnn.backbone import fetch_weights, licence_warning
from cnn.devices import announce, pick_device
from features.index import EvidenceChoice
from pipelines.fitting.columns import describe_columns, restating_columns
from pipelines.fitting.costs import least_stack_seconds
from pipelines.fitting.folds import outside_folds, own_folds, read_outside
from pipelines.fitting.listed import with_listed_classes
from pipelines.fitting.members import fit_members
from pipelines.fitting.planner import SLOW_DOWNLOAD, Planner, default_time_limit, describe
from pipelines.fitting.state import Level1
from pipelines.fitting.succession import require_additions_kept
from pipelines.fitting.text import prepare_text
from pipelines.fitting.training_data import read_training_photos, thin_classes, thinned
from pipelines.fitting.trial import Trial
from pipelines.fitting.trunks import TrunkRunner
from pipelines.members.plan import Plan
from pipelines.members.training_set import FittedText, TrainingSet
from pipelines.model.history import History
from pipelines.model.taught import Taught
from taxostack_core.config import Backbone, Config
from taxostack_core.data.catalog import Catalog
from taxostack_core.data.items import Items
from taxostack_core.errors import UserError
from taxostack_core.runtime.allocator import keep_freed_memory
from taxostack_core.runtime.clock import Deadline, OutOfTime, duration, seconds_of
from taxostack_core.runtime.progress import say
from taxostack_core.runtime.threads import limit_library_threads
from taxostack_core.store.run_store import Run

PLANNED_FROM = {
    "preset", "backbones", "trunks", "networks", "scores", "time_limit", "pretrained", "image_size",
    "int8",
}  # fmt: skip


class Level1Fit:
    """Holds what the steps share: the photos, the deadline and the trunks that were timed."""

    def __init__(self, run: Run, catalog: Catalog, config: Config, started: float) -> None:
        self.run, self.catalog, self.device = run, catalog, pick_device(config.device)
        self.outside, history = read_outside(config.scores, catalog), History.of(run)
        self.taught = Taught.recorded(run, history, catalog.details.columns)
        for line in describe_columns(catalog) if catalog else ():
            say(line)
        # Outside scores do not cover what was taught, so then the finished model learns it.
        joining, self.renames = (None, ()) if self.outside else (self.taught, history.renames)
        catalog = with_listed_classes(run, catalog, self.renames)
        self.scanned, self.placeholders = read_training_photos(run, catalog, joining, config)
        is_planned = config.trunks is None and config.networks is None and not config.scores
        if config.preset == "auto" and is_planned and config.time_limit is None:
            texts = int(self.scanned.catalog.details.has_text.sum())
            config = config.changed(time_limit=default_time_limit(len(self.scanned.pixels), texts))
        self.config, self.deadline = config, Deadline.after(config.time_limit, started)
        self.runners: dict[Backbone, TrunkRunner] = {}
        self.download_seconds = 0.0

    def fit(self, unlabelled: Catalog | None) -> Level1:
        run, config, scanned = self.run, self.config, self.scanned
        includes = require_additions_kept(run, scanned, self.placeholders)
        text, notes = prepare_text(run, scanned.catalog, config, self.deadline)
        sizes = scanned.catalog, len(scanned.pixels), scanned.pixels.size
        planner = Planner(config, *sizes, self.device.type != "cpu", self.deadline, self.runner)
        plan, scanned = self._plan(planner, text), self.scanned
        notes += [*restating_columns(scanned.catalog), *thin_classes(scanned.catalog)]
        first = plan.trunks[: len(plan.trunks) - plan.spare_trunks]
        trunks = {plan.name_of(spec): self.runner(spec).features(Deadline()) for spec in first}
        if self.outside:
            folds = outside_folds(self.outside[0], self.catalog, scanned)
        else:
            folds = own_folds(
                run, config, scanned, next(iter(trunks.values()), None), text, unlabelled
            )
        if self.taught and not self.outside:
            folds = replace(folds, is_picked=self.taught.picked_among(scanned))
        outside = {f"outside {file.name}": file.scores[scanned.readable] for file in self.outside}
        data = TrainingSet(run, config, plan, Items(scanned, folds), trunks, outside, text)
        plan = (data := self._with_further_steps(data, planner)).plan
        members, late = fit_members(data, self.deadline.less(plan.stack_seconds))
        run.drop_units("photos", keep={scanned.folder})
        return Level1(
            config=config,
            plan=plan,
            evidence=EvidenceChoice.of(config.evidence),
            items=data.items.store(run),
            trunks=trunks,
            text=text,
            modalities=tuple(data.modalities),
            members=members,
            notes=notes + plan.notes + late,
            placeholders=self.placeholders,
            includes=includes,
            renames=self.renames,
        )

    def runner(self, spec: Backbone) -> TrunkRunner:
        self._download(spec)
        tries_int8 = self.config.int8 and self.device.type == "cpu"
        pixels, seed = self.scanned.pixels, self.config.seed
        fresh = TrunkRunner(self.run, spec, pixels, self.device, seed, tries_int8)
        return self.runners.setdefault(spec, fresh)

    def _download(self, spec: Backbone) -> None:
        self.download_seconds += seconds_of(lambda: fetch_weights(spec))

    def _plan(self, planner: Planner, text: FittedText | None) -> Plan:
        config, pixels = self.config, self.scanned.pixels
        asked = config.model_dump(include=PLANNED_FROM)
        unit = self.run.unit("plan", asked, pixels.key, text, self.device.type, version=4)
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
        if plan.kept_share < 1:
            self._thin(plan)
        learns = plan.trunks or self.outside or any(n.mode != "once" for n in plan.networks)
        if len(pixels) and not learns:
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
        say(describe(plan, config.time_limit, text))
        if plan.trunks or plan.networks:
            announce(self.device)
        for warning in dict.fromkeys(map(licence_warning, (*plan.trunks, *plan.networks))):
            if warning:
                say(warning)
        seconds = zip(plan.trunks, plan.trunk_seconds, strict=True)
        needed = sum(s for spec, s in seconds if not self.runner(spec).unit.is_done)
        is_to_do = needed or not plan.trunks
        if is_to_do and needed + plan.text_seconds + plan.stack_seconds / 2 > self.deadline.left:
            more = duration(needed + plan.text_seconds + plan.stack_seconds)
            say(f"Even the smallest plan needs about {more} more, so the limit will be passed.")
        return plan

    def _thin(self, plan: Plan) -> None:
        given, self.scanned = self.scanned, thinned(self.scanned, plan.kept_share, self.taught)
        for runner in self.runners.values():
            runner.pixels = self.scanned.pixels
        plan.notes.append(
            f"The time allowed {len(self.scanned.catalog):,} of {len(given.catalog):,} items, so "
            "large classes were thinned. A longer limit uses them all."
        )

    def _with_further_steps(self, data: TrainingSet, planner: Planner) -> TrainingSet:
        """The spare trunks, and then whatever the time that they leave allows."""
        plan = data.plan
        if not plan.is_open or not self._run_spare_trunks(data):
            return data
        are_vits_good = Trial(data).are_vits_good()
        unit = self.run.unit("plan", plan, are_vits_good, version=1)
        longer = Plan.model_validate(unit.value(lambda: planner.extended(plan, are_vits_good)))
        more = [*longer.trunks[len(plan.trunks) :], *longer.networks[len(plan.networks) :]]
        if more:
            say(f"There is also time for {', '.join(map(longer.name_of, more))}")
        self._run_spare_trunks(data := replace(data, plan=longer))
        return data

    def _run_spare_trunks(self, data: TrainingSet) -> bool:
        """False if one could gain nothing or had no time. The plan then ends there, with a note."""
        plan = data.plan
        # A trunk that is nearly done is worth more than the trees.
        later = plan.text_seconds + plan.head_seconds + least_stack_seconds(plan.stack_items)
        for spec in (*plan.trunks[len(data.trunks) :], None):
            if reason := Trial(data).why_to_stop():
                plan.networks = []
                plan.notes.append(f"Stopped early: {reason}.")
                return False
            try:
                if spec:
                    runner = self.runner(spec)
                    data.trunks[plan.name_of(spec)] = runner.features(self.deadline.less(later))
            except OutOfTime:
                plan.notes.append(
                    f"{runner.spec.title} ran more slowly than measured, and was left out."
                )
                return False
        return True


def fit_level1(
    run: Run, catalog: Catalog, unlabelled: Catalog | None, config: Config, started: float
) -> Level1:
    keep_freed_memory()
    limit_library_threads()
    ranks.join(pick_device(config.device).type == "cpu")
    state = Level1Fit(run, catalog, config, started).fit(unlabelled)
    ranks.dismiss()
    return state


def help_rank_zero(config: Config) -> None:
    ranks.join(pick_device(config.device).type == "cpu")
    ranks.follow()
