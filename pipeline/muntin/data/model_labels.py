"""Detecting, for each image, whether its labels are still those that a model wrote.

A writer stores a checksum for each model-labelled image. It holds the coordinates themselves, because formats and tools
round them, and a hash would take that for a correction.
"""

import re
from base64 import b64decode, b64encode
from bisect import bisect_left, bisect_right
from collections import defaultdict
from contextlib import suppress
from functools import cached_property
from hashlib import sha256
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from muntin.data.samples import LabelledImage
from muntin.data.transforms import clip_boxes, mark_points_outside
from muntin.structures import LANDMARKS, UNLABELLED, VISIBLE, Task

CHECKSUM_SUFFIX = ".checksums"
"""The suffix of the file that holds the checksums, where a label format cannot store them."""

_CHECKSUM_PREFIX = "muntin-labels"
_CHECKSUM_PATTERN = re.compile(rf"{_CHECKSUM_PREFIX}:(\w+):([\w+/=.]*):([\w+/=.]*)", re.ASCII)
_COORDINATE_SCALE = 65535  # Coordinates are stored as 16-bit fractions of the image's side.
_TOLERANCE_PIXELS = 0.75  # It covers a tool that rounds to whole pixels.


class _Coordinates(NamedTuple):
    """An image's boxes or points, independent of the order of its objects."""

    layout_digest: str
    """A digest of the class or point names, and of how often each occurs."""
    values: NDArray[Any]
    """[n, 2]: x and y in units of `_COORDINATE_SCALE`, sorted separately within each name and corner."""

    @classmethod
    def from_groups(cls, groups: dict[str, NDArray[Any]], image_size: tuple[int, int]) -> Self:
        """Quantise `groups`, which has [n, 2] or [n, 4] pixel coordinates for each name, relative to `image_size`."""
        names = sorted(name for name, rows in groups.items() if len(rows))
        layout_digest = _digest_text(repr([(name, len(groups[name])) for name in names]))
        sorted_groups = [np.sort(groups[name], axis=0).reshape(-1, 2) for name in names]
        values = np.concatenate([np.zeros((0, 2)), *sorted_groups])
        return cls(layout_digest, (values / image_size * _COORDINATE_SCALE).round().clip(0, _COORDINATE_SCALE))

    @classmethod
    def parse(cls, text: str) -> Self:
        """Deserialise the result of `str`. Raise `ValueError` if `text` is malformed."""
        layout_digest, encoded_values = text.split(".")
        values = np.frombuffer(b64decode(encoded_values), "<u2").reshape(-1, 2)
        return cls(layout_digest, values.astype(float))

    def __str__(self) -> str:
        encoded_values = b64encode(self.values.astype("<u2").tobytes()).decode()
        return f"{self.layout_digest}.{encoded_values}"

    def is_close(self, reference: _Coordinates, tolerance: NDArray[Any]) -> bool:
        """Test whether `reference` has the same layout, and values within the [2] `tolerance` of x and y."""
        if self.layout_digest != reference.layout_digest or self.values.shape != reference.values.shape:
            return False
        return bool((abs(self.values - reference.values) <= tolerance).all())


class _Checksum(NamedTuple):
    boxes: _Coordinates | None
    """None if the format derives its boxes from the points."""
    points: _Coordinates


def compute_label_checksum(image: LabelledImage, task: Task, stem: str | None = None, has_boxes: bool = True) -> str:
    """Return ASCII text that a writer stores where the reader's `look_for_mark` sees it, or "" for a person's labels.

    Args:
        image: The labels as they are written.
        task: Names the classes and points of `image`.
        stem: The image's file name without its suffix, if the writer renames it.
        has_boxes: False for a format that holds only points.
    """
    if not image.is_model_labelled and image.detections is None:
        return ""
    boxes, points = _collect_coordinates(image, task)
    stem_digest = _digest_text(stem or image.path.stem)
    return f"{_CHECKSUM_PREFIX}:{stem_digest}:{boxes if has_boxes else ''}:{points}"


class LabelChecksums:
    """The checksums in the `text` of a label file that is marked as model-labelled."""

    def __init__(self, text: str) -> None:
        self._checksums_by_stem = defaultdict[str, list[_Checksum]](list)
        for stem_digest, boxes_text, points_text in _CHECKSUM_PATTERN.findall(text):
            with suppress(ValueError):
                boxes = _Coordinates.parse(boxes_text) if boxes_text else None
                points = _Coordinates.parse(points_text)
                self._checksums_by_stem[stem_digest].append(_Checksum(boxes, points))

    def is_unchanged(self, image: LabelledImage, task: Task) -> bool:
        """Test whether the labels of `image` match a checksum. In a file without checksums, all labels do."""
        if not self._checksums_by_stem:
            return True
        boxes, points = _collect_coordinates(image, task)
        tolerance = 1 + _TOLERANCE_PIXELS * _COORDINATE_SCALE / np.array(image.size)
        candidates = self._checksums_by_stem.get(_digest_text(image.path.stem))
        if candidates is None:  # The image may have been renamed.
            candidates = self._find_candidates(boxes, tolerance) + self._find_candidates(points, tolerance)
        for checksum in candidates:
            has_same_boxes = checksum.boxes is None or checksum.boxes.is_close(boxes, tolerance)
            are_points_unread = checksum.boxes is not None and not task.points
            if has_same_boxes and (are_points_unread or checksum.points.is_close(points, tolerance)):
                return True
        return False

    @cached_property
    def _sorted_checksums(self) -> list[_Checksum]:
        return sorted(chain.from_iterable(self._checksums_by_stem.values()), key=_compute_sort_key)

    def _find_candidates(self, coordinates: _Coordinates, tolerance: NDArray[Any]) -> list[_Checksum]:
        """Return the checksums that have the layout of `coordinates`, and a sum that `tolerance` allows."""
        if not len(coordinates.values):
            return []
        total = coordinates.values.sum()
        margin = len(coordinates.values) * tolerance.sum()
        start = bisect_left(self._sorted_checksums, (coordinates.layout_digest, total - margin), key=_compute_sort_key)
        end = bisect_right(self._sorted_checksums, (coordinates.layout_digest, total + margin), key=_compute_sort_key)
        return self._sorted_checksums[start:end]


def _compute_sort_key(checksum: _Checksum) -> tuple[str, float]:
    """Return the layout and the coordinate sum of the boxes in `checksum`, or else of its points."""
    coordinates = checksum.boxes or checksum.points
    return coordinates.layout_digest, float(coordinates.values.sum())


def _collect_coordinates(image: LabelledImage, task: Task) -> tuple[_Coordinates, _Coordinates]:
    """Return the boxes and the visible points of `image` that remain once it is checked."""
    assert image.size is not None
    bounds = (0, 0, *image.size)
    objects = mark_points_outside(image.objects, bounds, task, UNLABELLED)
    boxes = clip_boxes(objects.boxes, bounds)
    is_kept = ~objects.ignored & (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
    boxes = boxes[is_kept]
    labels = objects.labels[is_kept]
    boxes_by_class = {task.classes[label]: boxes[labels == label] for label in np.unique(labels)}
    points_by_name = {}
    if LANDMARKS in objects.fields:
        for index, name in enumerate(task.points):
            points = objects.fields[LANDMARKS][is_kept, index]
            points_by_name[name] = points[points[:, 2] == VISIBLE, :2]
    return _Coordinates.from_groups(boxes_by_class, image.size), _Coordinates.from_groups(points_by_name, image.size)


def _digest_text(text: str) -> str:
    return sha256(text.encode(errors="backslashreplace")).hexdigest()[:8]
