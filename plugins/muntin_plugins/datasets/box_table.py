"""The reader of CSV files with a row for each box."""

from collections import defaultdict
from functools import partial
from pathlib import Path

from muntin.data import BoxCoordinates, Dataset, Labels, Point, Reader, Sheet, Split, find_mentioned_split
from muntin_plugins.datasets.csv_table import CSV_SUFFIXES, CsvTable, has_header
from muntin_plugins.datasets.discovery import (
    find_label_files,
    guess_image_directories,
    has_label_files,
    infer_file_splits,
)
from muntin_plugins.datasets.errors import AmbiguousLabelsError, LabelSchemaError
from muntin_plugins.datasets.rotated_boxes import fit_rotated_boxes, normalise_name, rotate_boxes
from muntin_plugins.datasets.shapes import DEFAULT_CLASS_NAME, IGNORE_FLAG_NAMES, has_ignore_flag
from muntin_plugins.datasets.table_columns import GeometryColumns, find_column
from muntin_plugins.datasets.unread_geometry import is_geometry_name, report_unread_geometry

# Each string lists the aliases of one column after `normalise_name`, in order of precedence.
_IMAGE_ALIASES = "imagepath filepath filename imagename image file path imageid imgname imgpath img frame"
_CLASS_ALIASES = "class classname label labelname category categoryname name classid categoryid"
_SPLIT_ALIASES = "split subset set"
_METADATA_NAMES = ("id", "index", "score", "confidence", "area", "source", "checksum")
_MAX_NORMALISED_COORDINATE = 1.01
_BOX_SIZE_TOLERANCE_PIXELS = 2


class CsvReader(Reader):
    """A CSV file with a row for each box, read by the names of its columns.

    Args:
        label: The column that holds the class, if its name does not say so.
    """

    rank = 8

    def __init__(self, *, label: str | None = None) -> None:
        self._class_column_name = label

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return has_label_files(path, CSV_SUFFIXES, _is_box_table)

    def read(self, path: Path) -> Dataset:
        labels = Labels(path)
        files = find_label_files(path, CSV_SUFFIXES, _is_box_table)
        parsers = []
        for file, split in infer_file_splits(files, path, labels).items():
            parser = _BoxTableParser(file, self._class_column_name, labels)
            parser.parse_rows(split)
            parsers.append(parser)
        labels.find_images()
        for parser in parsers:
            parser.apply_rotations()
        return labels.dataset()


