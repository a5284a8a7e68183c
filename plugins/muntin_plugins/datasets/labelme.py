"""The reader of LabelMe's JSON files."""

import math
from pathlib import Path, PureWindowsPath
from typing import Any

from pydantic import Field

from muntin.data import IMAGE_SUFFIXES, Dataset, Labels, Reader, Sheet, Split
from muntin_plugins.datasets.discovery import find_label_files, has_label_files, infer_directory_splits
from muntin_plugins.datasets.parsing import Record, read_json, validate_records
from muntin_plugins.datasets.shape_assembler import ShapeAssembler
from muntin_plugins.datasets.shapes import compute_bounding_box, has_ignore_flag
from muntin_plugins.datasets.sniffing import is_record_list, sniff_json

_SUFFIXES = {".json"}
_ROTATED_SHAPE_TYPES = ("rotation", "oriented_rectangle")
_EMBEDDED_IMAGE_ADVICE = "its image is only in `imageData`, which is not read. Put the image files beside their labels."


class _ShapeRecord(Record, extra="allow"):
    """An entry of `shapes`. Its `points` are in pixels."""

    label: str | None = None
    points: list[tuple[float, float]] = Field(min_length=1)
    shape_type: str | None = None
    group_id: str | None = None
    flags: Any = None
    difficult: Any = None


class _Document(Record):
    """The top level. Its shapes are validated one by one, so that each invalid one is reported."""

    shapes: list[Any]
    image_path: str = Field(alias="imagePath", min_length=1)
    width: int | None = Field(None, alias="imageWidth")
    height: int | None = Field(None, alias="imageHeight")
    embedded_image: Any = Field(None, alias="imageData")


class LabelMeReader(Reader):
    """LabelMe: a JSON file for each image, of rectangles, polygons, circles, masks and points."""

    rank = 5

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return has_label_files(path, _SUFFIXES, _is_labelme_file)

    def read(self, path: Path) -> Dataset:
        labels = Labels(path, self.wanted)
        files = find_label_files(path, _SUFFIXES, _is_labelme_or_damaged_file)
        splits = infer_directory_splits(dict.fromkeys(file.parent for file in files), path, labels)
        for file in files:
            with labels.one_image(file):
                _read_file(file, splits[file.parent], labels)
        return labels.dataset(require_labels=True)


def _is_labelme_file(file: Path) -> bool:
    document, is_complete = sniff_json(file)
    if not isinstance(document, dict):
        return False
    if is_complete:
        return isinstance(document.get("shapes"), list) and "imagePath" in document
    return is_record_list(document.get("shapes"), "label") or "imagePath" in document or "imageData" in document


def _is_labelme_or_damaged_file(file: Path) -> bool:
    """Return whether `file` is LabelMe's, or is incomplete JSON beside an image with the same stem."""
    if _is_labelme_file(file):
        return True
    return not sniff_json(file).is_complete and any(file.with_suffix(suffix).exists() for suffix in IMAGE_SUFFIXES)


def _read_file(file: Path, split: Split | None, labels: Labels) -> None:
    """Add the image that `file` describes to `labels`."""
    document = _Document.model_validate(read_json(file))
    size = (document.width or 0, document.height or 0)
    sheet = labels.add(Sheet(file, _list_image_names(file, document.image_path), [file.parent.name], size, split))
    if document.embedded_image:
        sheet.missing_image_advice = _EMBEDDED_IMAGE_ADVICE
    assembler = ShapeAssembler(labels, sheet, file)
    for shape in validate_records(_ShapeRecord, document.shapes, f"{file}: shapes", labels, sheet):
        _add_shape(shape, assembler)
    assembler.finish()


def _list_image_names(file: Path, image_path: str) -> list[str]:
    """Return the candidate names of the image of `file`, in order of precedence, given its `imagePath`."""
    declared_path = PureWindowsPath(image_path)
    if declared_path.suffix == file.suffix:  # A file with an embedded image may name itself.
        return [file.stem]
    if declared_path.stem == file.stem:
        return [image_path, file.stem]
    # A file that was renamed with its image still holds the old name, which may now belong to another image.
    return [file.stem + declared_path.suffix, image_path, file.stem]


def _is_axis_aligned(corners: list[tuple[float, float]]) -> bool:
    """Return whether each of `corners` is within a pixel of a corner of their bounding box."""
    x1, y1, x2, y2 = compute_bounding_box(corners)
    return all(min(x - x1, x2 - x) < 1 and min(y - y1, y2 - y) < 1 for x, y in corners)


def _add_shape(shape: _ShapeRecord, assembler: ShapeAssembler) -> None:
    """Add `shape` to `assembler`, or record it as skipped if its type is unsupported."""
    name = shape.label or ""
    points = shape.points
    is_ignored = shape.difficult is True or (isinstance(shape.flags, dict) and has_ignore_flag(shape.flags))
    shape_type = shape.shape_type or "polygon"
    if shape_type == "rectangle" and len(points) == 4 and not _is_axis_aligned(points):
        shape_type = "rotation"
    if shape_type in _ROTATED_SHAPE_TYPES:  # The corners already determine the extra key `direction`.
        assembler.add_polygon(name, points, shape.group_id, is_ignored, is_rotated_box=True)
        return
    assembler.report_unread_geometry((shape.model_extra or {}).items())
    match shape_type:
        case "polygon":
            assembler.add_polygon(name, points, shape.group_id, is_ignored)
        case "mask":
            assembler.add_mask(name, compute_bounding_box(points), shape.group_id, is_ignored)
        case "rectangle":
            assembler.add_box(name, compute_bounding_box(points), shape.group_id, is_ignored)
        case "circle":
            radius = math.dist(points[0], points[-1])
            assembler.add_ellipse(name, points[0], (radius, radius), 0, shape.group_id, is_ignored)
        case "point":
            assembler.add_point(name, points[0], shape.group_id)
        case _:
            assembler.skip_shape(f"shapes of the kind '{shape_type}'", name)
