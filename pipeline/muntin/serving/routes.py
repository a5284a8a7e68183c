"""The HTTP routes. The docstrings of routes and response models are their OpenAPI descriptions."""

import asyncio
from http import HTTPStatus
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import fastapi_offline
import python_multipart  # noqa: F401  # If this is missing, Starlette would fail only at the first form.
from fastapi import Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import HTMLResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, ConfigDict, Field
from starlette.datastructures import UploadFile
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp

from muntin.serving.service import DetectionService

_DEFAULT_IMAGE_NAME = "upload"
_MAX_FORM_FIELDS = 8
_MAX_JPEG_SIDE = 65_500
_FILE_SCHEMA = {"type": "string", "format": "binary"}
_REQUEST_BODIES = {
    "application/octet-stream": {"schema": _FILE_SCHEMA},
    "multipart/form-data": {"schema": {"type": "object", "properties": {"image": _FILE_SCHEMA}, "required": ["image"]}},
}
_ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    400: {"description": "The form is malformed, or does not hold exactly one file."},
    401: {"description": "The token is missing or wrong."},
    408: {"description": "The upload timed out."},
    413: {"description": "The body has too many bytes, or the image too many pixels."},
    422: {"description": "The body is not a readable image, or `min_score` is out of range."},
    500: {"description": "The model failed on this image."},
    503: {"description": "The queue is full."},
}


class Detection(BaseModel):
    """One detected object, in pixels of the upright image. Any further keys are the fields of a plugin's head."""

    model_config = ConfigDict(extra="allow")

    label: str
    score: float
    box: tuple[float, float, float, float] = Field(description="x1, y1, x2, y2")
    landmarks: list[tuple[float, float, float]] | None = Field(None, description="x, y, score, if the model has points")
    corners: list[tuple[float, float]] | None = Field(None, description="in order around a rotated box")


class PredictResponse(BaseModel):
    """The detections in one image."""

    image: str
    detections: list[Detection]
    capped: bool = Field(False, description="Whether `predict.max_detections` was reached, so objects may be missing")
    notes: list[str] = Field([], description="Warnings about detections, pages or levels that were lost")


def create_app(service: DetectionService) -> ASGIApp:
    """Create the ASGI application that exposes `service`, with its pages and its Prometheus metrics."""
    max_body_size = round(service.limits.max_megabytes * 1e6)
    app = FastAPI(title="muntin", version=version("muntin"), docs=None, max_body_size=max_body_size)
    _add_api_routes(app, service)
    _add_pages(app, service.limits.max_megabytes)
    return service.metrics.instrument_app(app)


def _add_api_routes(app: FastAPI, service: DetectionService) -> None:
    """Add the routes that call `service` to `app`. Each `name` determines an OpenAPI operation id."""

    async def check_credentials(
        credentials: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
    ) -> None:
        service.check_token(credentials.credentials if credentials else None)

    authentication = [] if service.token is None else [Depends(check_credentials)]

    @app.post(
        "/predict",
        name="predict",
        dependencies=authentication,
        response_model=PredictResponse,
        responses=_ERROR_RESPONSES,
        openapi_extra={"requestBody": {"required": True, "content": _REQUEST_BODIES}},
    )
    async def detect_objects(
        request: Request, min_score: Annotated[float | None, Query(ge=0, le=1)] = None
    ) -> Response:
        """Detect objects in one image, sent as the body or as the only file of a form.

        `min_score` replaces the thresholds that the model stores.
        """
        with service.reserve_slot():
            name, content = await _receive_upload(request, service.limits.upload_timeout_seconds)
            return Response(await service.predict(name, content, min_score), media_type="application/json")

    @app.post("/preview", dependencies=authentication, include_in_schema=False)
    async def create_preview(
        request: Request, max_side: Annotated[int, Query(ge=1, le=_MAX_JPEG_SIDE)] = _MAX_JPEG_SIDE
    ) -> Response:
        """Return the upright image as a JPEG file, shrunk to `max_side`. `X-Image-Size` has its original size."""
        with service.reserve_slot():
            _, content = await _receive_upload(request, service.limits.upload_timeout_seconds)
            jpeg, (width, height) = await service.create_preview(content, max_side)
            return Response(jpeg, media_type="image/jpeg", headers={"X-Image-Size": f"{width}x{height}"})

    @app.get("/health", name="health")
    async def get_health() -> dict[str, str]:
        """Report that the model is loaded. This needs no token, and responds even when the queue is full."""
        return {"status": "ok"}

    @app.get("/metadata", name="metadata", dependencies=authentication)
    async def get_metadata() -> dict[str, Any]:
        """Return the model's classes, points, skeleton, fields and thresholds."""
        metadata = service.model.metadata
        values = metadata.model_dump(include={"classes", "points", "skeleton", "fields"})
        return values | {"thresholds": metadata.thresholds}

    @app.get("/metrics", name="metrics", dependencies=authentication, response_class=Response)
    async def get_metrics() -> Response:
        """Return the server's metrics in Prometheus' text format."""
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)


def _add_pages(app: FastAPI, max_megabytes: float) -> None:
    """Add the upload page, which enforces `max_megabytes` in the browser, and the OpenAPI page to `app`."""
    # FastAPI's own docs page loads Swagger UI from a CDN. docs.html loads this copy.
    app.mount("/static", StaticFiles(packages=[(fastapi_offline.__name__, "static")]))
    docs_page = Path(__file__).with_name("docs.html").read_text(encoding="utf-8")
    upload_page = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    upload_page = upload_page.replace("MAX_MEGABYTES", f"{max_megabytes:g}")

    @app.get("/", include_in_schema=False)
    async def get_upload_page() -> HTMLResponse:
        return HTMLResponse(upload_page)

    @app.get("/docs", include_in_schema=False)
    async def get_docs_page() -> HTMLResponse:
        return HTMLResponse(docs_page)


async def _receive_upload(request: Request, timeout_seconds: float) -> tuple[str, bytes]:
    """Return the name and the bytes of the image in `request`. The timeout frees the slot of a stalled upload."""
    try:
        async with asyncio.timeout(timeout_seconds):
            if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
                return await _read_form_file(request)
            return _DEFAULT_IMAGE_NAME, await request.body()
    except TimeoutError as error:
        detail = f"The body did not arrive within {timeout_seconds:g} seconds."
        raise HTTPException(HTTPStatus.REQUEST_TIMEOUT, detail) from error
    except ClientDisconnect as error:
        raise HTTPException(HTTPStatus.BAD_REQUEST, "The client disconnected.") from error


async def _read_form_file(request: Request) -> tuple[str, bytes]:
    """Return the name and the bytes of the only file in the multipart form of `request`, or raise HTTP 400."""
    async with request.form(max_files=1, max_fields=_MAX_FORM_FIELDS) as form:
        if "min_score" in form:
            raise HTTPException(HTTPStatus.BAD_REQUEST, "`min_score` belongs in the query: /predict?min_score=0.5.")
        for _, value in form.multi_items():
            if isinstance(value, UploadFile):
                return value.filename or _DEFAULT_IMAGE_NAME, await value.read()
    raise HTTPException(HTTPStatus.BAD_REQUEST, "The form holds no file. Send one, as in `curl -F image=@photo.jpg`.")
