"""The review page's routes. Only a page that this server sent has the token that writes."""

import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from threading import Event, Thread
from typing import Annotated, Any

import uvicorn
from fastapi import Depends, FastAPI, Header, HTTPException, Path, Query, Request
from fastapi.responses import HTMLResponse, JSONResponse, Response
from pydantic import BaseModel, Field
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.middleware.trustedhost import TrustedHostMiddleware

from pipelines.report.page import render
from pipelines.review.display import Display
from pipelines.review.queue import Queue
from pipelines.review.session import Session
from taxostack.web.app import LOOPBACK
from taxostack_core.data.labels import near_twin
from taxostack_core.errors import UnreadablePhoto, UserError
from taxostack_core.photos.jpeg import shrunk
from taxostack_core.runtime.progress import say

# The page holds this many items ready, so that a key press waits for nothing.
ITEMS_AHEAD, ITEMS_IN_A_GRID = 6, 24
# No other site may frame the page to steer a click, nor embed its photos.
HEADERS = {
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
KEPT_BY_THE_BROWSER = {"Cache-Control": "private, max-age=3600"}


class Decision(BaseModel):
    """Without a label, the first item is skipped."""

    items: list[int] = Field(min_length=1, max_length=ITEMS_IN_A_GRID)
    label: str | None = Field(None, max_length=1000)


def create_review_app(session: Session) -> FastAPI:
    display, token, stop = Display(session), secrets.token_urlsafe(), Event()
    # In photos' addresses, since the next review on this port numbers other items.
    page = render(str(__package__), "review.html", token=token, visit=secrets.token_hex(8))

    @asynccontextmanager
    async def learning(_: FastAPI) -> AsyncIterator[None]:
        (worker := Thread(target=session.work, args=(stop,), daemon=True)).start()
        yield
        stop.set()
        worker.join()

    app = FastAPI(openapi_url=None, lifespan=learning, telemetry={"auto_configure": False})
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=2**16)
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=LOOPBACK)

    @app.middleware("http")
    async def guarded(
        request: Request, answer: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        (response := await answer(request)).headers.update(HEADERS)
        return response

    @app.exception_handler(UserError)
    @app.exception_handler(UnreadablePhoto)
    @app.exception_handler(OSError)
    def refused(_: Request, error: Exception) -> Response:
        return JSONResponse({"detail": str(error)}, 422)

    def from_our_page(x_token: Annotated[str, Header()] = "") -> None:
        if not secrets.compare_digest(x_token.encode(), token.encode()):
            raise HTTPException(403, "The review was started again. Reload this page.")

    def named(queue: str) -> Queue:
        if queue not in session.queues:
            raise HTTPException(404, "There is no such queue.")
        return session.queues[queue]

    def require_within(numbers: list[int], count: int) -> None:
        if not all(0 <= number < count for number in numbers):
            raise HTTPException(404, "There is no such item.")

    ours = [Depends(from_our_page)]

    def state(queue: Queue, items: list[int]) -> dict[str, Any]:
        return display.progress() | {"items": [display.item(queue, item) for item in items]}

    @app.get("/")
    def home() -> HTMLResponse:
        return HTMLResponse(page, headers={"Cache-Control": "no-store"})

    @app.get("/classes", dependencies=ours)
    def classes() -> Response:
        return JSONResponse(display.classes())

    @app.get("/example")
    def example(label: str, number: Annotated[int, Query(ge=0)]) -> Response:
        try:
            return Response(display.example(label, number), media_type="image/jpeg")
        except IndexError:
            raise HTTPException(404, "There is no such example.") from None

    @app.get("/{queue}/photo/{row}")
    def photo(
        chosen: Annotated[Queue, Depends(named)],
        row: int,
        side: Annotated[int, Query(ge=16, le=2000)],
    ) -> Response:
        require_within([row], len(chosen.catalog.photos))
        content = shrunk(chosen.catalog.photos.read(row), side)
        return Response(content, headers=KEPT_BY_THE_BROWSER, media_type="image/jpeg")

    @app.get("/{queue}/next", dependencies=ours)
    def upcoming(chosen: Annotated[Queue, Depends(named)]) -> dict[str, Any]:
        return state(chosen, chosen.next(ITEMS_AHEAD))

    @app.get("/{queue}/like/{item}", dependencies=ours)
    def like(chosen: Annotated[Queue, Depends(named)], item: int) -> dict[str, Any]:
        require_within([item], len(chosen.catalog))
        return state(chosen, chosen.like(item, ITEMS_IN_A_GRID))

    @app.post("/{queue}/decide", dependencies=ours)
    def decide(chosen: Annotated[Queue, Depends(named)], decision: Decision) -> dict[str, Any]:
        require_within(decision.items, len(chosen.catalog))
        taxonomy, label = session.model.taxonomy, decision.label
        if label is None:
            return {"step": session.skip(chosen, decision.items[0])} | upcoming(chosen)
        step = session.decide(chosen, decision.items, label)
        twin = near_twin(label, taxonomy.labels) if taxonomy.codes([label])[0] < 0 else None
        return upcoming(chosen) | {"step": step, "twin": twin}

    @app.post("/{queue}/undo/{step}", dependencies=ours)
    def undo(
        chosen: Annotated[Queue, Depends(named)], step: Annotated[int, Path(ge=1)]
    ) -> dict[str, Any]:
        return state(chosen, [*session.undo(chosen, step)[:1], *chosen.next(ITEMS_AHEAD)])

    return app


def serve_review(session: Session, port: int) -> None:
    say(f"Review at http://127.0.0.1:{port} (Ctrl-C ends it; every decision is already stored)")
    uvicorn.run(create_review_app(session), host="127.0.0.1", port=port, log_level="warning")
