"""The routes. Photos come only as uploads, never as paths or URLs."""

import asyncio
import warnings
from importlib.metadata import version
from typing import Annotated

import uvicorn
from fastapi import Body, Depends, FastAPI, File, Form, HTTPException, Query, UploadFile
from fastapi import Request as HttpRequest
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse, Response
from fastapi_offline import FastAPIOffline
from pydantic import Base64Bytes, BaseModel, Field
from starlette.datastructures import FormData
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from threadpoolctl import threadpool_limits

from pipelines.model.loaded import Request
from pipelines.model.predictor import Predictor
from pipelines.report.page import render
from taxostack.web.answers import Prediction, Upload
from taxostack.web.latest import LatestModel, Served
from taxostack.web.protocol import TimedProtocol
from taxostack.web.uploads import UploadLimits
from taxostack_core.errors import UnreadablePhoto, UserError
from taxostack_core.limits import MAX_ITEMS_PER_REQUEST, MAX_PHOTOS_PER_ITEM, MAX_REQUEST_BYTES
from taxostack_core.numeric.topk import TOP
from taxostack_core.photos.jpeg import shrunk
from taxostack_core.runtime.progress import say

LOOPBACK = ["127.0.0.1", "localhost", "[::1]"]
# Half of the second that Kubernetes gives a probe by default.
HEALTH_PATIENCE_SECONDS = 0.5
PREVIEW_SIDE = 320


class Problem(BaseModel):
    """Why a request was refused."""

    detail: str


REFUSALS: dict[int | str, dict] = {
    408: {"model": Problem, "description": "The upload stalled."},
    413: {"description": f"The request is over {MAX_REQUEST_BYTES >> 20} MiB."},
    422: {"model": Problem, "description": "A value is invalid, or nothing can be read."},
    503: {"model": Problem, "description": "The server is busy. See `Retry-After`."},
}


class Health(BaseModel):
    """The server is up."""

    status: str = "ok"
    classes: int
    model: str = Field(description="The version of the model. It changes with `add` or a refit.")


class Options(BaseModel):
    """The query of a prediction."""

    top_k: int = Field(1, ge=1, le=TOP, description="Classes to give, the best included.")
    precision: float | None = Field(
        None, gt=0, lt=1, description="The chance of being right that an `ok` item must have."
    )
    neighbours: int = Field(0, ge=0, le=20, description="Similar training photos to show.")
    student: bool = Field(False, description="Answer with the distilled network alone.")

    def upload(self, id: str, photos: list[bytes], cells: dict[str, str]) -> Upload:
        request = Request(self.top_k, self.precision, student=self.student)
        return Upload(id, photos, cells, request, self.neighbours)


class Item(BaseModel):
    """One item of a batch."""

    id: str = Field("", max_length=1000, description="Returned with the answer.")
    photos: list[Base64Bytes] = Field(
        [], max_length=MAX_PHOTOS_PER_ITEM, description="Each file's content, in base64."
    )
    fields: dict[str, str] = Field({}, description="Text and numbers, as `/inputs` names them.")


class Inputs(BaseModel):
    """Any of these may be missing from an item."""

    photos: bool
    text: tuple[str, ...]
    numbers: tuple[str, ...]


async def _form(request: HttpRequest) -> FormData:
    return await request.form()


async def _answers(served: Served, uploads: list[Upload]) -> list[Prediction]:
    try:
        served.predictor.require_student(uploads[0].request)
    except UserError as error:
        raise HTTPException(422, str(error)) from error
    return await asyncio.gather(*map(served.batcher.submit, uploads))


def _nothing_given(predictor: Predictor) -> str:
    names = ["photos"] * predictor.card.reads_photos + list(predictor.card.details.names)
    return f"{' or '.join(names)}: Field required"


def create_app(predictor: Predictor, hosts: list[str] | None = None) -> FastAPI:
    """With `hosts`, a request for any other host name is refused."""
    # FastAPI's own docs page loads from a CDN. This one passes arguments that FastAPI deprecates.
    with warnings.catch_warnings(action="ignore"):
        app: FastAPI = FastAPIOffline(
            title="taxostack",
            version=version("taxostack"),
            redoc_url=None,
            swagger_ui_parameters={"validatorUrl": None},
            telemetry={"auto_configure": False},
        )
    app.add_middleware(UploadLimits)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_REQUEST_BYTES)
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=hosts)
    latest = LatestModel(predictor)
    page = render(str(__package__), "page.html")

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
    async def health() -> Health:
        served = await latest.get(HEALTH_PATIENCE_SECONDS)
        return Health(classes=len(served.predictor.taxonomy), model=served.version)

    @app.get("/inputs")
    async def inputs() -> Inputs:
        """What the model reads. Its text and number columns are form fields of `/predict`."""
        card = (await latest.get()).predictor.card
        return Inputs(photos=card.reads_photos, text=card.details.text, numbers=card.details.number)

    @app.post("/predict", responses=REFUSALS)
    async def predict(
        form: Annotated[FormData, Depends(_form)],
        options: Annotated[Options, Query()],
        photos: Annotated[list[UploadFile], File(description="The item's photos.")] = [],  # noqa: B006
        id: Annotated[str, Form(max_length=1000, description="Returned with the answer.")] = "",
    ) -> Prediction:
        """Classify one item from its photos and any fields that `/inputs` names."""
        served = await latest.get()
        contents = []
        for photo in photos:
            contents.append(await photo.read())
            await photo.close()  # Or it would be held twice while it waits.
        cells = {
            n: cell
            for n, cell in form.items()
            if isinstance(cell, str) and n not in ("id", "photos")
        }
        (answer,) = await _answers(served, [options.upload(id, contents, cells)])
        if answer.status == "unreadable":
            raise HTTPException(422, "; ".join(answer.skipped) or _nothing_given(served.predictor))
        return answer

    @app.post("/predict/batch", responses=REFUSALS)
    async def predict_batch(
        items: Annotated[list[Item], Body(min_length=1, max_length=MAX_ITEMS_PER_REQUEST)],
        options: Annotated[Options, Query()],
    ) -> list[Prediction]:
        """Classify several items, each as `/predict` would. The answers are in their order."""
        uploads = [options.upload(item.id, item.photos, item.fields) for item in items]
        return await _answers(await latest.get(), uploads)

    @app.post("/preview", include_in_schema=False)
    def preview(photo: UploadFile) -> Response:
        """Browsers cannot show HEIC or TIFF."""
        try:
            return Response(shrunk(photo.file.read(), PREVIEW_SIDE), media_type="image/jpeg")
        except UnreadablePhoto as error:
            raise HTTPException(422, str(error)) from error

    return app


def serve(predictor: Predictor, host: str, port: int) -> None:
    # Checking the host name stops a web page from reaching a local server by DNS rebinding.
    app = create_app(predictor, LOOPBACK if host in (*LOOPBACK, "::1") else None)
    del predictor  # So that it is freed once a new model replaces it.
    say(f"Serving on http://{host}:{port}")
    # After a small product, BLAS's idle threads spin on the cores that the networks need.
    with threadpool_limits(1, "blas"):
        uvicorn.run(app, host=host, port=port, http=TimedProtocol, log_level="warning")
