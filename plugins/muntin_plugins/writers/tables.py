"""The writers of formats with a line for each object or image: CSV and JSON lines."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np

from muntin import Detections
from muntin.data import (
    LANDMARKS,
    MIN_POINT_SCORE,
    VISIBLE,
    LabelledImage,
    Task,
    Writer,
    compute_label_checksum,
    format_csv_row,
    log_message,
)
from muntin_plugins.rotated import CORNERS
from muntin_plugins.writers.losses import LabelFeature, report_losses
from muntin_plugins.writers.records import drop_ignored, get_detections, is_model_labelled, replace_field

_TASK_FEATURES = (LabelFeature.SKELETON, LabelFeature.MIRRORED_POINTS)

_Columns = list[tuple[str, list[Any]]]
"""The name of each column, and its cell for each object of one image. Fields may repeat a name."""


class CsvWriter(Writer):
    """A CSV file with a row for each object, with its points and fields, and an empty row for an image with none."""

    videos = "many"
    suffix = ".csv"
    applies_min_point_score = False

    def write(self, images: Iterable[LabelledImage]) -> Iterator[str]:
        images = report_losses(images, self.task, "csv", self.task.fields, _TASK_FEATURES)
        first_images = list(islice(images, 1))  # The field columns depend on array shapes, which only an image has.
        is_conversion = bool(first_images) and first_images[0].detections is None
        unreadable_fields = sorted(self.task.fields.keys() - {LANDMARKS, CORNERS})
        if is_conversion and unreadable_fields:
            names = ", ".join(f"`{name}`" for name in unreadable_fields)
            log_message(f"The columns of {names} are written, but muntin reads such fields only from coco.")

        box_header = ["class", "score", "xmin", "ymin", "xmax", "ymax"]
        if self.tracked:
            box_header.append("track_id")
        if is_conversion:
            box_header.append("ignore")
        field_header = [name for name, _ in self._build_field_columns(first_images[0])] if first_images else []
        image_header = ["filename", "frame", "timestamp"] if self.frames else ["filename"]
        origin_header = ["split", "source"] if is_conversion else ["source"]
        checksum_header = [] if self.frames else ["checksum"]
        header = [*image_header, "width", "height", *box_header, *origin_header, *field_header, *checksum_header]
        yield format_csv_row(header)
        for image in chain(first_images, images):
            rows = self._build_rows(image, is_conversion, len(box_header), len(field_header))
            yield "".join(map(format_csv_row, rows))

    def _build_rows(
        self, image: LabelledImage, is_conversion: bool, box_column_count: int, field_column_count: int
    ) -> list[list[Any]]:
        """Return a row for each object of `image`, or one row with empty box and field cells if it has none."""
        detections = get_detections(image, self.task)
        image_cells: list[Any] = [self.path_of(image.path)]
        if self.frames:
            image_cells += [detections.frame, detections.timestamp]
        image_cells += image.size or ("", "")
        source = self.source if is_model_labelled(image) else ""
        origin_cells = [image.split, source] if is_conversion else [source]

        field_columns = self._build_field_columns(image)
        rows = []
        for index, box_cells in enumerate(self._build_box_cells(image, detections)):
            field_cells = [cells[index] for _, cells in field_columns]
            rows.append([*image_cells, *box_cells, *origin_cells, *field_cells])
        if not rows:
            rows.append([*image_cells, *[""] * box_column_count, *origin_cells, *[""] * field_column_count])
        if not self.frames:  # An image's first row holds the checksum of all its labels.
            checksum = _compute_scored_checksum(image, self.task)
            for index, row in enumerate(rows):
                row.append(checksum if index == 0 else "")
        return rows

    def _build_box_cells(self, image: LabelledImage, detections: Detections) -> Iterator[list[Any]]:
        """Yield the class, score and box of each of the `detections` of `image`, with its track id or ignore flag."""
        is_label = image.detections is None
        for index, record in enumerate(detections.to_json()):
            cells = [record["label"], "" if is_label else record["score"], *record["box"]]
            if self.tracked:
                cells.append(record.get("track_id"))
            if is_label:
                cells.append(int(image.objects.ignored[index]))
            yield cells

    def _build_field_columns(self, image: LabelledImage) -> _Columns:
        """Return the columns of the fields of `image`, followed by those that flag interpolated boxes and points."""
        detections = get_detections(image, self.task)
        columns: _Columns = []
        for name, field_type in detections.field_types.items():
            is_landmarks = name == LANDMARKS
            cells_by_name = field_type.to_columns(name, detections, self.task.points if is_landmarks else ())
            if is_landmarks and image.detections is None:
                cells_by_name = _blank_unlabelled_points(cells_by_name, self.task.points)
            columns += cells_by_name.items()
        if detections.smoothed is not None:
            names = [f"{name}.smoothed" for name in ("box", *self.task.points)]
            columns += zip(names, detections.smoothed.astype(int).T.tolist(), strict=True)
        return columns


class JsonLinesWriter(Writer):
    """The JSON lines that `muntin predict` prints. Labels get a score of 1, and an unlabelled point a score of 0."""

    suffix = ".jsonl"

    def write(self, images: Iterable[LabelledImage]) -> Iterator[str]:
        unsupported_features = [LabelFeature.IGNORED, *_TASK_FEATURES]
        for image in report_losses(images, self.task, "jsonl", self.task.fields, unsupported_features):
            extra_keys: dict[str, Any] = {"source": self.source if is_model_labelled(image) else ""}
            checksum = _compute_scored_checksum(image, self.task)
            if checksum:
                extra_keys["checksum"] = checksum
            if self.task.points:
                extra_keys["point_names"] = self.task.points
            if image.split:
                extra_keys["split"] = image.split
            detections = get_detections(drop_ignored(image), self.task)
            yield detections.to_json_line(self.path_of(image.path), **extra_keys)


def _blank_unlabelled_points(cells_by_name: dict[str, list[Any]], point_names: Iterable[str]) -> dict[str, list[Any]]:
    """Return the landmark columns `cells_by_name` for labels: without scores, and without unlabelled points.

    The column `NAME.score` of each of `point_names` holds the point's state on input.
    """
    blanked = dict(cells_by_name)
    for point_name in point_names:
        states = cells_by_name[f"{point_name}.score"]
        blanked[f"{point_name}.score"] = [""] * len(states)
        for name in (f"{point_name}.x", f"{point_name}.y"):
            pairs = zip(cells_by_name[name], states, strict=True)
            blanked[name] = [cell if state == VISIBLE else "" for cell, state in pairs]
    return blanked


def _compute_scored_checksum(image: LabelledImage, task: Task) -> str:
    """Return the label checksum of `image` as it reads back from a format that stores each point's score.

    The reader applies `MIN_POINT_SCORE`, whichever threshold the prediction used.
    """
    detections = image.detections
    if detections is not None and detections.landmarks is not None:
        is_in_view = replace(detections, min_point_score=MIN_POINT_SCORE).is_point_in_view
        points = np.dstack([detections.landmarks[..., :2], is_in_view * VISIBLE])
        image = replace_field(image, LANDMARKS, points)
    return compute_label_checksum(image, task)
