"""One review: decisions go to the run's history at once, and the model follows them."""

from dataclasses import replace
from pathlib import Path
from threading import Event, Lock

import numpy as np

from pipelines.model import history
from pipelines.model.history import History
from pipelines.model.keeping_up import keep_up
from pipelines.model.learning import require_extendable
from pipelines.model.loaded import LoadedModel
from pipelines.model.predictor import Predictor
from pipelines.model.taught import Taught
from pipelines.review.queue import Queue
from pipelines.review.scoring import Scoring
from pipelines.review.suspects import suspect_queue
from taxostack_core.config import ColumnChanges
from taxostack_core.data.catalog import NO_LABEL
from taxostack_core.data.labels import clean_label
from taxostack_core.data.scan import CHECK_SIZE
from taxostack_core.data.taxonomy import Taxonomy
from taxostack_core.errors import UserError
from taxostack_core.numeric import ragged
from taxostack_core.photos.reading import read_photos
from taxostack_core.readers import Data, read_new_catalog
from taxostack_core.store.run_store import claim_model, run_of

DOUBTFUL, SUSPECTS = "doubtful", "suspects"
REMEMBERED_PHOTOS = 30_000  # About 150 MB for each trunk.
IDLE_SECONDS = 1  # Between looks for another command's changes.


class Session:
    """One thread runs `work`. The other methods are quick, and may be called from any."""

    def __init__(
        self, path: str | Path, data: Data, precision: float, columns: ColumnChanges = None
    ) -> None:
        self.model: LoadedModel = Predictor(path)
        card, run = self.model.card, run_of(self.model.folder)
        if not run:
            raise UserError(f"{path} is a model outside its run, which would keep no decisions.")
        if card.outside_names:
            raise UserError("This model needs outside scores, which a review does not have.")
        require_extendable(card)
        catalog = read_new_catalog(data, card.columns, columns, None, card.details)
        if len(blank := np.flatnonzero(catalog.labels == NO_LABEL)):
            catalog = catalog.take(blank)
        self.run, self.scoring = run, Scoring(catalog, precision)
        self.queues = {DOUBTFUL: self.scoring.queue}
        if card.held_out_part and (suspects := suspect_queue(run, card)):
            self.queues[SUSPECTS] = suspects
        self.model.runtime.remember(REMEMBERED_PHOTOS)
        self.scoring.follow(self.model)
        # Why the model is not learning, if it is not.
        self.fault = ""
        self._lock, self._changed = Lock(), Event()
        self._read_history()

    def _read_history(self) -> None:
        with self._lock:
            self._stamp, self.history = history.stamp(self.run), History.of(self.run)
            for queue in self.queues.values():
                queue.mark(self.history.entries)

    def step(self) -> bool:
        """Learns what is new, and scores some items. False if there was nothing to do."""
        if history.stamp(self.run) != self._stamp:
            self._read_history()
        if self.history.position != self.model.card.position:
            with claim_model(self.run.path):
                keep_up(self.run, self.model.runtime)
        if self.run.model.stamp() != self.model.folder.stamp_at_load:
            self.model = LoadedModel(self.run.path, warm=self.model.runtime)
            self.scoring.follow(self.model)
        return self.scoring.step()

    def work(self, stop: Event) -> None:
        while not stop.is_set():
            self._changed.clear()
            try:
                has_more, self.fault = self.step(), ""
            except Exception as error:  # Decisions are still stored, so the page must go on.
                has_more, self.fault = False, str(error) or repr(error)
            if not has_more:
                self._changed.wait(IDLE_SECONDS)

    def decide(self, queue: Queue, items: list[int], label: str) -> int:
        """Returns the step, by which it can be undone."""
        if not (label := clean_label(label)):
            raise UserError("A class needs a name.")
        items = sorted(set(items))
        taught = self._taught(queue, np.array(items), label)
        entries = taught.entries(self.run, are_picked=len(items) > 1 or items[0] not in queue.drawn)
        with self._lock:
            keys = ({"item": queue.key(item)} for item in items)
            step = history.append(self.run, [e | key for e, key in zip(entries, keys, strict=True)])
            queue.is_done[items] = True
        self._changed.set()
        return step

    def _taught(self, queue: Queue, items: np.ndarray, label: str) -> Taught:
        """Photos are kept even if this model reads none, since the next fit may."""
        model, whole, given = self.model, queue.catalog, queue.catalog.take(items)
        taxonomy = model.taxonomy.extended(Taxonomy.of([label]))
        labels = taxonomy.codes([label]).repeat(len(items)).astype(np.int32)
        readings = read_photos(given.photos, CHECK_SIZE)
        hashes = np.array([r[0] if isinstance(r, tuple) else 0 for r in readings], np.int64)
        kept = ~np.isin(hashes, [0, *model.card.placeholders])
        catalog = replace(given, labels=labels, taxonomy=taxonomy).with_photos(kept)[0]
        if len(catalog) < len(items):
            raise UserError("An item's photos can no longer be read, so nothing was stored.")
        files = whole.photos.identities()
        in_data = [
            np.sum(files == files[row]) for row in ragged.select(whole.offsets, items)[1][kept]
        ]
        return Taught.of(catalog, hashes[kept], model.index.hash_table.uses(hashes[kept]) + in_data)

    def skip(self, queue: Queue, item: int) -> int:
        entry = {"skip": True, "id": queue.catalog.ids[item], "item": queue.key(item)}
        with self._lock:
            if queue.is_done[item]:
                raise UserError("This item has been decided in another tab.")
            queue.skipped = [*(other for other in queue.skipped if other != item), item]
            return history.append(self.run, [entry])

    def undo(self, queue: Queue, step: int) -> list[int]:
        """Returns the items that wait again. They go to the front."""
        ids = [entry["id"] for entry in history.take_back(self.run, step)]
        self._read_history()
        items = np.flatnonzero(queue.catalog.ids.isin(ids) & ~queue.is_done)
        self.scoring.scored_by[items if queue is self.scoring.queue else []] = 0
        queue.order = np.append(items, queue.order[~np.isin(queue.order, items)])
        self._changed.set()
        return items.tolist()
