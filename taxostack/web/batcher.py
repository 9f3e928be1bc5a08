"""Gathers the requests that arrive while the model is busy into its next batch."""

import asyncio
from collections.abc import Callable

LARGEST_BATCH = 64  # About a second of the default model's work.
# While one batch waits on a slow member, a second keeps the cores busy. A batch has a fixed
# cost, so the second starts only for a fair number of requests.
BATCHES_AT_ONCE, WORTH_A_SECOND = 2, 6


class Batcher[Job, Result]:
    """Nothing waits for a batch to fill, so a lone request is not delayed."""

    def __init__(self, work: Callable[[list[Job]], list[Result]]) -> None:
        self.work = work
        self.waiting: list[tuple[Job, asyncio.Future[Result]]] = []
        self.workers: set[asyncio.Task[None]] = set()

    async def submit(self, job: Job) -> Result:
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self.waiting.append((job, future))
        self.workers = {worker for worker in self.workers if not worker.done()}
        room = len(self.workers) < BATCHES_AT_ONCE and len(self.waiting) >= WORTH_A_SECOND
        if room or not self.workers:
            self.workers.add(asyncio.create_task(self._drain()))
        return await asyncio.shield(future)

    async def _drain(self) -> None:
        while batch := self.waiting[:LARGEST_BATCH]:
            if len(batch) < WORTH_A_SECOND and sum(not w.done() for w in self.workers) > 1:
                return  # The other worker will take these, with those that come meanwhile.
            del self.waiting[:LARGEST_BATCH]
            try:
                results = await asyncio.to_thread(self.work, [job for job, _ in batch])
            except Exception as error:
                for _, future in batch:
                    future.set_exception(error)
            else:
                for (_, future), result in zip(batch, results, strict=True):
                    future.set_result(result)
