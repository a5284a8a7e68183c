"""Finding the columns of a table of boxes by their names, and parsing a row's geometry from them."""

import re
from collections.abc import Callable
from typing import Literal

from muntin.data import MIN_POINT_SCORE, BoxCoordinates, Point
from muntin_plugins.datasets.rotated_boxes import AngleUnit, find_corner_keys, normalise_name
from muntin_plugins.datasets.shapes import compute_bounding_box, make_box_from_centre

BoxFormat = Literal["xyxy", "cxcywh", "xywh"]
CellParser = Callable[[int], float]
"""Returns the number in the given column of the current row."""

# Each string lists the aliases of one column after `normalise_name`, in order of precedence.
_WIDTH_ALIASES = "bboxwidth bboxw boxwidth w width"
_HEIGHT_ALIASES = "bboxheight bboxh boxheight h height"
_ALIASES_BY_BOX_FORMAT: dict[BoxFormat, tuple[str, str, str, str]] = {
    "xyxy": ("xmin x1 left", "ymin y1 top", "xmax x2 right", "ymax y2 bottom"),
    "cxcywh": (
        "xcenter xcentre centerx centrex cx xc",
        "ycenter ycentre centery centrey cy yc",
        _WIDTH_ALIASES,
        _HEIGHT_ALIASES,
    ),
    "xywh": ("bboxx xmin left x", "bboxy ymin top y", _WIDTH_ALIASES, _HEIGHT_ALIASES),
}
_BOX_COLUMN_NAMES = {name for aliases in _ALIASES_BY_BOX_FORMAT.values() for name in " ".join(aliases).split()}
_UNITS_BY_SUFFIX: dict[str, AngleUnit | None] = {
    "deg": "degrees",
    "degrees": "degrees",
    "rad": "radians",
    "radians": "radians",
    "": None,
}
_UNITS_BY_ANGLE_NAME = {
    name + suffix: unit for suffix, unit in _UNITS_BY_SUFFIX.items() for name in ("angle", "rotation", "theta", "rot")
}
_INDEXED_FIELD = re.compile(r".+\.\d+")  # Such as `marks.0`, which is a point of a plugin's field and not a landmark.


def find_column(header: list[str], aliases: str) -> int | None:
    """Return the index in `header` of the first of the space-separated, normalised `aliases` that it contains."""
    names = [normalise_name(name) for name in header]
    for alias in aliases.split():
        if alias in names:
            return names.index(alias)
    return None


class GeometryColumns:
    """The indices of the columns of `header` that describe an object's geometry.

    Attributes:
        points: The x, y and score columns of each landmark, by its name.
        corners: The x and y columns of each vertex of a rotated box or a polygon.
        box_format: The meaning of the four `box` columns, or None if there are none.
        angle: The column of the rotation angle. `angle_unit` is its unit, if its name states one.
        used: All of those columns, and any that describe the same box in another format.
    """

    def __init__(self, header: list[str]) -> None:
        self.points = _find_point_columns(header)
        self.used = {index for indices in self.points.values() for index in indices}

        self.corners = _find_corner_columns(header, self._blank_used_names(header))
        self.used.update(*self.corners)

        self.box_format, self.box = _find_box_columns(self._blank_used_names(header))
        self.used.update(index for index, name in enumerate(header) if normalise_name(name) in _BOX_COLUMN_NAMES)

        self.angle: int | None = None
        self.angle_unit: AngleUnit | None = None
        # With another box format, the pivot of an angle is unknown, or the box already bounds the rotated one.
        if self.corners or self.box_format == "cxcywh":
            self.angle = find_column(header, " ".join(_UNITS_BY_ANGLE_NAME))
        if self.angle is not None:
            self.angle_unit = _UNITS_BY_ANGLE_NAME[normalise_name(header[self.angle])]
            self.used.add(self.angle)

    def parse_shape(self, cells: list[str], parse_cell: CellParser) -> tuple[BoxCoordinates | None, list[Point]]:
        """Return x1, y1, x2, y2 of the row `cells`, or None for a background image, and its corners if it has any."""
        corners: list[Point] = []
        if self.corners and any(cells[x_column] or cells[y_column] for x_column, y_column in self.corners):
            corners = [(parse_cell(x_column), parse_cell(y_column)) for x_column, y_column in self.corners]
        has_box = any(cells[column] for column in self.box)
        if corners and not (has_box and self.box_format == "xyxy"):
            return compute_bounding_box(corners), corners
        if not has_box:
            return None, corners
        values = [parse_cell(column) for column in self.box]
        if self.box_format == "xyxy":
            return values, corners
        x, y, width, height = values
        if self.box_format == "cxcywh":
            return make_box_from_centre(x, y, width, height), corners
        return (x, y, x + width, y + height), corners

    def parse_points(self, cells: list[str], parse_cell: CellParser) -> dict[str, Point]:
        """Return the landmarks of the row `cells` by name, except those with a score below `MIN_POINT_SCORE`."""
        points: dict[str, Point] = {}
        for name, (x_column, y_column, score_column) in self.points.items():
            if not (cells[x_column] and cells[y_column]):
                continue
            if not cells[score_column] or parse_cell(score_column) >= MIN_POINT_SCORE:
                points[name] = parse_cell(x_column), parse_cell(y_column)
        return points

    def _blank_used_names(self, header: list[str]) -> list[str]:
        """Return `header` with "" in place of each column that already has a role."""
        return ["" if index in self.used else name for index, name in enumerate(header)]


def _find_point_columns(header: list[str]) -> dict[str, list[int]]:
    """Return the indices of the columns `NAME.x`, `NAME.y` and `NAME.score` of `header`, by NAME."""
    names = [column.removesuffix(".score") for column in header if column.endswith(".score")]
    columns_by_name = {}
    for name in names:
        if f"{name}.x" in header and f"{name}.y" in header and not _INDEXED_FIELD.fullmatch(name):
            columns_by_name[name] = [header.index(f"{name}.{part}") for part in ("x", "y", "score")]
    return columns_by_name


def _find_corner_columns(header: list[str], unused_names: list[str]) -> list[tuple[int, int]]:
    """Return the indices in `header` of the x and y columns of each vertex that `unused_names` describe."""
    corner_keys = find_corner_keys(tuple(unused_names))
    other_names = [name for name in header if not any(name in key_pair for key_pair in corner_keys)]
    if len(corner_keys) > 4 and _find_box_columns(other_names)[0]:
        return []  # More than four points beside a box may be landmarks.
    return [(header.index(x_key), header.index(y_key)) for x_key, y_key in corner_keys]


def _find_box_columns(header: list[str]) -> tuple[BoxFormat | None, list[int]]:
    """Return the first box format whose four columns are in `header`, and their indices."""
    for box_format, aliases_by_column in _ALIASES_BY_BOX_FORMAT.items():
        matches = [find_column(header, aliases) for aliases in aliases_by_column]
        indices = [index for index in matches if index is not None]
        if len(indices) == 4:
            return box_format, indices
    return None, []
