"""The field type of rotated boxes."""

from typing import TYPE_CHECKING

import numpy as np

from muntin.structures import (
    BOX_CORNER_INDICES,
    Array,
    Detections,
    FieldKind,
    Geometry,
    Region,
    ShapeError,
    fit_affine_matrix,
)
from muntin_plugins.rotated.polygons import compute_area, compute_edges, compute_intersection_area, compute_rotated_iou
from muntin_plugins.rotated.rectangles import (
    CORNER_SIGNS,
    build_corners,
    compute_long_axis_angles,
    compute_side_lengths,
    describe_rectangles,
)

if TYPE_CHECKING:
    import supervision

CORNERS = "corners"
"""The field that holds the [4, 2] corners of a rotated box, in order around it."""

_ANGLE_TOLERANCE_DEGREES = 10.0
_MAX_SQUARE_ASPECT_RATIO = 1.2
_MIN_VISIBLE_FRACTION = 1e-3
_MAX_TRUNCATED_FRACTION = 0.999
_SUPERVISION_KEY = "xyxyxyxy"


class RotatedBox(Geometry):
    """A rectangle at any angle, as its four corners in order around it."""

    name = "rotated_box"
    value_shape = (4, 2)
    supervision_keys = (_SUPERVISION_KEY,)

    def from_boxes(self, boxes: Array) -> Array:
        """Return the [n, 4, 2] corners of the [n, 4] upright `boxes`."""
        return boxes[:, BOX_CORNER_INDICES]

    def move(self, values: Array, matrix: Array) -> Array:
        """Apply the [2, 3] `matrix` to each of the [n, 4, 2] corners in `values`."""
        corners: Array = values @ matrix[:, :2].T + matrix[:, 2]
        return corners

    def overlaps(self, first: Array, second: Array) -> Array:
        """Return the [n] exact IoUs of the boxes in `first` with those in the same rows of `second`."""
        return np.asarray(compute_rotated_iou(first, second))

    def outlines(self, values: Array) -> Array:
        """Return `values`, because the corners are the polygon."""
        return values

    def compute_errors(self, predicted: Array, labelled: Array) -> list[ShapeError]:
        """Measure the angle between the long axes. A nearly square label has no long axis, so either axis counts."""
        lengths = compute_side_lengths(labelled)
        periods = np.where(lengths.max(1) < _MAX_SQUARE_ASPECT_RATIO * lengths.min(1), 90, 180)
        differences = np.degrees(compute_long_axis_angles(predicted) - compute_long_axis_angles(labelled)) % periods
        errors = np.minimum(differences, periods - differences)
        return [ShapeError("angle", "degrees", _ANGLE_TOLERANCE_DEGREES, errors)]

    def crop(self, values: Array, region: Region) -> tuple[Array, Array]:
        """Shorten the boxes in `values` that cross the edge of `region`, and give the fraction of each inside it."""
        region_corners = self.from_boxes(np.array([region]))
        fractions = compute_intersection_area(values, region_corners) / compute_area(values).clip(min=1e-9)
        is_visible = fractions > _MIN_VISIBLE_FRACTION
        is_truncated = is_visible & (fractions < _MAX_TRUNCATED_FRACTION)
        if is_truncated.any():
            values = values.copy()
            values[is_truncated] = _shorten_to_region(values[is_truncated], region)
        return values, fractions * is_visible

    def describe_boxes(self, values: Array, boxes: Array) -> tuple[Array, Array, Array]:
        """Return each box's centre, its long and short side, and the angle of the long side in degrees."""
        return describe_rectangles(values, long_side_first=True)

    def compute_track_points(self, values: Array) -> Array:
        """Return [n, 2, 2] points that move with each box in `values` and encode its angle.

        One rotates at twice the angle and one at four times, so neither depends on the order of the corners. The
        second still tells squares apart. Their radii make each move about as far as a corner does.
        """
        centres, sizes, degrees = describe_rectangles(values)
        radii = np.stack([(sizes[:, 0] - sizes[:, 1]) / 4, sizes.min(1) / 8], 1)
        angles = np.radians(degrees)[:, None] * [2, 4]
        points: Array = centres[:, None] + radii[..., None] * np.dstack([np.cos(angles), np.sin(angles)])
        return points.astype(np.float32)

    def interpolate(self, start: Array, end: Array, fraction: float) -> Array:
        """Interpolate the centre, size and angle from the [1, 4, 2] box `start` to `end`, by the smallest rotation."""
        start_centre, start_size, start_degrees = describe_rectangles(start)
        end_centre, end_size, end_degrees = describe_rectangles(end)
        quarter_turns = np.round((end_degrees - start_degrees) / 90)
        if _is_elongated(start_size) and _is_elongated(end_size):
            # The long axis must stay the long axis, even where a smaller rotation with swapped sides exists.
            needs_swap = start_size.argmax() != end_size.argmax()
            if bool(quarter_turns[0] % 2) != needs_swap:
                quarter_turns += np.where(end_degrees - start_degrees > 90 * quarter_turns, 1, -1)
        end_degrees = end_degrees - 90 * quarter_turns
        if quarter_turns[0] % 2:
            end_size = end_size[:, ::-1]
        source_corners = build_corners(start_centre, start_size, start_degrees)
        target_corners = build_corners(
            start_centre + fraction * (end_centre - start_centre),
            start_size + fraction * (end_size - start_size),
            start_degrees + fraction * (end_degrees - start_degrees),
        )
        # Transforming `start` keeps the order of its corners.
        return self.move(start, fit_affine_matrix(source_corners[0], target_corners[0])).astype(np.float32)

    def to_supervision(self, name: str, detections: Detections, converted: supervision.Detections) -> None:
        """Store the field `name` as supervision's oriented boxes."""
        converted.data[_SUPERVISION_KEY] = detections.fields[name]

    def from_supervision(self, detections: supervision.Detections) -> dict[str, Array]:
        """Return supervision's oriented boxes as the field `corners`, if `detections` have any."""
        if _SUPERVISION_KEY not in detections.data:
            return {}
        return {CORNERS: np.reshape(detections.data[_SUPERVISION_KEY], (-1, 4, 2))}


ROTATED_FIELDS: dict[str, FieldKind] = {CORNERS: RotatedBox()}


def _shorten_to_region(corners: Array, region: Region) -> Array:
    """Trim each of the [n, 4, 2] `corners` to where its long axis, and then its short axis, leaves `region`."""
    centres = corners.mean(1)
    half_axes = np.stack(compute_edges(corners), 1) / 2
    is_long_first = compute_side_lengths(corners).argmax(1) == 0
    half_axes = np.where(is_long_first[:, None, None], half_axes, half_axes[:, ::-1])
    for half_axis in half_axes.swapaxes(0, 1):
        # The axis is centre + t * half_axis for t in [-1, 1]. These are the t at which it meets each edge's line.
        crossings = (np.reshape(region, (2, 1, 2)) - centres) / np.where(half_axis == 0, 1e-9, half_axis)
        starts = crossings.min(0).max(1, initial=-1)
        ends = crossings.max(0).min(1, initial=1)
        # An axis that misses the region keeps its length.
        starts, ends = np.where(starts < ends, [starts, ends], [[-1], [1]])[..., None]
        centres += half_axis * (starts + ends) / 2
        half_axis *= (ends - starts) / 2
    shortened: Array = centres[:, None] + CORNER_SIGNS @ half_axes
    return shortened


def _is_elongated(size: Array) -> bool:
    """Return whether the two sides in `size` differ enough for the box to have a long axis."""
    return bool(size.max() >= _MAX_SQUARE_ASPECT_RATIO * size.min())
