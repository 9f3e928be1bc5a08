"""uvicorn's HTTP, with a time limit on a request's headers, for which it has no setting."""

import asyncio

from uvicorn.protocols.http.h11_impl import H11Protocol

from taxostack_core import limits

TIMED_OUT = b"HTTP/1.1 408 Request Timeout\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"


class TimedProtocol(H11Protocol):
    """The limit also ends a refused upload, whose remainder uvicorn reads and discards."""

    _timer: asyncio.TimerHandle

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._timer = self.loop.call_later(limits.STALL_SECONDS, self._close_unless_busy)

    def on_response_complete(self) -> None:
        self._timer.cancel()
        self._timer = self.loop.call_later(limits.STALL_SECONDS, self._close_unless_busy)
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def _close_unless_busy(self) -> None:
        if self.transport.is_closing() or (self.cycle and not self.cycle.response_complete):
            return
        unfinished_headers, _ = self.conn.trailing_data
        if unfinished_headers:
            self.transport.write(TIMED_OUT)
        self.transport.close()
