"""The server's logic: authentication, the request queue, and inference."""

import asyncio
import math
import secrets
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus

from fastapi import HTTPException
from PIL import Image

from muntin.inference.model import Model
from muntin.io.image_files import MAX_BYTES_PER_PIXEL
from muntin.io.images import open_image_file
from muntin.io.stacks import Page, read_first_page
from muntin.io.thumbnails import shrink_image
from muntin.serving.prometheus import PrometheusMetrics
from muntin.structures.drawing import encode_jpeg
from muntin.utils.console import log_message
from muntin.utils.errors import InvalidArgumentError, MuntinError

_MEGABYTES_LIMIT = 1e6
FIRST_PAGE_NOTE = "The file holds several pages, and only the first was read. Send each page separately."


@dataclass(frozen=True)
class RequestLimits:
    """The bounds on the server's queue and on each request."""

    queue_size: int
    """How many requests may wait, in addition to those that are running."""
    max_megabytes: float
    max_megapixels: float
    upload_timeout_seconds: float = 30.0

    def __post_init__(self) -> None:
        if self.queue_size < 0:
            raise InvalidArgumentError(f"--queue must be 0 or more, got {self.queue_size}.", parameter="queue")
        if not 0 < self.max_megabytes < _MEGABYTES_LIMIT:
            message = f"--max-megabytes must be above 0 and below {_MEGABYTES_LIMIT:,.0f}, got {self.max_megabytes}."
            raise InvalidArgumentError(message, parameter="max_megabytes")
        if not self.max_megapixels > 0:
            message = f"--max-megapixels must be above 0, got {self.max_megapixels}."
            raise InvalidArgumentError(message, parameter="max_megapixels")


class DetectionService:
    """Runs `model` on uploads in `worker_count` threads, within `limits`. A `token` of None admits every client."""

    def __init__(self, model: Model, worker_count: int, limits: RequestLimits, token: str | None) -> None:
        if token is not None and not (token and token.isascii() and token.isprintable() and token == token.strip()):
            message = "--token or MUNTIN_TOKEN must be printable ASCII, not empty, and without spaces at its ends."
            raise InvalidArgumentError(message, parameter="token")
        self.model = model
        self.limits = limits
        self.token = token
        self.metrics = PrometheusMetrics()
        self._executor = ThreadPoolExecutor(worker_count)
        self._slot_count = worker_count + limits.queue_size
        self._reserved_count = 0
        self.metrics.requests_in_flight.set_function(lambda: self._reserved_count)

    def check_token(self, client_token: str | None) -> None:
        """Raise HTTP 401 if the server has a token and `client_token` differs from it."""
        if self.token is not None and not secrets.compare_digest((client_token or "").encode(), self.token.encode()):
            detail = "The token is wrong." if client_token else "Send the token, as `Authorization: Bearer TOKEN`."
            raise HTTPException(HTTPStatus.UNAUTHORIZED, detail, {"WWW-Authenticate": "Bearer"})

    @contextmanager
    def reserve_slot(self) -> Iterator[None]:
        """Hold a slot in the queue, or raise HTTP 503. Reserve it before reading the body, to bound memory.

        Only the event loop calls this, so it needs no lock.
        """
        if self._reserved_count >= self._slot_count:
            raise HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, "The queue is full. Try again.", {"Retry-After": "1"})
        self._reserved_count += 1
        try:
            yield
        finally:
            self._reserved_count -= 1

    async def predict(self, name: str, content: bytes, min_score: float | None) -> str:
        """Return the JSON line for the image file `content`, which the response calls `name`."""
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._executor, self._predict_in_thread, name, content, min_score)

    async def create_preview(self, content: bytes, max_side: int) -> tuple[bytes, tuple[int, int]]:
        """Return the image file `content` as an upright JPEG of at most `max_side`, and its full (width, height)."""
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._executor, self._create_preview_in_thread, content, max_side)

    def _predict_in_thread(self, name: str, content: bytes, min_score: float | None) -> str:
        """Decode `content`, run the model and return the JSON line for `name`. Raise HTTP 500 if the model fails."""
        page = self._decode_upload(content)
        try:
            detections = self.model(page.pixels, min_score)
        except MuntinError as error:
            log_message(str(error))  # It holds the model's path, which clients must not see.
            height, width, _ = page.pixels.shape
            detail = f"The model failed on a {width}x{height} image. The server's log has the cause."
            raise HTTPException(HTTPStatus.INTERNAL_SERVER_ERROR, detail) from error
        for label, count in Counter(detections.names).items():
            self.metrics.detection_count.labels(label).inc(count)
        notes = []
        if detections.capped:
            notes.append(self.model.cap_warning)
        if page.number is not None:
            notes.append(FIRST_PAGE_NOTE)
        notes.extend(f"{name}: {warning.text}" for warning in page.notes)
        return detections.to_json_line(name, notes=notes) if notes else detections.to_json_line(name)

    def _create_preview_in_thread(self, content: bytes, max_side: int) -> tuple[bytes, tuple[int, int]]:
        """Decode `content`, and return it as a JPEG of at most `max_side`, with its full (width, height)."""
        image = Image.fromarray(self._decode_upload(content).pixels)
        return encode_jpeg(shrink_image(image, max_side)), image.size

    def _decode_upload(self, content: bytes) -> Page:
        """Decode the first page of the image file `content`, or raise HTTP 413 or 422."""
        try:
            self._check_pixel_count(content)
            return read_first_page(content, *self.model.get_read_settings())
        except MuntinError as error:
            raise HTTPException(HTTPStatus.UNPROCESSABLE_ENTITY, str(error)) from error

    def _check_pixel_count(self, content: bytes) -> None:
        """Raise HTTP 413 if the header of `content` exceeds `max_megapixels`. A small file can decode to gigabytes."""
        with open_image_file(content) as image_file:
            pixel_weight = max(1, image_file.bytes_per_pixel / MAX_BYTES_PER_PIXEL)
            megapixels = pixel_weight * math.prod(image_file.stored_size) / 1e6
        if megapixels > self.limits.max_megapixels:
            detail = f"{megapixels:.3g} megapixels are over the limit of {self.limits.max_megapixels:g}. Shrink it."
            if pixel_weight > 1:
                detail += f" Each pixel counts {pixel_weight:g} times, because of its bands."
            raise HTTPException(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, detail)