class _BoxTableParser:
    """The parser of one CSV `file`, which adds its images to `labels`. The constructor parses the header."""

    def __init__(self, file: Path, class_column_name: str | None, labels: Labels) -> None:
        self._file = file
        self._labels = labels
        self._table = CsvTable(file, _is_header, "the columns filename, xmin, ymin, xmax and ymax")
        labels.look_for_mark(self._table.text, file)
        self._rows = iter(self._table)
        _, header = next(self._rows, (0, []))
        image_column = find_column(header, _IMAGE_ALIASES)
        if image_column is None or not _is_header(header):
            raise LabelSchemaError(file, "its header row cannot be parsed. Check for an unclosed quote above it.")

        self._header = header
        self._image_column = image_column
        self._geometry = GeometryColumns(header)
        labels.points |= dict.fromkeys(self._geometry.points)
        self._size_columns = self._find_size_columns()
        self._split_column = find_column(header, _SPLIT_ALIASES)
        self._flag_columns = [index for index, name in enumerate(header) if normalise_name(name) in IGNORE_FLAG_NAMES]

        used_columns = {image_column, self._split_column, *self._geometry.used}
        used_columns.update(self._size_columns, self._flag_columns)
        spare_columns = [index for index, name in enumerate(header) if name and index not in used_columns]
        self._class_column = self._find_class_column(class_column_name, spare_columns)
        unread_columns = [index for index in spare_columns if index != self._class_column]
        self._unread_geometry_columns = [index for index in unread_columns if is_geometry_name(header[index])]
        unread_names = [header[index] for index in unread_columns if not _is_metadata_name(header[index])]
        if unread_names:
            labels.notes.append(f"{file}: these columns are not read: {', '.join(unread_names)}.")

        # Both are keyed by sheet, and then by index in `Sheet.objects`.
        self._outlines: dict[Sheet, dict[int, list[Point]]] = defaultdict(dict)
        self._angles: dict[Sheet, dict[int, float]] = defaultdict(dict)
        self._subset_names: dict[Sheet, str] = {}

    def parse_rows(self, file_split: Split | None) -> None:
        """Add a sheet for each image. `file_split`, if it is not None, overrides the split column."""
        sheets: dict[str, Sheet] = {}
        image_directories = guess_image_directories(self._file)
        for line_number, cells in self._rows:
            if cells == self._header:  # Concatenated files repeat the header.
                continue
            cells += [""] * (len(self._header) - len(cells))
            image_name = cells[self._image_column]
            if image_name and image_name not in sheets:
                sheets[image_name] = self._labels.add(
                    Sheet(self._file, [image_name], image_directories, split=file_split)
                )
            try:
                if not image_name:
                    raise ValueError("names no image")
                self._parse_row(cells, line_number, sheets[image_name])
            except ValueError as error:
                self._labels.reject_record(error, f"{self._file}:{line_number}", sheets.get(image_name))
        if file_split is None:
            _assign_splits(self._subset_names)
        self._detect_normalised_coordinates(list(sheets.values()))

    def apply_rotations(self) -> None:
        """Set the objects' rotated boxes. Call it after `Labels.find_images`, because it may read the image sizes."""
        for sheet, outlines in self._outlines.items():
            fit_rotated_boxes(sheet, outlines, self._labels)
        if self._geometry.angle is not None:
            source_description = f"{self._file}: the column `{self._header[self._geometry.angle]}`"
            rotate_boxes(self._angles, self._geometry.angle_unit, source_description, self._labels)

    def _find_size_columns(self) -> list[int | None]:
        """Return the columns of the image's width and height, with None for one that is absent."""
        has_box_size_columns = self._geometry.box_format in ("xywh", "cxcywh")
        columns = []
        for dimension in ("width", "height"):
            aliases = f"image{dimension} img{dimension}"
            columns.append(find_column(self._header, aliases if has_box_size_columns else f"{aliases} {dimension}"))
        return columns

    def _find_class_column(self, column_name: str | None, spare_columns: list[int]) -> int | None:
        """Return the class column: `column_name`, one with a usual name, or the only plausible one of `spare_columns`.

        Return None if there is no candidate, and raise `AmbiguousLabelsError` if there are several.
        """
        header = self._header
        named_column = find_column(header, normalise_name(column_name) if column_name else _CLASS_ALIASES)
        if named_column is not None:
            return named_column
        candidates = [
            index
            for index in spare_columns
            if not _is_metadata_name(header[index]) and not is_geometry_name(header[index])
        ]
        candidate_names = ", ".join(header[index] for index in candidates)
        if column_name:
            reason = (
                f"has no column '{column_name}', which the setting `label` names. Its columns: {', '.join(header)}."
            )
            raise LabelSchemaError(self._file, reason)
        if len(candidates) > 1:
            reason = f"the class may be in any of the columns {candidate_names}. Rename its column to `class`."
            raise AmbiguousLabelsError(self._file, reason)
        if candidates:
            outcome = f"the column '{candidate_names}' is read as the class"
        else:
            outcome = f"every object is named '{DEFAULT_CLASS_NAME}'"
        self._labels.notes.append(f"{self._file}: has no `class` column, so {outcome}.")
        return candidates[0] if candidates else None

    def _parse_row(self, cells: list[str], line_number: int, sheet: Sheet) -> None:
        """Add the object, the subset and the image size of the row `cells` to `sheet`, or raise `ValueError`."""
        if any(cells[len(self._header) :]):
            raise ValueError("has more cells than the header. Put quotes around a value with a comma in it")
        if self._split_column is not None and cells[self._split_column]:
            self._subset_names.setdefault(sheet, cells[self._split_column])
        parse_cell = partial(self._parse_cell, cells)
        box, corners = self._geometry.parse_shape(cells, parse_cell)
        if box:  # A row without a box marks a background image.
            self._add_object(cells, box, corners, sheet)
            if self._unread_geometry_columns:
                unread_items = [(self._header[column], cells[column]) for column in self._unread_geometry_columns]
                report_unread_geometry(unread_items, f"{self._file}:{line_number}", self._labels)
        if sheet.size is None and None not in self._size_columns:
            dimensions = [parse_cell(column) for column in self._size_columns if column is not None and cells[column]]
            sheet.size = _infer_image_size(dimensions, box)

    def _add_object(self, cells: list[str], box: BoxCoordinates, corners: list[Point], sheet: Sheet) -> None:
        """Add the object of the row `cells` to `sheet`, and store its `corners` or angle for `apply_rotations`."""
        geometry = self._geometry
        class_name = DEFAULT_CLASS_NAME if self._class_column is None else cells[self._class_column]
        if not class_name:
            raise ValueError("has a box but no class")
        points = geometry.parse_points(cells, partial(self._parse_cell, cells)) if geometry.points else None
        object_index = len(sheet.objects)
        if corners:
            self._outlines[sheet][object_index] = corners
        elif geometry.box_format == "cxcywh" and geometry.angle is not None and cells[geometry.angle]:
            self._angles[sheet][object_index] = self._parse_cell(cells, geometry.angle)
        flags = {normalise_name(self._header[column]): cells[column] for column in self._flag_columns}
        sheet.add(class_name, box, points, has_ignore_flag(flags))

    def _parse_cell(self, cells: list[str], column: int) -> float:
        return self._table.parse_number(cells[column], self._header[column])

    def _detect_normalised_coordinates(self, sheets: list[Sheet]) -> None:
        """Mark all `sheets` as normalised, with a note, if none of their box coordinates exceeds 1."""
        boxes = (parsed_object.box for sheet in sheets for parsed_object in sheet.objects)
        if sheets and all(max(box) <= _MAX_NORMALISED_COORDINATE for box in boxes):
            note = f"{self._file}: no coordinate is above 1, so they are read as fractions of the image."
            self._labels.notes.append(note)
            for sheet in sheets:
                sheet.is_normalised = True


