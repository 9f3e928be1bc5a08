"""Follows the model's folder, so that `add` or a refit reaches a running server."""

import asyncio
import gc
import time

from pipelines.model.predictor import Predictor
from taxostack.web.answers import Answerer
from taxostack.web.batcher import Batcher
from taxostack_core.runtime.progress import say
from taxostack_core.store.files import digest
from taxostack_core.store.model_folder import Stamp

# A folder that is still being copied loads later. Trying seldom keeps a broken one cheap.
RETRY_SECONDS = 10


class Served:
    """A request keeps the one that it started with."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor, self.batcher = predictor, Batcher(Answerer(predictor))
        self.version = digest(predictor.card)


class LatestModel:
    """Gives each request the newest model that could be loaded."""

    def __init__(self, predictor: Predictor) -> None:
        self._served = Served(predictor)
        self._loading: asyncio.Task[None] | None = None
        self._failed: Stamp | None = None
        self._retry_at = 0.0

    async def get(self, patience: float | None = None) -> Served:
        """The request that finds a new model waits for it. The old one answers the others."""
        folder = self._served.predictor.folder
        stamp = folder.stamp()
        is_due = stamp != self._failed or time.monotonic() >= self._retry_at
        if stamp != folder.stamp_at_load and is_due and not self._loading:
            self._loading = asyncio.create_task(self._replace(stamp))
            await asyncio.wait([self._loading], timeout=patience)
        return self._served

    async def _replace(self, stamp: Stamp) -> None:
        path, device = self._served.predictor.folder.path, self._served.predictor.device
        try:
            self._served = await asyncio.to_thread(lambda: Served(Predictor(path, device)))
            # A predictor refers to itself, so the old one's memory would wait for a rare full pass.
            gc.collect()
            say(f"Serving the new model in {path}.")
        except Exception as error:
            if stamp != self._failed:
                say(f"Still serving the old model, as the new one cannot be loaded: {error}")
            self._failed, self._retry_at = stamp, time.monotonic() + RETRY_SECONDS
        finally:
            self._loading = None
