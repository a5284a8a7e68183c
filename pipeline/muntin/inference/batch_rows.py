"""The rows of `muntin batch` for one image file, in a local thread or in a Ray worker."""

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from muntin.inference.model import Model
from muntin.io.stacks import read_pages
from muntin.utils.errors import MuntinError


class FileRows(NamedTuple):
    """The output rows of one image file."""

    lines: str
    """A JSON line for each page, followed by one for the error, if any."""
    error: str | None = None
    is_capped: bool = False
    """Whether any page reached `max_detections`."""


def predict_file(model: Model, image_path: Path, min_score: float | None, working_directory: Path) -> FileRows:
    """Run `model` on each page of `image_path`. An error becomes a row, after those of the pages before it.

    A relative `image_path` is resolved against `working_directory`, because a Ray worker's own may differ.
    """
    lines = []
    is_capped = False
    try:
        for page in read_pages(working_directory / image_path, *model.get_read_settings()):
            model.log_read_warnings(image_path, page.notes)
            detections = replace(model.detect(page.pixels, min_score), frame=page.number)
            lines.append(detections.to_json_line(_escape_invalid_utf8(image_path)))
            is_capped |= detections.capped
    except MuntinError as error:
        error_row = create_error_row(image_path, str(error))
        return FileRows("".join(lines) + error_row.lines, error_row.error, is_capped)
    return FileRows("".join(lines), None, is_capped)


def create_error_row(image_path: Path, message: str) -> FileRows:
    """Return the row for `image_path` that has null detections and `message` as its error."""
    error = _escape_invalid_utf8(message)
    row = {"image": _escape_invalid_utf8(image_path), "detections": None, "error": error}
    return FileRows(json.dumps(row) + "\n", error)


def _escape_invalid_utf8(text: Path | str) -> str:
    """Backslash-escape the bytes of `text` that are not UTF-8. File names may have them, but Parquet may not."""
    return os.fsencode(text).decode(errors="backslashreplace")
