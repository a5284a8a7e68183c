"""Saving labelled images from memory as a COCO dataset, so that a run can resume and export from them."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from muntin.data.coco import CocoBuilder, encode_coco_boxes
from muntin.data.errors import LabelFileError, UntrainableLabelsError
from muntin.data.reading.label_files import attribute_errors_to
from muntin.io.files import create_directory_atomically, find_unused_path
from muntin.io.images import read_raster
from muntin.io.raster_files import choose_suffix, write_raster
from muntin.structures import BOXES, LANDMARKS, Detections
from muntin.structures.task import MIN_POINT_SCORE
from muntin.utils.errors import InvalidLabelsError

_USAGE = 'Give pairs of an image and its labels, as (image, {"boxes": [[x1, y1, x2, y2]], "labels": ["cat"]}).'
_LABELS_FILE_NAME = "labels.json"
# For each key that holds an array: its number of dimensions, and the valid lengths of its last axis.
_ARRAY_SHAPES = {BOXES: (2, (4,)), LANDMARKS: (3, (2, 3)), "corners": (3, (2,))}
_UNLABELLED_KEYPOINT = (0, 0, 0)


class _ImageLabels(NamedTuple):
    """The validated labels of one image."""

    file_name: str
    class_names: list[str]
    """That of each object."""
    point_names: list[str]
    arrays: dict[str, NDArray[np.float64]]
    """The [n, ...] values of the keys of `_ARRAY_SHAPES` that are given."""


def save_labelled_images(pairs: Iterable[Any], output_directory: Path) -> Path:
    """Write `pairs` of an image and its labels as a COCO dataset, and return the path of its label file.

    Args:
        pairs: The labels are `Detections`, or a mapping with `boxes` and `labels`, and optionally `corners`, or
            `landmarks` and their names under `points`.
        output_directory: If it exists, a number is appended to its name.
    """
    output_directory = find_unused_path(output_directory)
    with create_directory_atomically(output_directory) as staging_directory:
        images = [_save_pair(pair, index, staging_directory) for index, pair in enumerate(pairs)]
        if not any(image.class_names for image in images):
            raise UntrainableLabelsError(f"There is no labelled object. {_USAGE}")
        (staging_directory / _LABELS_FILE_NAME).write_text(json.dumps(_build_coco_document(images)))
    return output_directory / _LABELS_FILE_NAME


def _save_pair(pair: Any, index: int, directory: Path) -> _ImageLabels:
    """Save the image of `pair`, the one at `index`, into `directory`, and validate its labels."""
    is_pair = isinstance(pair, tuple | list) and len(pair) == 2
    if not is_pair or not isinstance(pair[1], Mapping | Detections):
        raise InvalidLabelsError(f"Labelled image {index} is {type(pair).__name__}. {_USAGE}", location=index)
    image, labels = pair
    if isinstance(labels, Detections):
        point_names = None
        labels = labels.fields | {BOXES: labels.boxes, "labels": labels.names}
    else:
        point_names = labels.get("points")
    with attribute_errors_to(f"Labelled image {index}"):
        file_name = _save_image(image, directory / f"{index:06}")
        point_names = [] if point_names is None else [str(name) for name in np.ravel(point_names)]
        if len(set(point_names)) < len(point_names):
            raise ValueError(f"its `points` must be different names, got {point_names}")
        if BOXES not in labels or "labels" not in labels:
            raise ValueError("its labels need the keys `boxes` and `labels`")
        class_names = [str(name) for name in np.ravel(labels["labels"])]
        return _ImageLabels(file_name, class_names, point_names, _validate_arrays(labels, len(class_names)))


def _save_image(image: Any, path_without_suffix: Path) -> str:
    """Write `image` with its depth and bands, and return the file's name. For a path, only return it as absolute."""
    if isinstance(image, str | Path):
        return str(Path(image).resolve())
    raster = read_raster(image)
    path = path_without_suffix.with_suffix(choose_suffix(raster))
    write_raster(raster, path)
    return path.name


def _validate_arrays(labels: Mapping[str, Any], object_count: int) -> dict[str, NDArray[np.float64]]:
    """Return the arrays in `labels`. Raise `ValueError` unless each is numeric, with `object_count` valid rows."""
    arrays = {}
    for key, (dimension_count, row_lengths) in _ARRAY_SHAPES.items():
        if key not in labels or not (object_count or np.size(labels[key])):
            continue
        try:
            values = np.asarray(labels[key], float)
        except TypeError, ValueError:
            raise ValueError(f"its `{key}` must be an array of numbers") from None
        if values.ndim != dimension_count or len(values) != object_count or values.shape[-1] not in row_lengths:
            raise ValueError(f"its `{key}` are shaped {list(values.shape)}, for {object_count} labels")
        arrays[key] = values
    return arrays


def _build_coco_document(images: list[_ImageLabels]) -> dict[str, Any]:
    """Build the COCO document of `images`, with the points of all of them joined by name."""
    all_point_names = list(dict.fromkeys(name for image in images for name in image.point_names))
    has_one_order = all(image.point_names == all_point_names for image in images if image.point_names)
    default_point_names = all_point_names if has_one_order else []
    builder = CocoBuilder()
    category_ids: dict[str, int] = {}
    for image_id, image in enumerate(images):
        builder.add_image(image_id, image.file_name)
        boxes = encode_coco_boxes(image.arrays.get(BOXES, [])).tolist()
        for row, class_name in enumerate(image.class_names):
            keypoints = None
            if LANDMARKS in image.arrays:
                point_names = image.point_names or default_point_names
                keypoints = _encode_keypoints(image.arrays[LANDMARKS][row], point_names, all_point_names, image_id)
            fields = {
                key: values[row].tolist() for key, values in image.arrays.items() if key not in (BOXES, LANDMARKS)
            }
            category_id = category_ids.setdefault(class_name, len(category_ids) + 1)
            builder.add_annotation(image_id, category_id, boxes[row], keypoints=keypoints, fields=fields)
    for class_name, category_id in sorted(category_ids.items()):
        builder.add_category(category_id, class_name, keypoints=all_point_names)
    return builder.to_dict()


def _encode_keypoints(
    points: NDArray[np.float64], point_names: list[str], all_point_names: list[str], image_index: int
) -> list[float]:
    """Return one object's `points` as COCO's flat x, y, v list.

    Args:
        points: [K, 2], or [K, 3] with a score. A point that scores below `MIN_POINT_SCORE` is unlabelled.
        point_names: The names of the K points.
        all_point_names: The order of the result. If it is empty, the order of `points` is kept.
        image_index: Identifies the image in an error.
    """
    keypoints = []
    for x, y, *score in points.tolist():
        is_visible = not score or score[0] >= MIN_POINT_SCORE
        keypoints.append((x, y, 2 if is_visible else 0))
    if all_point_names:
        source = f"Labelled image {image_index}"
        if not point_names:
            raise LabelFileError(source, "needs `points`, because the other images' `points` differ.")
        if len(keypoints) != len(point_names):
            raise LabelFileError(source, f"has {len(keypoints)} `landmarks` for the points {point_names}.")
        keypoints_by_name = dict(zip(point_names, keypoints, strict=True))
        keypoints = [keypoints_by_name.get(name, _UNLABELLED_KEYPOINT) for name in all_point_names]
    return [number for keypoint in keypoints for number in keypoint]
