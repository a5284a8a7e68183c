"""The reader of COCO JSON files."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import numpy as np
from pydantic import ValidationError

from muntin.data import LANDMARKS, Dataset, Labels, Reader, Sheet, Split, format_error_suffix, split_of
from muntin.structures import BUILT_IN_FIELD_TYPES, FieldKind
from muntin_plugins.datasets.coco_annotations import add_annotation
from muntin_plugins.datasets.coco_schema import (
    STANDARD_ANNOTATION_KEYS,
    CocoAnnotation,
    CocoCategory,
    CocoDocument,
    CocoImage,
)
from muntin_plugins.datasets.discovery import (
    find_label_files,
    guess_image_directories,
    has_label_files,
    infer_file_splits,
)
from muntin_plugins.datasets.errors import LabelSchemaError
from muntin_plugins.datasets.parsing import read_json, validate_records
from muntin_plugins.datasets.shape_assembler import ShapeAssembler
from muntin_plugins.datasets.sniffing import is_record_list, sniff_json
from muntin_plugins.rotated import CORNERS

_SUFFIXES = {".json"}
_OFFICIAL_FILE_PREFIXES = ("instances", "person_keypoints", "stuff", "panoptic", "captions", "labels", "image_info")
"""The files of the official layout, in order of precedence. They all describe the same images."""
_TOP_LEVEL_KEYS = {"info", "licenses", "type", "categories", "images", "annotations"}
_SEGMENTATION_PLACEHOLDER: list[list[float]] = [[]]
_MAX_ID_DIGITS = 18  # Such an id fits in int64.


class CocoReader(Reader):
    """A COCO JSON file of boxes, keypoints or both, or a directory with one for each split."""

    rank = 1

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return has_label_files(path, _SUFFIXES, _is_coco_file)

    def read(self, path: Path) -> Dataset:
        labels = Labels(path, self.wanted)
        files = _drop_redundant_files(find_label_files(path, _SUFFIXES, _is_coco_file), labels)
        for file, split in infer_file_splits(files, path, labels).items():
            _read_file(file, split, labels)
        return labels.dataset()


def _is_coco_file(file: Path) -> bool:
    document, is_complete = sniff_json(file)
    if not isinstance(document, dict):
        return False
    if is_record_list(document.get("images"), "file_name", "coco_url"):
        return "annotations" in document or not is_complete
    if is_complete:
        return document.get("images") == document.get("annotations") == []
    has_only_coco_keys = bool(document) and document.keys() <= _TOP_LEVEL_KEYS
    return has_only_coco_keys or is_record_list(document.get("annotations"), "image_id", "category_id")


def _drop_redundant_files(files: list[Path], labels: Labels) -> list[Path]:
    """Return `files` without the official ones that a prefix of higher precedence supersedes. `labels` gets a note."""
    prefixes = {file: _find_official_prefix(file) for file in files}
    best_prefix = next((prefix for prefix in _OFFICIAL_FILE_PREFIXES if prefix in prefixes.values()), None)
    dropped_names = [file.name for file, prefix in prefixes.items() if prefix not in (best_prefix, None)]
    if dropped_names:
        labels.notes.append(
            f"The {best_prefix} files are read, and not {', '.join(dropped_names)}. Name a file to read it instead."
        )
    return [file for file, prefix in prefixes.items() if prefix in (best_prefix, None)]


def _find_official_prefix(file: Path) -> str | None:
    return next((prefix for prefix in _OFFICIAL_FILE_PREFIXES if file.stem.startswith(f"{prefix}_")), None)


def _read_file(file: Path, split: Split | None, labels: Labels) -> None:
    """Add the images, classes and objects of `file` to `labels`. `split` overrides that of each image."""
    document = _parse_document(file, labels)
    if document is None:
        return
    labels.look_for_mark(str(document.info), file)
    info = document.info if isinstance(document.info, dict) else {}
    _declare_fields(info.get("fields"), labels)
    category_records = validate_records(CocoCategory, document.categories, f"{file}: categories", labels)
    categories = {category.id: category for category in category_records}
    images = list(validate_records(CocoImage, document.images, f"{file}: images", labels))
    sheets = _create_sheets(images, file, split, labels)
    images.clear()  # The annotations need the memory.
    document.images.clear()

    used_category_ids = set()
    polygon_counts = Counter[Sheet]()
    for index, record in _consume_annotations(document.annotations):
        try:
            annotation = CocoAnnotation.model_validate(record)
            if annotation.image_id not in sheets or annotation.category_id not in categories:
                key = "category_id" if annotation.image_id in sheets else "image_id"
                raise ValueError(f"its {key} {getattr(annotation, key)} is not listed in the file, or is left out")
            sheet = sheets[annotation.image_id]
            extras = {key: record[key] for key in record if key not in STANDARD_ANNOTATION_KEYS}
            add_annotation(annotation, extras, categories[annotation.category_id], sheet, labels)
            used_category_ids.add(annotation.category_id)
            if annotation.segmentation:
                polygon_counts[sheet] += 1
        except (ValueError, OverflowError) as error:
            affected_sheet = sheets.get(str(record.get("image_id"))) if isinstance(record, dict) else None
            labels.reject_record(error, f"{file}: annotations[{index}]", affected_sheet)

    for category in categories.values():
        _declare_category(category, category.id in used_category_ids, file, labels)
    if info.get("contributor") == "Label Studio":
        _add_label_studio_sheets(sheets.values(), polygon_counts, labels)
    else:
        for sheet in sheets.values():
            labels.add(sheet)


def _parse_document(file: Path, labels: Labels) -> CocoDocument | None:
    """Parse the top level of `file`. Return None, with a note in `labels`, if it lacks `images` or `annotations`."""
    needs_polygons = CORNERS in labels.required_fields
    content = read_json(file, None if needs_polygons else _discard_segmentation)
    if isinstance(content, dict) and not ("images" in content and "annotations" in content):
        labels.notes.append(f"{file}: is not read, because it lacks `images` or `annotations`.")
        return None
    try:
        return CocoDocument.model_validate(content)
    except ValidationError as error:
        raise LabelSchemaError(file, f"not a COCO file{format_error_suffix(error)}") from error


def _discard_segmentation(record: dict[str, Any]) -> dict[str, Any]:
    """Replace the `segmentation` of a `record` that has a box with a placeholder, since it is most of a large file."""
    if record.get("segmentation"):
        bbox = record.get("bbox")
        if isinstance(bbox, list) and len(bbox) == 4:
            record["segmentation"] = _SEGMENTATION_PLACEHOLDER
    return record


def _declare_fields(type_names: Any, labels: Labels) -> None:
    """Declare in `labels` each field that `type_names`, the value of `info.fields`, maps to a built-in field type."""
    if not isinstance(type_names, dict):  # Another tool may use the key for something else.
        return
    for name, type_name in type_names.items():
        if isinstance(type_name, str) and type_name in BUILT_IN_FIELD_TYPES and name not in (CORNERS, LANDMARKS):
            labels.fields[name] = cast(FieldKind, type_name)


def _create_sheets(images: list[CocoImage], file: Path, split: Split | None, labels: Labels) -> dict[str, Sheet]:
    """Return an empty sheet for each of `images`, by id. Different images with one id are reported and omitted."""
    sheets: dict[str, Sheet] = {}
    image_directories = guess_image_directories(file)
    conflicting_names: dict[str, set[str]] = defaultdict(set)
    for image in images:
        image_split = split or ("unlisted" if image.split == "unlisted" else split_of([image.split or ""]))
        size = (image.width or 0, image.height or 0)
        sheet = Sheet(file, [image.file_name], image_directories, size, image_split, id=_parse_integer_id(image.id))
        first_sheet = sheets.setdefault(image.id, sheet)
        if first_sheet.names != sheet.names:
            conflicting_names[image.id] |= {*first_sheet.names, *sheet.names}
    for image_id, names in conflicting_names.items():
        labels.problems.append(f"{file}: {' and '.join(sorted(names))} share the id {image_id}, and are left out.")
        del sheets[image_id]
    if not images:
        labels.problems.append(f"{file}: lists no image.")
    return sheets


def _consume_annotations(annotations: list[Any]) -> Iterator[tuple[int, Any]]:
    """Yield each index and record of `annotations`, and free its memory. A panoptic record yields its segments."""
    for index, record in enumerate(annotations):
        annotations[index] = None
        segments = record.get("segments_info") if isinstance(record, dict) else None
        if not isinstance(segments, list):
            yield index, record
            continue
        for segment in segments:
            if isinstance(segment, dict):
                yield index, segment | {"image_id": record.get("image_id")}


def _declare_category(category: CocoCategory, is_used: bool, file: Path, labels: Labels) -> None:
    """Add the class, skeleton and mirrored points of `category` to `labels`. It keeps its id only if `is_used`."""
    labels.skeleton += _parse_skeleton(category)
    if category.flip_idx and category.keypoints == list(labels.points):
        labels.mirrored_points = _parse_flip_indices(category, file, labels)
    # Roboflow adds an unused parent category, which may have the same name as its only class.
    if labels.classes.get(category.name) is None:
        labels.classes[category.name] = _parse_integer_id(category.id) if is_used else None


def _parse_flip_indices(category: CocoCategory, file: Path, labels: Labels) -> tuple[int, ...] | None:
    """Return the `flip_idx` of `category` if it is a self-inverse permutation of the points, or else report it."""
    flip_indices = category.flip_idx
    point_indices = list(range(len(labels.points)))
    with suppress(TypeError):
        if sorted(flip_indices) == point_indices == [flip_indices[index] for index in flip_indices]:
            return tuple(flip_indices)
    labels.problems.append(f"{file}: the `flip_idx` of '{category.name}' does not pair up its points, and is left out.")
    return None


def _parse_skeleton(category: CocoCategory) -> list[tuple[str, str]]:
    """Return the edges of `category` as pairs of point names. COCO numbers points from 1, and some tools from 0."""
    raw_edges = category.skeleton if isinstance(category.skeleton, list) else []
    edges = [(str(edge[0]), str(edge[1])) for edge in raw_edges if isinstance(edge, list) and len(edge) == 2]
    first_index = 0 if any("0" in edge for edge in edges) else 1
    names = {str(index): name for index, name in enumerate(category.keypoints or [], first_index)}
    return [(names.get(start, start), names.get(end, end)) for start, end in edges]


def _add_label_studio_sheets(sheets: Iterable[Sheet], polygon_counts: Counter[Sheet], labels: Labels) -> None:
    """Add `sheets` to `labels`, correcting for the conventions of Label Studio's COCO export.

    `polygon_counts` gives the number of each sheet's objects that are polygons.
    """
    seen_names = set()
    for sheet in sheets:
        image_name = sheet.names[0]
        location = f"{sheet.file}: {image_name}"
        if image_name in seen_names:  # The export lists an image once for each annotation, the latest first.
            labels.record_skipped("all but the latest of an image's annotations", location)
            continue
        seen_names.add(image_name)
        # The declared size ignores the EXIF orientation. Polygons are scaled by that size, but boxes and points not.
        if polygon_counts[sheet] == 0:
            sheet.exif_convention = "upright"
        elif polygon_counts[sheet] == len(sheet.objects):
            sheet.exif_convention = "stretched"
        else:
            sheet.exif_convention = "mixed"
        _attach_points_to_boxes(sheet, location, labels)
        labels.add(sheet)


def _attach_points_to_boxes(sheet: Sheet, location: str, labels: Labels) -> None:
    """Rebuild the objects of `sheet`. Label Studio exports all of an image's points as one object named `default`."""
    exported_objects = sheet.objects
    sheet.objects = []
    assembler = ShapeAssembler(labels, sheet, location)
    for exported in exported_objects:
        if exported.points:
            for point_name, point in exported.points.items():
                assembler.add_point(point_name, point)
        elif exported.fields and CORNERS in exported.fields:
            outline = np.asarray(exported.fields[CORNERS]).tolist()
            assembler.add_polygon(exported.name, outline, is_ignored=exported.ignored)
        else:
            assembler.add_box(exported.name, exported.box, is_ignored=exported.ignored)
    assembler.finish()


def _parse_integer_id(text: str) -> int | None:
    """Return the id `text` as a non-negative integer, or None if it is not one or is too large."""
    is_integer = text.isascii() and text.isdigit() and len(text) <= _MAX_ID_DIGITS
    return int(text) if is_integer else None
