"""Parsing the rows of YOLO's label files.

A row has a class index, then a box with an optional angle, a polygon or a pose. A saved prediction may end in a score,
a track id or both, which are called trailing values here. `values` are a row's numbers after the class index.
"""

import math
from collections import defaultdict
from collections.abc import Collection
from itertools import batched
from pathlib import Path
from typing import NamedTuple

from muntin.data import Labels, Point, Sheet, read_text
from muntin_plugins.datasets.rotated_boxes import fit_rotated_boxes, rotate_boxes
from muntin_plugins.datasets.shapes import make_box_from_centre, report_discarded_outlines
from muntin_plugins.datasets.yolo_config import ClassLists, YoloConfig
from muntin_plugins.datasets.yolo_points import PointNames
from muntin_plugins.rotated import CORNERS

_MAX_NORMALISED_COORDINATE = 1.5  # A larger one is not a rounding error, but is in pixels.
_MIN_VISIBILITY = 0.5  # A point's third value is 0, 1 or 2 in labels, and a score in predictions.
_MAX_ATTRIBUTE_VALUE = 9  # A repeated integer up to this may be an attribute, such as a difficulty.
_POSE_ADVICE = "A pose needs `kpt_shape` in data.yaml"
_POLYGON_NOTE = "Long rows are read as polygons. If they are poses, give `kpt_shape` in data.yaml."
_TRAILING_VALUES_NOTE = "Rows end in a score or a track id, as saved predictions and tracks do. Those are ignored."
_POSSIBLE_ANGLE_NOTE = "If the number after each box is an angle, add `angle_unit: degrees` or `radians` to data.yaml."


class _AmbiguousRow(NamedTuple):
    """A long row whose interpretation depends on the other rows of the data set."""

    location: str
    sheet: Sheet
    class_name: str
    values: list[float]


