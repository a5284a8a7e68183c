"""The reader of DeepLabCut's and Lightning Pose's labelled frames."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from pathlib import Path

from pydantic import TypeAdapter
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from muntin import MuntinError
from muntin.data import Dataset, Labels, Point, Reader, Sheet, Split, files_in, head, read_text
from muntin_plugins.datasets.csv_table import CSV_SUFFIXES, CsvTable, has_header
from muntin_plugins.datasets.deeplabcut_h5 import HDF_SUFFIXES, is_deeplabcut_hdf, read_hdf_rows
from muntin_plugins.datasets.discovery import find_label_files, has_label_files, infer_file_splits
from muntin_plugins.datasets.errors import LabelSchemaError
from muntin_plugins.datasets.parsing import parse_number, read_checksums

ANIMAL_CLASS_NAME = "animal"
PIXEL_CENTRE_OFFSET = 0.5  # DeepLabCut and SLEAP put pixel centres at integers, and muntin puts pixel corners there.
_SUFFIXES = CSV_SUFFIXES | HDF_SUFFIXES
_UNOWNED_INDIVIDUAL = "single"  # DeepLabCut's owner of the points that belong to no animal.
_MAX_CONFIG_BYTES = 2 * 10**6
_MAX_HEADER_ROW_COUNT = 4
_MISSING_VALUES = ("", "nan", "na", "n/a", "#n/a", "null", "none")

_PointColumns = dict[str, tuple[int, int]]
"""The x and y columns of one individual's points, by point name."""


class DeepLabCutReader(Reader):
    """The CSV or HDF5 of DeepLabCut or Lightning Pose, for one or several animals, or a project's directory."""

    rank = 6

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return has_label_files(_resolve_source(path), _SUFFIXES, _is_deeplabcut_file)

    def read(self, path: Path) -> Dataset:
        source = _resolve_source(path)
        labels = Labels(source)
        files = _select_label_files(source, labels)
        # A video's directory may have any name, so only the names of top-level files give splits.
        top_level_splits = infer_file_splits([file for file in files if file.parent == source], source, labels)
        for file in files:
            split: Split | None = None
            if file.parent == source:
                if file not in top_level_splits:
                    continue
                # Lightning Pose stores its test frames in a file with this suffix.
                split = "test" if file.stem.endswith("_new") else top_level_splits[file]
            # An unreadable HDF5 file excludes only the labels of its own video.
            is_recoverable = _is_hdf_file(file) and len(files) > 1
            with labels.one_image(file) if is_recoverable else nullcontext():
                _read_file(file, split, labels)
        labels.skeleton = _read_skeleton(source, labels)
        return labels.dataset()


def _is_project_config(path: Path) -> bool:
    is_yaml = path.suffix.lower() in (".yaml", ".yml")
    return is_yaml and bool(re.search(r"(?m)^(multianimal)?bodyparts *:", head(path)))


def _resolve_source(path: Path) -> Path:
    """Return the project's directory if `path` is its `config.yaml`, and otherwise `path`."""
    return path.parent if _is_project_config(path) else path


def _is_header(cells: list[str]) -> bool:
    return len(cells) > 2 and _get_row_title(cells) in ("scorer", "individuals", "bodyparts")


def _get_row_title(cells: list[str]) -> str:
    """Return the first non-empty one of `cells`, in lower case."""
    return next((cell for cell in cells if cell), "").lower()


def _is_hdf_file(file: Path) -> bool:
    return file.suffix.lower() in HDF_SUFFIXES


def _is_deeplabcut_file(file: Path) -> bool:
    return is_deeplabcut_hdf(file) if _is_hdf_file(file) else has_header(file, _is_header)


def _select_label_files(source: Path, labels: Labels) -> list[Path]:
    """Return the tables under `source` that hold the original labels, and report the others to `labels`.

    A project also contains the network's predictions, merged copies, and an HDF5 copy of each CSV file.
    """
    tables = find_label_files(source, _SUFFIXES, _is_deeplabcut_file)
    csv_directories = {file.parent for file in tables if not _is_hdf_file(file)}
    tables = [file for file in tables if not (_is_hdf_file(file) and file.parent in csv_directories)]
    selected = [file for file in tables if file.stem.lower().startswith("collecteddata")] or tables
    selected = [file for file in selected if "labeled-data" in file.parts] or selected
    unread_names = [file.name for file in tables if file not in selected]
    if unread_names:
        labels.notes.append(
            f"{len(unread_names)} other files, such as {unread_names[0]}, are taken for copies or predictions."
        )
    selected_directories = {file.parent for file in selected}
    for file in files_in(source, {".h5"}):
        if file.stem.startswith("CollectedData") and file.parent not in selected_directories:
            labels.record_skipped("labels that are only in HDF5, in a file that cannot be read,", file)
    return selected


