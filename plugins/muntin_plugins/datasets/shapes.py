"""The geometry and the object attributes that all readers share."""

import math
from collections.abc import Mapping, Sequence

from muntin.data import BoxCoordinates, Labels, Point
from muntin.structures import Array
from muntin_plugins.rotated import CORNERS, ROTATED_FIELDS
from muntin_plugins.rotated.rectangles import compute_min_area_rectangle

DEFAULT_CLASS_NAME = "object"
"""The class of an object whose label names none."""
IGNORE_FLAG_NAMES = {"iscrowd", "crowd", "isgroupof", "difficult", "ignore", "ignored"}
"""The attributes that mark an object as ignored, in lower case and without underscores."""
_TRUE_VALUES = ("1", "1.0", "true", "yes")


def compute_bounding_box(points: Sequence[Point]) -> BoxCoordinates:
    """Return x1, y1, x2, y2 of the smallest axis-aligned box around `points`."""
    if not points:
        raise ValueError("a shape has no points")
    xs, ys = zip(*points, strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def make_box_from_centre(centre_x: float, centre_y: float, width: float, height: float) -> BoxCoordinates:
    """Return x1, y1, x2, y2 of the box with this centre and size."""
    return centre_x - width / 2, centre_y - height / 2, centre_x + width / 2, centre_y + height / 2


def compute_box_corners(box: BoxCoordinates, degrees: float = 0, pivot: Point | None = None) -> list[Point]:
    """Return the four corners of `box` after a clockwise rotation by `degrees` about `pivot`, by default its centre."""
    x1, y1, x2, y2 = box
    pivot_x, pivot_y = pivot or ((x1 + x2) / 2, (y1 + y2) / 2)
    cos = math.cos(math.radians(degrees))
    sin = math.sin(math.radians(degrees))
    offsets = [(x - pivot_x, y - pivot_y) for x, y in ((x1, y1), (x2, y1), (x2, y2), (x1, y2))]
    return [(pivot_x + dx * cos - dy * sin, pivot_y + dx * sin + dy * cos) for dx, dy in offsets]


def make_rotated_box_fields(outline: Sequence[Point], is_rotated_box: bool, labels: Labels) -> dict[str, Array] | None:
    """Return the `corners` field of a shape, as the minimum-area rectangle of `outline`, and declare it in `labels`.

    Return None for an empty `outline`, and for a polygon (`is_rotated_box` is false) unless the job requires `corners`.
    """
    if not outline or not (is_rotated_box or CORNERS in labels.required_fields):
        return None
    labels.fields |= ROTATED_FIELDS
    return {CORNERS: compute_min_area_rectangle(outline)}


def report_discarded_outlines(labels: Labels) -> None:
    """Add a note to `labels` that polygons, ellipses and masks are reduced to boxes."""
    note = "Polygons, ellipses and masks are read as boxes, without their outlines."
    if CORNERS in labels.required_fields:
        note += " A polygon gives its smallest rotated rectangle."
    labels.add_note_once(note)


def has_ignore_flag(attributes: Mapping[str, object]) -> bool:
    """Return whether an object's `attributes`, flags or columns mark it as neither an object nor background."""
    for name, value in attributes.items():
        if name.lower().replace("_", "") in IGNORE_FLAG_NAMES and str(value).strip().lower() in _TRUE_VALUES:
            return True
    return False
