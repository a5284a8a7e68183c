"""Converting one COCO annotation to an object: its box, rotated box, keypoints and other fields."""

import math
from contextlib import suppress
from typing import Any

import numpy as np

from muntin.data import BoxCoordinates, Labels, Point, Sheet
from muntin_plugins.datasets.coco_schema import CocoAnnotation, CocoCategory
from muntin_plugins.datasets.shapes import (
    compute_bounding_box,
    compute_box_corners,
    has_ignore_flag,
    make_box_from_centre,
    make_rotated_box_fields,
    report_discarded_outlines,
)
from muntin_plugins.datasets.unread_geometry import report_unread_geometry
from muntin_plugins.rotated import CORNERS

_CORNER_KEYS = (CORNERS, "obb", "rbox", "rbbox", "rotated_bbox", "quad", "poly")
_DETECTRON_ROTATED_MODE = 4  # BoxMode.XYWHA_ABS: the centre, the size and an anticlockwise angle in degrees.


def add_annotation(
    annotation: CocoAnnotation, extras: dict[str, Any], category: CocoCategory, sheet: Sheet, labels: Labels
) -> None:
    """Add `annotation` to `sheet` as an object of `category`, or raise `ValueError` if it has no valid geometry.

    `extras` holds the annotation's non-standard keys. Those that are read are removed from it, and any remaining
    geometry is reported to `labels`.
    """
    points = _parse_keypoints(annotation.keypoints, category, labels) if annotation.keypoints else None
    fields = {name: extras.pop(name) for name in labels.fields if name in extras and name != CORNERS}
    corners = _pop_corners(annotation, extras) if extras or len(annotation.bbox or ()) > 4 else []
    box = _parse_box(annotation, bool(points), corners)
    if not box and not points:
        raise ValueError("has no box, polygon or labelled point")
    is_ignored = _parse_ignore_flag(annotation, labels)

    if isinstance(annotation.attributes, dict):
        extras = extras | annotation.attributes
        degrees = annotation.attributes.get("rotation")
        # CVAT writes a rectangle as it is before its rotation, and an outline as it is after it.
        if annotation.segmentation or corners:
            extras.pop("rotation", None)
        elif box and isinstance(degrees, int | float) and degrees:
            del extras["rotation"]
            corners = compute_box_corners(box, degrees)
            box = compute_bounding_box(corners)

    if annotation.segmentation and not corners:
        report_discarded_outlines(labels)
    if extras:
        report_unread_geometry(extras.items(), sheet.file, labels)
    outline = corners or _list_polygon_vertices(annotation)
    if outline:
        fields |= make_rotated_box_fields(outline, bool(corners), labels) or {}
    sheet.add(category.name, box, points, is_ignored, fields or None)


def _parse_ignore_flag(annotation: CocoAnnotation, labels: Labels) -> bool:
    """Return whether `iscrowd`, `ignore` or an attribute marks `annotation` as ignored. CVAT's masks are not crowds."""
    is_ignored = bool(annotation.iscrowd) or annotation.ignore in (1, "1")
    if not isinstance(annotation.attributes, dict):
        return is_ignored
    if annotation.iscrowd and annotation.segmentation and "occluded" in annotation.attributes:
        labels.add_note_once("CVAT writes every mask with `iscrowd: 1`, so its masks are read as objects.")
        is_ignored = False
    return is_ignored or has_ignore_flag(annotation.attributes)


def _pop_corners(annotation: CocoAnnotation, extras: dict[str, Any]) -> list[Point]:
    """Return the four corners of the annotation's rotated box, or [], and remove their key from `extras`."""
    bbox = annotation.bbox or []
    if len(bbox) == 5 and extras.get("bbox_mode") == _DETECTRON_ROTATED_MODE:
        return compute_box_corners(make_box_from_centre(*bbox[:4]), -bbox[4])
    if len(bbox) == 8:
        return list(zip(bbox[::2], bbox[1::2], strict=True))
    for key in _CORNER_KEYS:
        if key not in extras:
            continue
        with suppress(ValueError, TypeError):  # A value of another shape stays in `extras`, and is reported.
            corners = np.array(extras[key], float).reshape(4, 2)
            if np.isfinite(corners).all():
                del extras[key]
                return list(corners.tolist())
    vertices = _list_polygon_vertices(annotation) if len(bbox) == 5 else []
    return vertices if len(vertices) == 4 else []


def _parse_box(annotation: CocoAnnotation, has_points: bool, corners: list[Point]) -> BoxCoordinates | None:
    """Return x1, y1, x2, y2 from `bbox`, or else from `corners` or the polygons. Return None if all are absent.

    If `has_points` is set, a `bbox` without an area is a placeholder, and counts as absent.
    """
    bbox = annotation.bbox
    if bbox and len(bbox) != 4:
        if corners:
            return compute_bounding_box(corners)
        message = f"bbox has {len(bbox)} numbers, and a box takes 4"
        if len(bbox) == 5:
            message += ". Tools differ on the angle of a rotated box, so give its `corners`"
        raise ValueError(message)
    if bbox:
        x, y, width, height = bbox
        if not has_points or (width > 0 and height > 0):
            return x, y, x + width, y + height
    outline = corners or _list_polygon_vertices(annotation)
    return compute_bounding_box(outline) if outline else None


def _list_polygon_vertices(annotation: CocoAnnotation) -> list[Point]:
    """Return the vertices of all polygons in the annotation's `segmentation`. An RLE mask has none."""
    vertices: list[Point] = []
    if isinstance(annotation.segmentation, list):
        for polygon in annotation.segmentation:
            vertices += zip(polygon[::2], polygon[1::2], strict=False)
    return vertices


def _parse_keypoints(keypoints: list[float | None], category: CocoCategory, labels: Labels) -> dict[str, Point]:
    """Return the labelled points among the flat x, y, v triples `keypoints`, and declare their names in `labels`."""
    if not any(keypoints):
        return {}
    names = category.keypoints or [str(index) for index in range(len(keypoints) // 3)]
    unique_name_count = len(set(names))
    if len(keypoints) != 3 * unique_name_count:
        raise ValueError(
            f"has {len(keypoints)} keypoint numbers, but '{category.name}' names {unique_name_count} "
            "different points under `keypoints`, and each takes x, y, v"
        )
    if not category.keypoints and not labels.points:
        labels.notes.append("The points have no names, so their numbers are used.")
    labels.points |= dict.fromkeys(names)
    points: dict[str, Point] = {}
    for name, x, y, visibility in zip(names, keypoints[::3], keypoints[1::3], keypoints[2::3], strict=True):
        if x is not None and y is not None and (visibility or 0) > 0 and math.isfinite(x + y):
            points[name] = x, y
    return points
