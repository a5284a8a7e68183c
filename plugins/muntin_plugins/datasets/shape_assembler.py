"""Assembling objects from the separate boxes, polygons and points that annotation tools export."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from muntin.data import BoxCoordinates, Labels, Point, Sheet
from muntin_plugins.datasets.shapes import (
    DEFAULT_CLASS_NAME,
    compute_bounding_box,
    compute_box_corners,
    make_box_from_centre,
    make_rotated_box_fields,
    report_discarded_outlines,
)
from muntin_plugins.datasets.unread_geometry import report_unread_geometry


@dataclass(eq=False)
class _Shape:
    """An object under assembly. One without a `box` is a skeleton, which has only `points`."""

    class_name: str
    box: BoxCoordinates | None
    points: dict[str, Point] = field(default_factory=dict)
    is_ignored: bool = False
    outline: Sequence[Point] = ()
    is_rotated_box: bool = False


class ShapeAssembler:
    """A collector of the shapes of one image, which `finish` adds to `sheet` as objects.

    In each method, `group` is the key by which the tool links shapes, or None for a shape without one. Shapes of one
    class and one group are merged. Coordinates are in pixels, and angles are clockwise. Problems are reported to
    `labels` at `location`.
    """

    def __init__(self, labels: Labels, sheet: Sheet, location: object) -> None:
        self._labels = labels
        self._sheet = sheet
        self._location = location
        self._shapes: list[_Shape] = []
        self._shapes_by_group: dict[Hashable, list[_Shape]] = defaultdict(list)
        self._points_by_group: dict[Hashable, list[tuple[str, Point]]] = defaultdict(list)

    def skip_shape(self, description: str, class_name: str = "") -> None:
        """Record a shape that cannot be read. The arguments are those of `Labels.record_skipped`."""
        self._labels.record_skipped(description, self._location, self._sheet, class_name)

    def report_unread_geometry(self, unread_items: Iterable[tuple[str, object]]) -> None:
        """Report each (name, value) pair of `unread_items` that appears to be geometry."""
        report_unread_geometry(unread_items, self._location, self._labels)

    def add_box(
        self,
        class_name: str,
        box: BoxCoordinates,
        group: Hashable = None,
        is_ignored: bool = False,
        degrees: float = 0,
        pivot: Point | None = None,
    ) -> None:
        """Add `box`, given as x1, y1, x2, y2 before its rotation by `degrees` about `pivot` (by default its centre)."""
        if degrees:
            corners = compute_box_corners(box, degrees, pivot)
            self.add_polygon(class_name, corners, group, is_ignored, is_rotated_box=True)
        else:
            self._add_or_merge(_Shape(class_name, box, is_ignored=is_ignored), group)

    def add_polygon(
        self,
        class_name: str,
        outline: Sequence[Point],
        group: Hashable = None,
        is_ignored: bool = False,
        is_rotated_box: bool = False,
        box: BoxCoordinates | None = None,
    ) -> None:
        """Add a polygon with the vertices `outline`. `box` defaults to their bounding box."""
        if not is_rotated_box:
            report_discarded_outlines(self._labels)
        box = box or compute_bounding_box(outline)
        self._add_or_merge(_Shape(class_name, box, {}, is_ignored, outline, is_rotated_box), group)

    def add_mask(self, class_name: str, box: BoxCoordinates, group: Hashable = None, is_ignored: bool = False) -> None:
        """Add a mask as its bounding `box`."""
        report_discarded_outlines(self._labels)
        self.add_box(class_name, box, group, is_ignored)

    def add_ellipse(
        self,
        class_name: str,
        centre: Point,
        radii: Point,
        degrees: float = 0,
        group: Hashable = None,
        is_ignored: bool = False,
    ) -> None:
        """Add an ellipse as its bounding box and, if `degrees` is not 0, as the rotated box along its axes."""
        report_discarded_outlines(self._labels)
        centre_x, centre_y = centre
        radius_x, radius_y = radii
        cos = math.cos(math.radians(degrees))
        sin = math.sin(math.radians(degrees))
        width = 2 * math.hypot(radius_x * cos, radius_y * sin)
        height = 2 * math.hypot(radius_x * sin, radius_y * cos)
        shape = _Shape(class_name, make_box_from_centre(centre_x, centre_y, width, height), is_ignored=is_ignored)
        if degrees:
            unrotated_box = make_box_from_centre(centre_x, centre_y, 2 * radius_x, 2 * radius_y)
            shape.outline = compute_box_corners(unrotated_box, degrees)
            shape.is_rotated_box = True
        self._add_or_merge(shape, group)

    def add_skeleton(
        self, class_name: str, points: dict[str, Point], group: Hashable = None, is_ignored: bool = False
    ) -> None:
        """Add the named `points` of one object. `finish` attaches them to a box if exactly one matches."""
        if class_name.strip():
            self._append_shape(_Shape(class_name, None, points, is_ignored), group)
        else:
            self.skip_shape("shapes with no class")

    def add_point(self, point_name: str, point: Point, group: Hashable = None) -> None:
        """Add a single point. `finish` attaches it to the shape of its `group`, or else to the box around it."""
        self._points_by_group[group].append((point_name.strip(), point))

    def finish(self) -> None:
        """Attach the skeletons and the single points to their boxes, and add all objects to the sheet."""
        for group, members in self._shapes_by_group.items():
            skeletons = [shape for shape in members if not shape.box]
            for skeleton in skeletons:
                _attach_skeleton(skeleton, members, is_grouped=group is not None)
        self._attach_points()
        for shape in self._shapes:
            if shape.box or shape.points:
                fields = make_rotated_box_fields(shape.outline, shape.is_rotated_box, self._labels)
                self._sheet.add(shape.class_name, shape.box, shape.points, shape.is_ignored, fields)

    def _attach_points(self) -> None:
        """Give each single point to its one possible owner, and record a point without one as skipped."""
        boxed_shapes = [shape for shape in self._shapes if shape.box]
        for group, named_points in self._points_by_group.items():
            candidates = boxed_shapes if group is None else self._shapes_by_group[group]
            has_unique_names = len({name for name, _ in named_points}) == len(named_points)
            if not candidates and has_unique_names:
                # A group of only points is a skeleton, which may still lie inside exactly one box.
                skeleton = _Shape(DEFAULT_CLASS_NAME, None, dict(named_points))
                self._shapes.append(skeleton)
                _attach_skeleton(skeleton, [*boxed_shapes, skeleton], is_grouped=False)
                continue
            for name, point in named_points:
                owners = candidates
                if len(candidates) != 1:
                    owners = [shape for shape in candidates if _contains_point(shape.box, point)]
                if len(owners) == 1 and name and name not in owners[0].points:
                    owners[0].points[name] = point
                else:
                    self.skip_shape("points that belong to no one object (group each with its box)", name or "point")

    def _add_or_merge(self, part: _Shape, group: Hashable) -> None:
        """Merge `part` into the shape of its class in `group`, or add it as a new shape if there is none."""
        if not part.class_name.strip():
            self.skip_shape("shapes with no class")
            return
        members = [] if group is None else self._shapes_by_group[group]
        for shape in members:
            if shape.box and part.box and shape.class_name == part.class_name:
                if shape.outline or part.outline:
                    shape_outline = shape.outline or compute_box_corners(shape.box)
                    part_outline = part.outline or compute_box_corners(part.box)
                    shape.outline = [*shape_outline, *part_outline]
                shape.box = compute_bounding_box([shape.box[:2], shape.box[2:], part.box[:2], part.box[2:]])
                shape.is_ignored |= part.is_ignored
                shape.is_rotated_box |= part.is_rotated_box
                return
        self._append_shape(part, group)

    def _append_shape(self, shape: _Shape, group: Hashable) -> None:
        self._shapes.append(shape)
        self._shapes_by_group[group].append(shape)


def _attach_skeleton(skeleton: _Shape, members: list[_Shape], is_grouped: bool) -> None:
    """Move the points of `skeleton` to the one matching box among `members`, and then remove it from `members`.

    The match is the only other member of an explicit group (`is_grouped`), or else the only box that contains all the
    points. Outside a group, that box must also have the skeleton's class, if the skeleton has one.
    """
    owners = [shape for shape in members if shape.box and not shape.points]
    if not (is_grouped and len(members) == 2):
        points = skeleton.points.values()
        owners = [shape for shape in owners if all(_contains_point(shape.box, point) for point in points)]
    if not is_grouped:
        owners = [shape for shape in owners if skeleton.class_name in (shape.class_name, DEFAULT_CLASS_NAME)]
    if len(owners) == 1:
        owners[0].points = skeleton.points
        skeleton.points = {}
        members.remove(skeleton)


def _contains_point(box: BoxCoordinates | None, point: Point) -> bool:
    return box is not None and box[0] <= point[0] <= box[2] and box[1] <= point[1] <= box[3]
