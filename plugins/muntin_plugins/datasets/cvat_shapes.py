"""Parsing the shape elements of CVAT's XML."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from muntin.data import BoxCoordinates, Point
from muntin_plugins.datasets.parsing import parse_number
from muntin_plugins.datasets.shape_assembler import ShapeAssembler
from muntin_plugins.datasets.shapes import has_ignore_flag


class CvatShape(NamedTuple):
    """One shape on an image or on a video frame."""

    element: Element
    properties: dict[str, str]
    """The XML attributes of `element`, merged with those of its track."""


def find_variable_point_classes(shapes: Iterable[CvatShape]) -> set[str]:
    """Return the classes whose `points` shapes differ in their number of points, and so cannot be landmarks."""
    counts_by_class = defaultdict(set)
    for element, properties in shapes:
        if element.tag == "points":
            point_count = properties.get("points", "").count(";") + 1
            counts_by_class[properties.get("label", "")].add(point_count)
    return {class_name for class_name, counts in counts_by_class.items() if len(counts) > 1}


def add_shape(shape: CvatShape, assembler: ShapeAssembler, variable_point_classes: set[str]) -> None:
    """Add `shape` to `assembler`, or raise `ValueError`. Points of `variable_point_classes` are recorded as skipped."""
    element, properties = shape
    class_name = properties.get("label", "")
    group = properties.get("group_id", "0").lstrip("0") or None  # Group 0 means that the shape is in no group.
    attributes = {child.get("name", ""): child.text for child in element.findall("attribute")}
    is_ignored = has_ignore_flag(attributes)
    assembler.report_unread_geometry(attributes.items())
    if element.tag not in ("box", "ellipse"):
        assembler.report_unread_geometry([("rotation", properties.get("rotation"))])

    match element.tag:
        case "skeleton":
            visible_children = [child for child in element.findall("points") if child.get("outside") != "1"]
            if visible_children:  # A skeleton is outside the frame when all its points are.
                named_points = {child.get("label", ""): _parse_points(child.attrib)[0] for child in visible_children}
                assembler.add_skeleton(class_name, named_points, group, is_ignored)
        case "points" if class_name in variable_point_classes:
            assembler.skip_shape(f"shapes of '{class_name}', whose number of points varies,", class_name)
        case "points":
            points = _parse_points(properties)
            if len(points) == 1:
                assembler.add_point(class_name, points[0], group)
            else:
                named_points = {str(index): point for index, point in enumerate(points)}
                assembler.add_skeleton(class_name, named_points, group, is_ignored)
        case "polygon":
            assembler.add_polygon(class_name, _parse_points(properties), group, is_ignored)
        case "box" | "ellipse" | "mask":
            _add_region(shape, assembler, group, is_ignored)
        case _:
            assembler.skip_shape(f"shapes of the kind '{element.tag}'", class_name)


def _parse_points(properties: dict[str, str]) -> list[Point]:
    """Parse the attribute `points` of `properties`, which has the form `x,y;x,y`."""
    points: list[Point] = []
    for pair in properties.get("points", "").split(";"):
        x_text, _, y_text = pair.partition(",")
        points.append((parse_number(x_text, "a point"), parse_number(y_text, "a point")))
    return points


def _parse_properties(shape: CvatShape, *names: str) -> list[float]:
    """Parse the attributes `names` of `shape` as numbers."""
    return [parse_number(shape.properties.get(name), f"the {name} of a {shape.element.tag}") for name in names]


def _add_region(shape: CvatShape, assembler: ShapeAssembler, group: str | None, is_ignored: bool) -> None:
    """Add `shape`, which is a box, an ellipse or a mask, to `assembler`."""
    element, properties = shape
    class_name = properties.get("label", "")
    degrees = parse_number(properties.get("rotation", "0"), "rotation")
    if element.tag == "box":
        box = _parse_properties(shape, "xtl", "ytl", "xbr", "ybr")
        assembler.add_box(class_name, box, group, is_ignored, degrees)
    elif element.tag == "ellipse":
        centre = _parse_properties(shape, "cx", "cy")
        radii = _parse_properties(shape, "rx", "ry")
        assembler.add_ellipse(class_name, centre, radii, degrees, group, is_ignored)
    else:
        left, top, width, height = _parse_properties(shape, "left", "top", "width", "height")
        rle = properties.get("rle")
        x1, y1, x2, y2 = (0, 0, width, height) if rle is None else _compute_mask_bounds(rle, width, height)
        assembler.add_mask(class_name, (left + x1, top + y1, left + x2, top + y2), group, is_ignored)


def _compute_mask_bounds(rle: str, width: float, height: float) -> BoxCoordinates:
    """Return x1, y1, x2, y2 of the foreground within a `width` by `height` mask, which may span the whole image.

    `rle` holds comma-separated run lengths in row-major order, and starts with a background run.
    """
    run_ends = np.cumsum(np.array(rle.split(","), np.int64))
    first_pixels = run_ends[:-1:2]
    last_pixels = run_ends[1::2] - 1
    is_nonempty = first_pixels <= last_pixels
    if width < 1 or run_ends[-1] > width * height or not is_nonempty.any():
        raise ValueError("a mask is empty, or larger than its width and height")
    first_rows, first_columns = divmod(first_pixels[is_nonempty], width)
    last_rows, last_columns = divmod(last_pixels[is_nonempty], width)
    if (first_rows < last_rows).any():  # A run that continues on the next row touches both sides.
        return 0, first_rows[0], width, last_rows[-1] + 1
    return first_columns.min(), first_rows[0], last_columns.max() + 1, last_rows[-1] + 1
