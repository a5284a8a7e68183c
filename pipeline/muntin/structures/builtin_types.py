"""The field types that need no plugin: boxes, points, vectors and plain values."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Never

import numpy as np

from muntin.structures.field_type import TOLERANCE_FRACTION, Array, ElementErrors, FieldType, Region
from muntin.utils.errors import MissingPluginError

if TYPE_CHECKING:
    from muntin.structures.drawing import Overlay

# The states of a labelled point, which are its third number.
VISIBLE = 1.0
UNLABELLED = 0.0  # Nothing is known, so nothing is learned.
ABSENT = -1.0  # Augmentation cropped it out, so its score should be low.


class BoxType(FieldType):
    """An upright box: [4], as x1, y1, x2, y2."""

    name = "box"
    value_shape = (4,)
    decoding_advice = "Scale it by the anchor's size, and add the anchor's position."

    def transform(self, values: Array, matrix: Array) -> Array:
        """Bound each box's inscribed ellipse after `matrix`. Its rotated corners would make every box too loose."""
        linear = matrix[:, :2].T
        centres = (values[:, :2] + values[:, 2:]) / 2 @ linear + matrix[:, 2]
        half_sizes = np.sqrt(((values[:, 2:] - values[:, :2]) / 2) ** 2 @ linear**2)
        return np.hstack([centres - half_sizes, centres + half_sizes])

    def translate(self, values: Array, x: float, y: float) -> Array:
        """Add `x` and `y` to both corners, without the rounding errors of `transform`."""
        return values + np.array([x, y, x, y], np.float32)

    def compute_error(self, predicted: Array, labelled: Array, boxes: Array) -> ElementErrors:
        """Measure the distance in pixels of each of the two corners."""
        distances = np.linalg.norm((predicted - labelled).reshape(-1, 2), axis=-1)
        return _grade_distances({"error_px": distances}, np.repeat(np.arange(len(boxes)), 2), boxes)

    def split_by_unit(self, values: Any) -> dict[str, Any]:
        return {"pixels": values}

    def get_coordinate_names(self, value_shape: tuple[int, ...]) -> Sequence[str]:
        return "x1", "y1", "x2", "y2"

    def create_example(
        self, centre: Array, half_diagonal: Array, value_shape: tuple[int, ...], rng: np.random.Generator
    ) -> Array:
        """Return a box of about half the object's size, at its `centre`."""
        return np.concatenate([centre - abs(half_diagonal) / 2, centre + abs(half_diagonal) / 2])


class PointsType(FieldType):
    """K points: [K, 3], as x, y and a third number, which is a state in labels and a score in detections."""

    name = "points"
    value_shape = (None, 3)
    has_points = True
    decoding_advice = "Scale them by the anchor's size, and add the anchor's position."

    def transform(self, values: Array, matrix: Array) -> Array:
        """Apply `matrix` to each x and y, and keep the third number."""
        positions = values[..., :2] @ matrix[:, :2].T + matrix[:, 2]
        return np.concatenate([positions, values[..., 2:]], axis=-1)

    def translate(self, values: Array, x: float, y: float) -> Array:
        return values + np.array([x, y, 0], np.float32)

    def mark_outside(self, values: Array, region: Region, state: float) -> Array:
        """Return a copy of `values` in which the visible points outside `region` have `state`."""
        points = values.copy()
        is_inside = ((points[..., :2] >= region[:2]) & (points[..., :2] <= region[2:])).all(-1)
        points[~is_inside & (points[..., 2] == VISIBLE), 2] = state
        return points

    def compute_error(self, predicted: Array, labelled: Array, boxes: Array) -> ElementErrors:
        """Measure the distance in pixels of each point that is labelled visible."""
        is_visible = labelled[..., 2] == VISIBLE
        distances = np.linalg.norm((predicted - labelled)[..., :2], axis=-1)[is_visible]
        return _grade_distances({"error_px": distances}, is_visible.nonzero()[0], boxes)

    def split_by_unit(self, values: Any) -> dict[str, Any]:
        return {"pixels": values[..., :2], "scores": values[..., 2]}

    def draw(self, overlay: Overlay, name: str, values: Array) -> None:
        """Draw a dot for each point that scores enough."""
        overlay.draw_points(name, values)

    def get_coordinate_names(self, value_shape: tuple[int, ...]) -> Sequence[str]:
        return "x", "y", "score"

    def create_example(
        self, centre: Array, half_diagonal: Array, value_shape: tuple[int, ...], rng: np.random.Generator
    ) -> Array:
        """Return visible points that are evenly spaced along the object's diagonal."""
        point_count = value_shape[0] if value_shape else 2
        positions = centre + np.linspace(-1, 1, point_count)[:, None] * half_diagonal
        return np.column_stack([positions, np.full(point_count, VISIBLE)])


