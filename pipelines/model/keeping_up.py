"""Brings a run's model in line with its history, forwards or, after an undo, back."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from pipelines.members.runtime import Runtime
from pipelines.model.card import ModelCard
from pipelines.model.history import History
from pipelines.model.learning import teach
from pipelines.model.taught import Taught
from taxostack_core.errors import UserError
from taxostack_core.runtime.progress import say
from taxostack_core.store.model_folder import INDEX, ModelFolder, Parts, part_names
from taxostack_core.store.run_store import Run, claim_model, run_of

# Besides the model as fitted. An undo that goes further back relearns from that one.
EARLIER_MODELS = 4


def learn_history(
    card: ModelCard, run: Run, history: History, parts: Parts, warm: Runtime | None = None
) -> int:
    """Changes `card` by what it does not know yet. Returns for how many items that was."""
    card.name_classes(card.taxonomy.renamed(history.renames[len(card.renames) :]))
    card.position = history.position
    return teach(card, Taught.recorded(run, history, card.details), parts, warm)


def keep_up(run: Run, warm: Runtime | None = None) -> int:
    """The caller holds the run."""
    card, history = run.model.load(ModelCard), History.of(run)
    if card.position == history.position:
        return 0
    if history.passes_through(card.position):
        _set_aside(run, card)
    else:
        card = _as_it_was(run, card, history)
    items = learn_history(card, run, history, run.model, warm)
    run.model.publish(card, run.model)
    return items


def catch_up(path: str | Path) -> None:
    """For decisions that a review stored, but did not live to learn."""
    folder = ModelFolder.find(path)
    if (run := run_of(folder)) and run.taught.exists():
        card, history = folder.load(ModelCard), History.of(run)
        if card.position != history.position:
            try:
                with claim_model(path):
                    keep_up(run)
            except (UserError, OSError) as error:
                say(f"The latest decisions are not in the model yet: {error}")


def is_fitted(run: Run, step: int) -> bool:
    as_fitted = [*_earlier_models(run), run.model][0]
    return as_fitted.load(ModelCard).position[1] >= step


def forget_earlier_models(run: Run) -> None:
    shutil.rmtree(_earlier(run), ignore_errors=True)


def _earlier(run: Run) -> Path:
    return run.taught / "earlier"


def _earlier_models(run: Run) -> list[ModelFolder]:
    return [ModelFolder(file.parent) for file in sorted(_earlier(run).glob(f"*/{INDEX}"))]


def _set_aside(run: Run, card: ModelCard) -> None:
    """Parts never change, so links to them are as good as copies."""
    folder = ModelFolder(_earlier(run) / f"{card.position[0]:09}")
    folder.path.mkdir(parents=True, exist_ok=True)
    _link(card, run.model, folder)
    folder.publish(card, run.model)
    for old in _earlier_models(run)[1:-EARLIER_MODELS]:
        shutil.rmtree(old.path)


def _link(card: ModelCard, source: Parts, target: Parts) -> None:
    for name in part_names(card):
        with suppress(OSError):
            os.link(source.path / name, target.path / name)


def _as_it_was(run: Run, current: ModelCard, history: History) -> ModelCard:
    for folder in reversed(_earlier_models(run)):
        card = folder.load(ModelCard)
        if history.passes_through(card.position):
            if current.student and len(card.labels) == len(current.labels):
                card.student = current.student
            run.model.publish(card, folder)
            return card
        run.model.publish(current := card, folder)
        shutil.rmtree(folder.path)
    return _without_undone(current, history)


def _without_undone(card: ModelCard, history: History) -> ModelCard:
    """For steps that a fit has learnt, so that no earlier model lacks them."""
    say("The last fit has learnt from this. Run `taxostack fit` again, so that it forgets.")
    kept = card.renames[: len(history.renames)]
    backwards = [(new, old) for old, new in reversed(card.renames[len(kept) :])]
    card.name_classes(card.taxonomy.renamed(backwards))
    card.renames = kept
    card.corrections_part = card.corrections_part if card.has_unrecorded_items else None
    return card
