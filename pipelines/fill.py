"""`fill`: a table in, and the same table out with its blank categories filled."""

import os
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from pipelines.fitting.stages import fit_all
from pipelines.model.card import ModelCard
from pipelines.model.keeping_up import keep_up
from pipelines.model.loaded import Request, adapted
from pipelines.model.predictor import Predictor
from pipelines.model.teaching import add_taught, as_taught
from taxostack_core.config import Config
from taxostack_core.data.catalog import NO_LABEL, Catalog
from taxostack_core.errors import UserError
from taxostack_core.readers import read_source
from taxostack_core.readers.manifest import Source
from taxostack_core.readers.rewriting import Edits, rewritten
from taxostack_core.readers.text import is_packed, kind_of
from taxostack_core.runtime.progress import say
from taxostack_core.store.files import write_file
from taxostack_core.store.model_folder import INDEX
from taxostack_core.store.output import write_table
from taxostack_core.store.overwriting import require_harmless
from taxostack_core.store.run_store import Run, claim_model

GUESSES = 3
# Of a time limit. Answering an item takes about as long as learning from one.
LEAST_SHARE_TO_FIT = 0.5
# A run is fitted again once it has this many times the labels of its last fit, and DATA has
# nearly all of those. By judgement.
GROWTH_TO_REFIT, LEAST_SHARE_STILL_THERE = 1.5, 0.9


@dataclass(frozen=True)
class Filled:
    """Counts of items. Those that are `left` are listed in the file `doubtful`."""

    filled: int
    left: int
    doubtful: Path


def fill(
    data: Path, out: Path, run: Path | None, precision: float, config: Config, started: float
) -> Filled:
    request = Request(GUESSES, precision)
    if config.scores:
        raise UserError("`fill` takes no --scores. Use `fit` and `predict` with those.")
    doubtful = _require_harmless(data, out)
    has_model = run is not None and (run / "model" / INDEX).exists()
    source = _read(data, config, Predictor(run, config.device) if run and has_model else None)
    catalog = source.catalog
    blank = np.flatnonzero(catalog.labels == NO_LABEL)
    rows = pd.DataFrame(columns=["id", "label", "confidence", "status", "reason"])
    with ExitStack() as cleanup:
        folder = run or Path(cleanup.enter_context(TemporaryDirectory(prefix="taxostack-")))
        if run or len(blank):
            _learn(catalog, folder, has_model, config, started)
        if len(blank):
            model = Predictor(folder, config.device)
            rows = pd.concat(model.stream(adapted(catalog.take(blank), model.card), request, {}))
    is_ok, labels = (rows.status == "ok").to_numpy(), catalog.taxonomy.names(catalog.labels)
    labels[blank[is_ok]] = rows.label[is_ok]
    edits = _edits(source, labels)
    assert source.manifest
    content = rewritten(data, source.manifest.table, edits, config.columns.encoding, out)
    write_table(doubtful, [_listed(rows[~is_ok], catalog.take(blank[~is_ok]))])
    write_file(out.resolve(), content)
    os.utime(doubtful, ns=(out.stat().st_atime_ns, out.stat().st_mtime_ns))
    repeats = sum(catalog.labels[source.blank_rows[row]] != NO_LABEL for row in edits)
    return Filled(int(is_ok.sum() + repeats), int((~is_ok).sum()), doubtful)


def _require_harmless(data: Path, out: Path) -> Path:
    """The two results get one time stamp, which shows that nobody has edited either since."""
    if not data.is_file():
        raise UserError(f"{data} {'is not a table' if data.exists() else 'does not exist'}.")
    if kind_of(out) != kind_of(data):
        raise UserError(f"{out}: the name must end in {kind_of(data)}, as the input's does.")
    doubtful = out.with_name(
        f"{(out.with_suffix('') if is_packed(out) else out).stem}-doubtful.csv"
    )

    def is_untouched(_: Path) -> bool:
        both = out.exists() and doubtful.exists()
        return both and out.stat().st_mtime_ns == doubtful.stat().st_mtime_ns

    for path in (out, doubtful):
        require_harmless(path, [path.suffix.lower()], is_untouched, [data])
    return doubtful


def _read(data: Path, config: Config, model: Predictor | None) -> Source:
    remembered, details = (
        (model.card.columns, model.card.details) if model else (None, config.details)
    )
    source = read_source(data, config.columns, config.taxonomy, True, remembered, details)
    if not (manifest := source.manifest):
        raise UserError(f"{data} is not a table. `taxostack predict` answers for other data.")
    if "label" not in manifest.places and not source.is_one_hot:
        raise UserError(f"{data} has no column of categories to fill. --label-column names it.")
    if not source.blank_rows:
        say(f"No category in {data} is blank. (--label-column names another column.)")
    return source


def _learn(catalog: Catalog, run: Path, has_model: bool, config: Config, started: float) -> None:
    if has_model and not _add_unknown(catalog, run):
        return
    if config.time_limit:
        share = max(np.mean(catalog.labels != NO_LABEL), LEAST_SHARE_TO_FIT)
        config = config.changed(time_limit=max(round(share * config.time_limit), 1))
    summary = fit_all(catalog, run, config, None, started).summary
    for line in (*summary.expected_lines(), *summary.notes):
        say(line)


def _add_unknown(catalog: Catalog, path: Path) -> bool:
    """Teaches the model the labels that it lacks. True if a new fit should take their place.

    An old export must not undo what a person has decided since, so corrected items are left out.
    """
    labelled = np.flatnonzero(catalog.labels != NO_LABEL)
    with claim_model(path) as folder:
        keep_up(Run(path.absolute()))
        card = folder.load(ModelCard)
        if not card.held_out_part:  # It began without labels, and there may be enough by now.
            return True
        taught, known = None, card.index(folder).hash_table
        if len(labelled):
            taught = as_taught(adapted(catalog.take(labelled), card), card, known)
        corrections = card.corrections(folder)
        items = taught.unknown_to(known, corrections) if taught else np.arange(0)
        there = taught.catalog.row_keys(taught.hashes) if taught else items
        is_there = np.isin(known.hashes, there) | np.isin(known.hashes, corrections.hashes)
        has_grown = card.added_items + len(items) > (GROWTH_TO_REFIT - 1) * card.summary.items
        if taught and has_grown and is_there.sum() >= LEAST_SHARE_STILL_THERE * len(is_there):
            return True
        if taught and len(items):
            add_taught(folder, card, taught.take(items))
            say(f"Learnt {len(items):,} labels that {path} lacked.")
    return False


def _edits(source: Source, labels: np.ndarray) -> Edits:
    """`labels` has each item's, or the empty string."""
    assert source.manifest
    filled = {row: labels[item] for row, item in source.blank_rows.items() if labels[item]}
    if source.is_one_hot:
        header = source.manifest.table.header
        return {row: (header.index(name), "1") for row, name in filled.items() if name in header}
    return {row: (source.manifest.places["label"], label) for row, label in filled.items()}


def _listed(rows: pd.DataFrame, items: Catalog) -> pd.DataFrame:
    rows = rows.reset_index(drop=True)
    rows.insert(1, "row", items.places)
    if items.details.columns.text:
        rows.insert(2, "title", items.details.titles)
    return rows