class VectorType(FieldType):
    """A displacement: [2], as x and y. It rotates and scales with the image, but is not translated."""

    name = "vector"
    value_shape = (2,)
    has_position = False
    decoding_advice = "Scale a vector by the anchor's size, and add nothing to it."

    def transform(self, values: Array, matrix: Array) -> Array:
        """Apply the linear part of `matrix`."""
        vectors: Array = values @ matrix[:, :2].T
        return vectors

    def compute_error(self, predicted: Array, labelled: Array, boxes: Array) -> ElementErrors:
        """Measure the distance between the tips in pixels, and the angle between the vectors in degrees."""
        distances = np.linalg.norm(predicted - labelled, axis=-1)
        angles = np.angle((predicted @ [1, 1j]) * (labelled @ [1, -1j]), deg=True)
        errors = {"error_px": distances, "error_degrees": np.abs(angles)}
        return _grade_distances(errors, np.arange(len(boxes)), boxes)

    def split_by_unit(self, values: Any) -> dict[str, Any]:
        return {"pixels": values}

    def draw(self, overlay: Overlay, name: str, values: Array) -> None:
        """Draw an arrow that is centred on each object's box."""
        overlay.draw_arrows(values)

    def get_coordinate_names(self, value_shape: tuple[int, ...]) -> Sequence[str]:
        return "x", "y"

    def create_example(
        self, centre: Array, half_diagonal: Array, value_shape: tuple[int, ...], rng: np.random.Generator
    ) -> Array:
        """Return the vector that is perpendicular to `half_diagonal`, and as long."""
        return np.array([-half_diagonal[1], half_diagonal[0]])


class ValueType(FieldType):
    """Numbers of any shape that no transform of the image changes."""

    name = "value"
    has_position = False
    decoding_advice = "A value must not depend on the anchor. If it should, declare another kind in `fields`."

    def transform(self, values: Array, matrix: Array) -> Array:
        """Return `values` unchanged."""
        return values


class UnresolvedType(FieldType):
    """A stored type whose plugin is not loaded. Its values can be serialised, but not transformed."""

    def __init__(self, name: str) -> None:
        self.name = name

    def transform(self, values: Array, matrix: Array) -> Never:
        """Raise `MissingPluginError`, because only the plugin knows how `values` change."""
        raise MissingPluginError(
            f"A crop or another transform needs the plugin of the field type '{self.name}'. Install it.", name=self.name
        )


BUILT_IN_FIELD_TYPES: dict[str, FieldType] = {
    field_type.name: field_type for field_type in (BoxType(), PointsType(), VectorType(), ValueType())
}


def _grade_distances(errors: dict[str, Array], object_indices: Array, boxes: Array) -> ElementErrors:
    """Mark as correct the elements whose `errors["error_px"]` is within a tenth of their box's longer side."""
    long_sides = (boxes[:, 2:] - boxes[:, :2]).max(1)
    is_correct = errors["error_px"] <= TOLERANCE_FRACTION * long_sides[object_indices]
    return ElementErrors(errors, is_correct, object_indices)
