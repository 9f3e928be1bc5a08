"""The routes. Photos come only as uploads, never as paths or URLs."""

from importlib.resources import files
from typing import Annotated

import uvicorn
from fastapi import Depends, FastAPI, Form, HTTPException, Query, UploadFile
from fastapi import Request as HttpRequest
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi_offline import FastAPIOffline
from pydantic import BaseModel
from starlette.datastructures import FormData
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from threadpoolctl import threadpool_limits

from pipelines.model.loaded import Request
from pipelines.model.predictor import Predictor
from taxostack.web.answers import Prediction, Upload
from taxostack.web.latest import LatestModel
from taxostack.web.protocol import TimedProtocol
from taxostack.web.uploads import UploadLimits
from taxostack_core.errors import UserError
from taxostack_core.limits import MAX_REQUEST_BYTES
from taxostack_core.numeric.topk import TOP
from taxostack_core.runtime.progress import say

LOOPBACK = ["127.0.0.1", "localhost", "[::1]"]
# Half of the second that Kubernetes gives a probe by default.
HEALTH_PATIENCE_SECONDS = 0.5


class Inputs(BaseModel):
    """Any of these may be missing from an item."""

    photos: bool
    text: tuple[str, ...]
    numbers: tuple[str, ...]


async def _form(request: HttpRequest) -> FormData:
    return await request.form()


def _nothing_given(predictor: Predictor) -> str:
    names = ["photos"] * predictor.card.reads_photos + list(predictor.card.details.names)
    return f"{' or '.join(names)}: Field required"


def create_app(predictor: Predictor, hosts: list[str] | None = None) -> FastAPI:
    """With `hosts`, a request for any other host name is refused."""
    app: FastAPI = FastAPIOffline(
        title="taxostack",
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
        telemetry={"auto_configure": False},
    )
    app.add_middleware(UploadLimits)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_REQUEST_BYTES)
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=hosts)
    latest = LatestModel(predictor)
    page = files(__package__).joinpath("page.html").read_text("utf-8")

    @app.exception_handler(RequestValidationError)
    async def invalid(_: object, error: RequestValidationError) -> JSONResponse:
        # The default handler echoes the input, and fails on NaN and on uploads.
        causes = [
            f"{'.'.join(map(str, cause['loc'][1:]))}: {cause['msg']}" for cause in error.errors()
        ]
        return JSONResponse({"detail": "; ".join(causes)}, 422)

    @app.get("/", include_in_schema=False)
    async def home() -> HTMLResponse:
        return HTMLResponse(page)

    @app.get("/health")
    async def health() -> dict[str, str | int]:
        served = await latest.get(HEALTH_PATIENCE_SECONDS)
        return {"status": "ok", "classes": len(served.predictor.taxonomy)}

    @app.get("/inputs")
    async def inputs() -> Inputs:
        """What the model reads. Its text and number columns are form fields of `/predict`."""
        card = (await latest.get()).predictor.card
        return Inputs(photos=card.reads_photos, text=card.details.text, numbers=card.details.number)

    @app.post("/predict")
    async def predict(
        form: Annotated[FormData, Depends(_form)],
        photos: list[UploadFile] = [],  # noqa: B006 (FastAPI copies it.)
        id: Annotated[str, Form(max_length=1000)] = "",
        top_k: Annotated[int, Query(ge=1, le=TOP)] = 1,
        precision: Annotated[float | None, Query(gt=0, lt=1)] = None,
        neighbours: Annotated[int, Query(ge=0, le=20)] = 0,
        student: bool = False,
    ) -> Prediction:
        """Classify one item from its photos and any fields that `/inputs` names."""
        request = Request(top_k, precision, student=student)
        served = await latest.get()
        try:
            served.predictor.require_student(request)
        except UserError as error:
            raise HTTPException(422, str(error)) from error
        contents = []
        for photo in photos:
            contents.append(await photo.read())
            await photo.close()  # Or it would be held twice while it waits.
        cells = {
            n: cell
            for n, cell in form.items()
            if isinstance(cell, str) and n not in ("id", "photos")
        }
        answer = await served.batcher.submit(Upload(id, contents, cells, request, neighbours))
        if answer.status == "unreadable":
            raise HTTPException(422, "; ".join(answer.skipped) or _nothing_given(served.predictor))
        return answer

    return app


def serve(predictor: Predictor, host: str, port: int) -> None:
    # Checking the host name stops a web page from reaching a local server by DNS rebinding.
    app = create_app(predictor, LOOPBACK if host in (*LOOPBACK, "::1") else None)
    del predictor  # So that it is freed once a new model replaces it.
    say(f"Serving on http://{host}:{port}")
    # After a small product, BLAS's idle threads spin on the cores that the networks need.
    with threadpool_limits(1, "blas"):
        uvicorn.run(app, host=host, port=port, http=TimedProtocol, log_level="warning")