def _is_header(cells: list[str]) -> bool:
    """Return whether `cells` name an image column, and the columns of a box or of its corners."""
    if find_column(cells, _IMAGE_ALIASES) is None:
        return False
    geometry = GeometryColumns(cells)
    return bool(geometry.box or geometry.corners)


def _is_box_table(file: Path) -> bool:
    return has_header(file, _is_header)


def _is_metadata_name(column_name: str) -> bool:
    return normalise_name(column_name) in _METADATA_NAMES


def _infer_image_size(dimensions: list[float], box: BoxCoordinates | None) -> tuple[int, int] | None:
    """Return the width and height in `dimensions` as the image's size, unless one is missing or they match `box`."""
    if len(dimensions) < 2:
        return None
    width, height = dimensions
    if box:
        x1, y1, x2, y2 = box
        if max(abs(x2 - x1 - width), abs(y2 - y1 - height)) < _BOX_SIZE_TOLERANCE_PIXELS:
            return None
    return round(width), round(height)


def _assign_splits(subset_names: dict[Sheet, str]) -> None:
    """Set each sheet's split from its name in `subset_names`. Beside a training subset, an unknown one is unlisted."""
    splits = {name: find_mentioned_split(name) for name in subset_names.values()}
    fallback_split: Split | None = "unlisted" if "train" in splits.values() else None
    for sheet, name in subset_names.items():
        sheet.split = "unlisted" if name == "unlisted" else splits[name] or fallback_split