def _read_skeleton(source: Path, labels: Labels) -> list[tuple[str, str]]:
    """Read the skeleton from the `config.yaml` of the project that `source` is, or is inside under `labeled-data`."""
    directory = source.resolve() if source.is_dir() else source.resolve().parent
    project_directories = [directory]
    for ancestor in (directory, directory.parent):
        if ancestor.name == "labeled-data":
            project_directories.append(ancestor.parent)
    for project_directory in project_directories:
        file = project_directory / "config.yaml"
        if not _is_project_config(file):
            continue
        try:
            config = YAML(typ="safe", pure=True).load(read_text(file, _MAX_CONFIG_BYTES))
            adapter = TypeAdapter(list[tuple[str, str]], config={"coerce_numbers_to_str": True})
            return adapter.validate_python(config.get("skeleton") or [])
        except YAMLError, MuntinError, ValueError, RecursionError, AttributeError:
            labels.problems.append(f"{file}: its `skeleton` cannot be read as pairs of names, and is left out.")
    return []


def _read_file(file: Path, split: Split | None, labels: Labels) -> None:
    """Add each frame of the CSV or HDF5 `file` that has a labelled point to `labels`."""
    rows: Iterator[tuple[int, list[str]]]
    parse_cell: Callable[[str, str], float]
    if _is_hdf_file(file):
        rows = enumerate(read_hdf_rows(file), 1)
        parse_cell = parse_number
    else:
        table = CsvTable(file, _is_header, "`bodyparts` in its first cell")
        rows = iter(table)
        parse_cell = table.parse_number

    header = _consume_header(rows)
    columns_by_individual = _find_point_columns(file, header)
    labels.look_for_mark(" ".join([*header.get("scorer", []), read_checksums(file)]), file)
    column_count = len(header["coords"])
    first_point_column = [axis.lower() in ("x", "y") for axis in header["coords"]].index(True)
    for individual, point_columns in columns_by_individual.items():
        if individual != _UNOWNED_INDIVIDUAL:
            labels.points |= dict.fromkeys(point_columns)

    for line_number, cells in rows:
        location = f"{file}:{line_number}"
        image_name = "/".join(cell for cell in cells[:first_point_column] if cell)
        if not image_name or any(cells[column_count:]):
            reason = "has more cells than the header" if image_name else "names no image"
            labels.reject_record(ValueError(reason), location)
            continue
        cells += [""] * (column_count - len(cells))
        sheet = Sheet(file, [image_name], split=split)
        for individual, point_columns in columns_by_individual.items():
            points = _parse_points(cells, point_columns, parse_cell, location, labels)
            if individual == _UNOWNED_INDIVIDUAL:
                for name in points:
                    labels.record_skipped(f"points named '{name}', which belong to no animal,", location)
            elif points:
                sheet.add(ANIMAL_CLASS_NAME, None, points)
        if sheet.objects:
            labels.add(sheet)
        else:  # DeepLabCut writes an empty row for a frame that has not been labelled yet.
            labels.record_skipped("frames with no labelled point", location)


def _consume_header(rows: Iterator[tuple[int, list[str]]]) -> dict[str, list[str]]:
    """Advance `rows` past the header, which ends with the `coords` row, and return its rows by title."""
    header = {}
    for _, cells in rows:
        header[_get_row_title(cells)] = cells
        if "coords" in header or len(header) == _MAX_HEADER_ROW_COUNT:
            break
    return header


def _find_point_columns(file: Path, header: dict[str, list[str]]) -> dict[str, _PointColumns]:
    """Return the point columns of each individual in `header`. A single-animal table has one, named ""."""
    if not {"bodyparts", "coords"} <= header.keys():
        raise LabelSchemaError(file, "needs a row of `bodyparts` and, below it, one of `coords`.")
    individuals = header.get("individuals", [""] * len(header["coords"]))
    columns_by_point: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    titles = zip(individuals, header["bodyparts"], header["coords"], strict=False)
    for column, (individual, point_name, axis) in enumerate(titles):
        if axis.lower() not in ("x", "y"):
            continue
        columns_by_axis = columns_by_point[individual, point_name]
        if axis.lower() in columns_by_axis:
            raise LabelSchemaError(file, f"has two {axis} columns for the point '{point_name}'.")
        columns_by_axis[axis.lower()] = column

    columns_by_individual: dict[str, _PointColumns] = defaultdict(dict)
    for (individual, point_name), columns_by_axis in columns_by_point.items():
        if len(columns_by_axis) != 2 or not point_name:
            raise LabelSchemaError(file, f"the point '{point_name}' needs a name, an x column and a y column.")
        columns_by_individual[individual][point_name] = columns_by_axis["x"], columns_by_axis["y"]
    if not columns_by_individual:
        raise LabelSchemaError(file, "its `coords` row has no x and y columns.")
    return columns_by_individual


def _parse_points(
    cells: list[str],
    point_columns: _PointColumns,
    parse_cell: Callable[[str, str], float],
    location: str,
    labels: Labels,
) -> dict[str, Point]:
    """Return one individual's labelled points in the row `cells`. An invalid one is reported at `location`."""
    points: dict[str, Point] = {}
    for name, (x_column, y_column) in point_columns.items():
        if cells[x_column].lower() in _MISSING_VALUES or cells[y_column].lower() in _MISSING_VALUES:
            continue
        try:
            x = parse_cell(cells[x_column], f"the point {name}")
            y = parse_cell(cells[y_column], f"the point {name}")
        except ValueError as error:
            labels.reject_record(error, location)
        else:
            points[name] = x + PIXEL_CENTRE_OFFSET, y + PIXEL_CENTRE_OFFSET
    return points
