"""The base class of field types that give objects another shape than an upright box."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from muntin.structures.field_type import Array, ElementErrors, FieldType, Region

BOX_CORNER_INDICES = [[0, 1], [2, 1], [2, 3], [0, 3]]
"""Indexes x1, y1, x2, y2 into the [4, 2] corners of that box, clockwise from the top left."""

_MIN_CORRECT_IOU = 0.5
_EXAMPLE_ROTATION_DEGREES = 10


class ShapeError(NamedTuple):
    """One measure by which n predicted shapes differ from their labels."""

    name: str
    unit: str
    """`muntin eval` gives the mean as NAME_error_UNIT."""
    tolerance: float
    """The largest error of a correct shape. `muntin eval` gives the fraction within it as NAME_accuracy."""
    values: Array
    """[n] absolute errors."""


class Geometry(FieldType):
    """A field type that replaces the object's box in scoring, drawing and tracking. It takes no wiring.

    A subclass needs a `name`, `from_boxes`, `move`, `overlaps` and `outlines`, from which the other methods follow.
    """

    is_geometry = True

    @abstractmethod
    def from_boxes(self, boxes: Array) -> Array:
        """Return the shapes of objects that are labelled only by [n, 4] upright `boxes`."""

    @abstractmethod
    def move(self, values: Array, matrix: Array) -> Array:
        """Return the shapes `values` after the [2, 3] `matrix`, which maps (x, y, 1) to the new (x, y)."""

    @abstractmethod
    def overlaps(self, first: Array, second: Array) -> Array:
        """Return the [n] IoUs of each shape in `first` with the one in the same row of `second`."""

    @abstractmethod
    def outlines(self, values: Array) -> Array:
        """Return the [n, K, 2] polygons that are drawn for the shapes `values`, in place of their boxes."""

    def compute_errors(self, predicted: Array, labelled: Array) -> list[ShapeError]:
        """Return the errors of each row of `predicted` against `labelled` that verdicts cover beside the IoU."""
        return []

    def extents(self, values: Array) -> Array:
        """Return the [n, 4] upright boxes around the shapes `values`."""
        outlines = self.outlines(values)
        return np.hstack([outlines.min(1), outlines.max(1)])

    def crop(self, values: Array, region: Region) -> tuple[Array, Array]:
        """Return the labels of the shapes `values` in a crop to `region`, and the [n] fractions of them inside it."""
        boxes = self.extents(values)
        clipped_boxes = boxes.clip(region[:2] * 2, region[2:] * 2)
        clipped_areas = (clipped_boxes[:, 2:] - clipped_boxes[:, :2]).prod(1)
        areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
        return values, clipped_areas / areas.clip(min=1e-9)

    def compute_areas(self, values: Array) -> Array:
        """Return the [n] float64 areas of the shapes `values` in pixels, by the shoelace formula on their outlines."""
        x, y = np.moveaxis(self.outlines(values).astype(float), -1, 0)
        areas: Array = abs((x * np.roll(y, 1, 1) - y * np.roll(x, 1, 1)).sum(1)) / 2
        return areas

    def describe_boxes(self, values: Array, boxes: Array) -> tuple[Array, Array, Array]:
        """Return `Detections.centres`, `sizes` and `angles` for the shapes `values`: by default those of `boxes`."""
        return describe_upright_boxes(boxes)

    def compute_track_points(self, values: Array) -> Array:
        """Return float32 [n, P, 2] points that tracking and smoothing compare beside the boxes: by default none."""
        return np.zeros((len(values), 0, 2), np.float32)

    def interpolate(self, start: Array, end: Array, fraction: float) -> Array:
        """Return the shape at `fraction` of the way from the [1, ...] shape `start` to `end`, for a gap in a track.

        By default it is `start`, mapped onto the interpolated upright box.
        """
        start_corners = self.extents(start)[0, BOX_CORNER_INDICES]
        end_corners = self.extents(end)[0, BOX_CORNER_INDICES]
        corners = start_corners + fraction * (end_corners - start_corners)
        return self.move(start, fit_affine_matrix(start_corners, corners)).astype(np.float32)

    def transform(self, values: Array, matrix: Array) -> Array:
        """Apply `matrix` to the shapes `values` with `move`."""
        return self.move(values, matrix)

    def create_default_values(self, boxes: Array, value_shape: tuple[int, ...]) -> Array:
        """Return the float32 shapes of the [n, 4] upright `boxes`."""
        return self.from_boxes(boxes).astype(np.float32)

    def compute_error(self, predicted: Array, labelled: Array, boxes: Array) -> ElementErrors:
        """Measure 1 - IoU for each object."""
        ious = self.overlaps(predicted, labelled)
        return ElementErrors({"error": 1 - ious}, ious >= _MIN_CORRECT_IOU, np.arange(len(ious)))

    def split_by_unit(self, values: Any) -> dict[str, Any]:
        return {"pixels": values}

    def create_example(
        self, centre: Array, half_diagonal: Array, value_shape: tuple[int, ...], rng: np.random.Generator
    ) -> Array:
        """Return the shape of the object's box, slightly rotated about its `centre`."""
        upright_shapes = self.from_boxes(np.array([[*-abs(half_diagonal), *abs(half_diagonal)]]))
        radians = np.radians(_EXAMPLE_ROTATION_DEGREES)
        cos, sin = np.cos(radians), np.sin(radians)
        example: Array = self.move(upright_shapes, np.array([[cos, -sin, centre[0]], [sin, cos, centre[1]]]))[0]
        return example

    def accepts_shape(self, value_shape: tuple[int, ...]) -> bool:
        """Return whether `value_shape` is that of the shapes that `from_boxes` gives."""
        return value_shape == self.from_boxes(np.zeros((0, 4))).shape[1:]


def find_geometry(kinds: Mapping[str, object]) -> tuple[str, Geometry] | None:
    """Return the name and the geometry of the field in `kinds` that is the objects' shape, or None for boxes."""
    for name, kind in kinds.items():
        if isinstance(kind, Geometry):
            return name, kind
    return None


def describe_upright_boxes(boxes: Array) -> tuple[Array, Array, Array]:
    """Return the [n, 2] centres, the [n, 2] widths and heights and the [n] zero angles of [n, 4] `boxes`."""
    minima, maxima = boxes[:, :2], boxes[:, 2:]
    return (minima + maxima) / 2, maxima - minima, np.zeros(len(boxes), np.float32)


def fit_affine_matrix(source_points: Array, target_points: Array) -> Array:
    """Return the [2, 3] matrix that maps the [K, 2] `source_points` closest to `target_points`, by least squares."""
    homogeneous_points = np.column_stack([source_points, np.ones(len(source_points))])
    solution: Array = np.linalg.lstsq(homogeneous_points, target_points)[0]
    return solution.T