class YoloRowParser:
    """The parser of all label files of one data set, which adds their objects to `labels`.

    Call `parse_file` for each file, and then `finish`. The class names come from `config`, or else from `class_lists`.
    """

    def __init__(self, config: YoloConfig, class_lists: ClassLists, labels: Labels) -> None:
        names = config.names or {}
        self._class_names = dict(enumerate(names)) if isinstance(names, list) else dict(sorted(names.items()))
        self._class_lists = class_lists
        self._labels = labels
        self._keypoint_shape = config.kpt_shape
        self._angle_unit = config.angle_unit
        self._point_names = PointNames(config, labels)
        self._seen_directories: set[Path] = set()
        self._ambiguous_rows: list[_AmbiguousRow] = []
        # Both are keyed by sheet, and then by index in `Sheet.objects`.
        self._fifth_values: dict[Sheet, dict[int, float]] = defaultdict(dict)
        self._flat_outlines: dict[Sheet, dict[int, list[float]]] = defaultdict(dict)
        self._has_only_quadrilaterals = True
        self._has_polygons = False
        self._has_track_ids = False

    def parse_file(self, file: Path, sheet: Sheet) -> None:
        """Add `sheet` to the labels, with the objects in `file`. Ambiguous rows are deferred until `finish`."""
        class_names = self._declare_classes(file.parent)
        with self._labels.one_image(file):
            self._labels.add(sheet)
            lines = read_text(file).replace(",", ".").splitlines()
            for line_number, line in enumerate(lines, 1):
                tokens = line.split()
                if not tokens:
                    continue
                try:
                    class_index, *values = map(float, tokens)
                    class_name = _get_class_name(class_index, class_names)
                    if not self._try_add_row(class_name, int(class_index), values, sheet):
                        self._ambiguous_rows.append(_AmbiguousRow(f"{file}:{line_number}", sheet, class_name, values))
                except (ValueError, OverflowError) as error:
                    self._labels.reject_record(error, f"{file}:{line_number}", sheet)

    def finish(self) -> None:
        """Make the decisions that need all rows: ambiguous rows, point names and rotated boxes."""
        self._resolve_ambiguous_rows()
        if not self._has_only_quadrilaterals:
            report_discarded_outlines(self._labels)
        self._point_names.declare_points()

        flat_outlines = self._flat_outlines if self._needs_outlines else {}
        has_angles = self._angle_unit or _has_angles(self._fifth_values.values())
        if has_angles or flat_outlines:
            self._labels.find_images()  # Rotated boxes are computed in pixels, so they need the image sizes.
        for sheet, outlines in flat_outlines.items():
            vertices = {index: list(batched(values, 2, strict=True)) for index, values in outlines.items()}
            fit_rotated_boxes(sheet, vertices, self._labels)
        if has_angles:
            rotate_boxes(self._fifth_values, self._angle_unit, "The number after each box", self._labels)
        elif self._fifth_values:
            self._labels.add_note_once(_TRAILING_VALUES_NOTE)
            self._labels.add_note_once(_POSSIBLE_ANGLE_NOTE)

    @property
    def _needs_outlines(self) -> bool:
        """Whether polygons become rotated boxes: all so far have four vertices, or the job requires `corners`."""
        return self._has_only_quadrilaterals or CORNERS in self._labels.required_fields

    def _declare_classes(self, directory: Path) -> dict[int, str]:
        """Return the class names by index for the label files in `directory`, and declare them in the labels once."""
        class_names = self._class_names or self._class_lists.get_class_names(directory) or {}
        if directory not in self._seen_directories:
            self._seen_directories.add(directory)
            self._labels.classes |= dict.fromkeys(class_names.values())
            if not class_names:
                self._labels.add_note_once("No file names the classes, so their numbers are used.")
        return class_names

    def _try_add_row(self, class_name: str, class_index: int, values: list[float], sheet: Sheet) -> bool:
        """Add the object in `values` to `sheet`. Return False, and add nothing, if the row is ambiguous."""
        if len(values) < 4:
            raise ValueError(f"has {len(values) + 1} numbers, and a box takes 5")
        if len(values) == 4:
            sheet.add(class_name, make_box_from_centre(*_require_normalised(values)))
        elif len(values) == 5 or (self._angle_unit and len(values) in (6, 7)):
            self._add_box_with_fifth_value(class_name, values, sheet)
        elif self._keypoint_shape:
            point_names = self._point_names.get_names(class_index, class_name)
            box = make_box_from_centre(*_require_normalised(values[:4]))
            sheet.add(class_name, box, self._parse_points(values[4:], point_names, self._keypoint_shape[1]))
        elif _could_be_pose(values) and 2 in values[6::3]:
            raise ValueError(f"is a pose. {_POSE_ADVICE}")
        elif _could_end_in_track_id(values) and values[-1] > 1:
            self._add_box_or_polygon(class_name, values, sheet, trailing_count=2)
            self._has_track_ids = True
        elif _could_end_in_track_id(values) or _could_be_pose(values):
            return False
        else:
            self._add_box_or_polygon(class_name, values, sheet, trailing_count=len(values) % 2)
        return True

    def _resolve_ambiguous_rows(self) -> None:
        """Interpret each deferred row like the unambiguous rows, or report it if they give no evidence."""
        has_polygons = self._has_polygons  # The rows that are resolved here are not evidence.
        for location, sheet, class_name, values in self._ambiguous_rows:
            could_be_triangle = len(values) == 6
            has_track_id = self._has_track_ids and _could_end_in_track_id(values)
            with self._labels.one_record(location, sheet):
                if has_track_id and not (could_be_triangle and has_polygons):
                    self._add_box_or_polygon(class_name, values, sheet, trailing_count=2)
                elif has_polygons or not (could_be_triangle or _could_be_pose(values)):
                    self._add_box_or_polygon(class_name, values, sheet, trailing_count=len(values) % 2)
                elif could_be_triangle:
                    raise ValueError("may be a triangle, or a box with a score and a track id. Remove those two values")
                else:
                    raise ValueError(f"may be a polygon or a pose. {_POSE_ADVICE}")

    def _add_box_with_fifth_value(self, class_name: str, values: list[float], sheet: Sheet) -> None:
        """Add a box, and store its fifth value. `finish` decides whether that is an angle, a score or a track id."""
        if not math.isfinite(values[4]):
            raise ValueError(f"the number after its box is {values[4]}")
        if len(values) > 5:
            self._labels.add_note_once(_TRAILING_VALUES_NOTE)
        sheet.add(class_name, make_box_from_centre(*_require_normalised(values[:4])))
        self._fifth_values[sheet][len(sheet.objects) - 1] = values[4]

    def _add_box_or_polygon(self, class_name: str, values: list[float], sheet: Sheet, trailing_count: int) -> None:
        """Drop the last `trailing_count` of `values`, and add the rest as a box if four remain, else as a polygon."""
        coordinates = _require_normalised(values[: len(values) - trailing_count])
        if trailing_count:
            self._labels.add_note_once(_TRAILING_VALUES_NOTE)
        if len(coordinates) == 4:
            sheet.add(class_name, make_box_from_centre(*coordinates))
            return
        self._has_polygons = True
        self._has_only_quadrilaterals &= len(coordinates) == 8
        if self._needs_outlines:
            self._flat_outlines[sheet][len(sheet.objects)] = coordinates
        self._labels.add_note_once(_POLYGON_NOTE)
        xs = coordinates[::2]
        ys = coordinates[1::2]
        sheet.add(class_name, (min(xs), min(ys), max(xs), max(ys)))

    def _parse_points(self, point_values: list[float], names: list[str], values_per_point: int) -> dict[str, Point]:
        """Return the visible points by their `names`. `point_values` follow the box, and may end in trailing values."""
        point_count = len(names)
        expected_count = point_count * values_per_point
        trailing_values = point_values[expected_count:]
        has_valid_end = len(trailing_values) < 2 or (
            len(trailing_values) == 2 and _could_end_in_track_id(trailing_values)
        )
        # With one or two points, undeclared visibilities would otherwise be mistaken for trailing values.
        has_undeclared_visibilities = (
            values_per_point == 2 and len(point_values) == 3 * point_count and set(point_values[2::3]) <= {0, 1, 2}
        )
        if len(point_values) < expected_count or not has_valid_end or has_undeclared_visibilities:
            raise ValueError(
                f"has {5 + len(point_values)} numbers, "
                f"and a `kpt_shape` of {point_count}, {values_per_point} takes {5 + expected_count}"
            )
        if trailing_values:
            self._labels.add_note_once(_TRAILING_VALUES_NOTE)
        points: dict[str, Point] = {}
        for name, point in zip(names, batched(point_values, values_per_point, strict=False), strict=False):
            is_visible = point[2] >= _MIN_VISIBILITY if values_per_point == 3 else max(point) > 0
            if is_visible:
                points[name] = point[:2]
        return points


