"""Bounds what all uploads hold together, from their first byte until their answer."""

import asyncio
import time
from dataclasses import dataclass, field

from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from taxostack_core import limits

# Longer than the gaps of a working connection. A full server drops uploads that are this quiet.
QUIET_SECONDS = 1
# The time that a full queue takes to clear at 50 requests a second.
RETRY_AFTER_SECONDS = 5


@dataclass(eq=False)
class _Upload:
    size: int = 0
    started: float = field(default_factory=time.monotonic)
    waiting_since: float = 0
    # Set only while the server waits for the client.
    timer: asyncio.Timeout | None = None

    def seconds_left(self) -> float:
        """The wait for the next bytes, which shrinks if they have come in a trickle."""
        ahead = self.size / limits.SLOWEST_BYTES_A_SECOND - (time.monotonic() - self.started)
        return limits.STALL_SECONDS + min(ahead, 0)


class UploadLimits:
    """uvicorn's own `limit_concurrency` counts no bytes, and would refuse /health too."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app
        self.uploads: set[_Upload] = set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] != "POST":
            return await self.app(scope, receive, send)
        upload = _Upload()
        self.uploads.add(upload)
        try:
            await self.app(scope, lambda: self._receive(upload, receive), send)
        finally:
            self.uploads.discard(upload)

    async def _receive(self, upload: _Upload, receive: Receive) -> Message:
        if not upload.size:
            self._require_room(upload)
        stalled = HTTPException(408, "The upload stalled.", {"Connection": "close"})
        upload.waiting_since = time.monotonic()
        try:
            async with asyncio.timeout(upload.seconds_left()) as upload.timer:
                message = await receive()
        except TimeoutError:
            raise stalled from None
        finally:
            upload.timer = None
        if upload not in self.uploads:
            raise stalled
        upload.size += len(message.get("body", b""))
        self._require_room(upload)
        return message

    def _require_room(self, upload: _Upload) -> None:
        """Stalled uploads give way, so that they cannot keep out the ones that are moving."""
        while self._is_full():
            waiting = (other for other in self.uploads if other.timer)
            quietest = min(waiting, key=lambda other: other.waiting_since, default=None)
            if not quietest or time.monotonic() - quietest.waiting_since < QUIET_SECONDS:
                self.uploads.discard(upload)
                retry = {"Retry-After": str(RETRY_AFTER_SECONDS)}
                raise HTTPException(503, "The server is busy. Try again shortly.", retry)
            self.uploads.remove(quietest)
            if quietest.timer and not quietest.timer.expired():
                quietest.timer.reschedule(0)

    def _is_full(self) -> bool:
        held = sum(upload.size for upload in self.uploads)
        return len(self.uploads) > limits.MAX_UPLOADS or held > limits.MAX_UPLOAD_BYTES_HELD
