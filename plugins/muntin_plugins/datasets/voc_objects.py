"""Parsing an `object` element of Pascal VOC and of its variants with rotated boxes or polygons."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree.ElementTree import Element

from muntin.data import Point
from muntin_plugins.datasets.parsing import get_text, parse_number
from muntin_plugins.datasets.rotated_boxes import find_corner_keys
from muntin_plugins.datasets.shape_assembler import ShapeAssembler
from muntin_plugins.datasets.shapes import has_ignore_flag, make_box_from_centre
from muntin_plugins.datasets.unread_geometry import is_geometry_name

_LANDMARK_TAG = re.compile(r"keypoint|landmark|kpt", re.IGNORECASE)
_BOX_TAGS = ("xmin", "ymin", "xmax", "ymax")


class VocDialect(NamedTuple):
    """The conventions of the tool that wrote a file."""

    first_pixel: int
    """The index of the first pixel. VOC specifies 1, and its boxes include their last pixel."""
    has_rotation_attribute: bool
    """Whether the custom attribute `rotation` rotates the box, in degrees."""


def add_object(element: Element, dialect: VocDialect, assembler: ShapeAssembler) -> None:
    """Add the object `element` to `assembler`, and report its unread geometry. Raise `ValueError` if it is invalid."""
    attributes = {
        get_text(child, "name"): get_text(child, "value") for child in element.findall("attributes/attribute")
    }
    is_ignored = has_ignore_flag({child.tag: child.text for child in element} | attributes)
    class_name = get_text(element, "name") or get_text(element, "possibleresult/name")
    if not class_name:
        raise ValueError("has no name")
    degrees = 0.0
    if dialect.has_rotation_attribute:
        degrees = parse_number(attributes.pop("rotation", "") or "0", "rotation")
    group = None
    if element.find("parts") is not None:  # The LabelMe web tool links a shape to the one that it is a part of.
        group = get_text(element, "parts/ispartof") or get_text(element, "id") or None

    unread_children = _add_shape(element, assembler, class_name, group, is_ignored, dialect.first_pixel, degrees)
    unread_items = list(attributes.items())
    unread_items += [(child.tag, "".join(child.itertext())) for child in unread_children if is_geometry_name(child.tag)]
    assembler.report_unread_geometry(unread_items)


def _add_shape(
    element: Element,
    assembler: ShapeAssembler,
    class_name: str,
    group: str | None,
    is_ignored: bool,
    first_pixel: int,
    degrees: float,
) -> list[Element]:
    """Add the most specific shape under `element` to `assembler`, and return the elements that were not read.

    The order of precedence is a vertex list, `robndbox`, `bndbox` rotated by `degrees`, and the box of a mask.
    """
    box_element = element.find("bndbox")
    rotated_element = element.find("robndbox")
    outline_element, outline = _find_outline(element)
    box = None
    if box_element is not None and (not outline or box_element.find("xmin") is not None):
        x1, y1, x2, y2 = _parse_children(box_element, *_BOX_TAGS)
        box = (x1 - first_pixel, y1 - first_pixel, x2, y2)

    if outline_element is not None:
        is_rotated_box = len(outline) == 4 and outline_element.find("pt") is None
        assembler.add_polygon(class_name, outline, group, is_ignored, is_rotated_box, box)
    elif rotated_element is not None:
        *centre_and_size, radians = _parse_children(rotated_element, "cx", "cy", "w", "h", "angle")
        assembler.add_box(class_name, make_box_from_centre(*centre_and_size), group, is_ignored, math.degrees(radians))
    elif box_element is not None and box:
        assembler.add_box(class_name, box, group, is_ignored, degrees)
        return [*element, *box_element] if len(box_element) > len(_BOX_TAGS) else list(element)
    else:
        mask_element = element.find("segm/box")
        if mask_element is None:
            raise ValueError("has no box or polygon")
        assembler.add_mask(class_name, _parse_children(mask_element, *_BOX_TAGS), group, is_ignored)
        return [child for child in element if child.tag != "segm"]
    # An outline or a `robndbox` already determines the object's angle.
    return [child for child in element if child not in (outline_element, rotated_element) and child.tag != "angle"]


def _find_outline(element: Element) -> tuple[Element | None, list[Point]]:
    """Return the child of `element` that lists vertices, and the vertices. Four corners precede any other polygon."""
    outlines = list(_iterate_outlines(element))
    quadrilaterals = [(child, vertices) for child, vertices in outlines if len(vertices) == 4]
    return (quadrilaterals or outlines)[0] if outlines else (None, [])


def _iterate_outlines(element: Element) -> Iterator[tuple[Element, list[Point]]]:
    """Yield each child of `element` that lists vertices, with the vertices."""
    for child in element:
        may_list_corners = len(child) >= 8 and not _LANDMARK_TAG.search(child.tag)
        corner_tags = find_corner_keys(tuple(coordinate.tag for coordinate in child)) if may_list_corners else ()
        if corner_tags:
            yield child, [_parse_children(child, x_tag, y_tag) for x_tag, y_tag in corner_tags]
        elif child.tag == "polygon" and child.find("pt") is not None:
            yield child, [_parse_children(vertex, "x", "y") for vertex in child.findall("pt")]
        elif child.tag == "points" and element.find("possibleresult") is not None:
            # FAIR1M repeats the first corner at the end.
            pairs = dict.fromkeys((vertex.text or "").partition(",")[::2] for vertex in child)
            yield child, [(parse_number(x, "a point"), parse_number(y, "a point")) for x, y in pairs]


def _parse_children(parent: Element, *tags: str) -> list[float]:
    """Parse the texts of the children `tags` of `parent` as numbers."""
    return [parse_number(get_text(parent, tag), tag) for tag in tags]