def _get_class_name(class_index: float, class_names: dict[int, str]) -> str:
    """Return the name of `class_index`, which is the index itself if `class_names` is empty."""
    name = class_names.get(int(class_index)) if class_names else str(int(class_index))
    if not name or class_index < 0 or class_index % 1:
        raise ValueError(
            f"the class {class_index:g} is not among the {len(class_names)} that are named, counting from 0"
        )
    return name


def _require_normalised(coordinates: list[float]) -> list[float]:
    """Return `coordinates`, or raise `ValueError` if one is NaN or is too large to be a fraction of the image."""
    if max(coordinates) > _MAX_NORMALISED_COORDINATE or math.isnan(sum(coordinates)):
        raise ValueError(f"coordinates must be fractions of the image, from 0 to 1. {_POSE_ADVICE}")
    return coordinates


def _could_end_in_track_id(values: list[float]) -> bool:
    """Return whether `values` could be coordinate pairs followed by a score from 0 to 1 and a positive integer."""
    return len(values) % 2 == 0 and 0 <= values[-2] <= 1 and values[-1] >= 1 and values[-1].is_integer()


def _could_be_pose(values: list[float]) -> bool:
    """Return whether `values` could be a box and x, y, visibility triples.

    An even count could also be a polygon, so it qualifies only if every visibility is 0, 1 or 2.
    """
    return len(values) % 3 == 1 and (len(values) % 2 == 1 or set(values[6::3]) <= {0, 1, 2})


def _has_angles(fifth_values_by_image: Collection[dict[int, float]]) -> bool:
    """Return whether a fifth value is neither a score from 0 to 1 nor a track id (-1, or unique in its image)."""
    for fifth_values in fifth_values_by_image:
        large_values = [value for value in fifth_values.values() if value > _MAX_ATTRIBUTE_VALUE]
        if len(set(large_values)) < len(large_values):
            return True
        if any(value < -1 or not (0 <= value <= 1 or value.is_integer()) for value in fifth_values.values()):
            return True
    return False
