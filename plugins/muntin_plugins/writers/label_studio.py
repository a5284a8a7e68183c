"""The writer of Label Studio's tasks."""

import json
import os
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement

from muntin.data import LANDMARKS, VISIBLE, LabelledImage, Task, Writer, log_message
from muntin_plugins.datasets.label_studio import MARK_KEY, SOURCE_PATH_KEY, SPLIT_KEY
from muntin_plugins.rotated import CORNERS, RotatedBox
from muntin_plugins.writers.label_studio_rectangles import encode_rectangle, shorten_unencodable_boxes
from muntin_plugins.writers.losses import LabelFeature, report_losses
from muntin_plugins.writers.markup import serialise_xml
from muntin_plugins.writers.records import compute_shape_checksum, drop_ignored, get_absolute_path, is_model_labelled

# The names of the tags in the labelling config, which the tasks refer to.
_IMAGE_TAG_NAME = "image"
_BOX_TAG_NAME = "label"
_POINT_TAG_NAME = "points"

_UNSUPPORTED_FEATURES = (LabelFeature.IGNORED, LabelFeature.SKELETON, LabelFeature.MIRRORED_POINTS)
_SUFFIXES_UNSUPPORTED_BY_BROWSERS = {".heic", ".heif", ".hif", ".pbm", ".pgm", ".pnm", ".ppm", ".tif", ".tiff"}
_SCORE_DECIMALS = 5


class LabelStudioWriter(Writer):
    """Label Studio's tasks with annotations or pre-annotations, and the labelling config that shows them."""

    def write(self, images: Iterable[LabelledImage]) -> Iterator[str]:
        images = report_losses(images, self.task, "label_studio", [CORNERS, LANDMARKS], _UNSUPPORTED_FEATURES)
        images = shorten_unencodable_boxes([drop_ignored(image) for image in images])
        paths = [get_absolute_path(image) for image in images]
        document_root = _find_document_root(paths)
        # The reader skips a pre-annotated task beside annotated ones, so a mixed set is written as annotations.
        as_predictions = all(is_model_labelled(image) for image in images)
        records = [
            self._build_task_record(image, path, document_root, as_predictions)
            for image, path in zip(images, paths, strict=True)
        ]
        config = _build_labelling_config(self.task)
        yield json.dumps(records) + "\n"

        config_file = self.write_sidecar(".label_config.xml", config)
        config_description = f"the contents of {config_file}." if config_file else f"this:\n{config}"
        if paths:
            _log_import_instructions(paths, document_root, config_description)

    def _build_task_record(
        self, image: LabelledImage, path: Path, document_root: Path | None, as_predictions: bool
    ) -> dict[str, Any]:
        """Return the task of `image`, whose URL is its absolute `path` relative to `document_root`."""
        relative_path = path.relative_to(document_root or path.anchor).as_posix()
        url = "/data/local-files/?d=" + quote(relative_path, errors="surrogateescape")
        task_data = {_IMAGE_TAG_NAME: url, SOURCE_PATH_KEY: path.as_posix()}
        if image.split:
            task_data[SPLIT_KEY] = image.split
        annotation: dict[str, Any] = {"result": _build_regions(image, self.task)}
        if as_predictions:
            annotation["model_version"] = self.source
        elif checksum := compute_shape_checksum(image, self.task):
            task_data[MARK_KEY] = f"{self.source} {checksum}"
        if image.detections is not None:
            annotation["score"] = float(image.detections.scores.mean()) if len(image.detections) else 0.0
        return {"data": task_data, "predictions" if as_predictions else "annotations": [annotation]}


def _build_regions(image: LabelledImage, task: Task) -> list[dict[str, Any]]:
    """Return a rectangle for each object of `image`, followed by its visible points as child regions."""
    width, height = image.size or (1, 1)
    objects = image.objects
    detections = image.detections
    image_keys = {"to_name": _IMAGE_TAG_NAME, "original_width": width, "original_height": height, "image_rotation": 0}
    upright_corners = RotatedBox().from_boxes(objects.boxes.clip(0, (width, height, width, height)))
    regions = []
    for object_index, corners in enumerate(objects.fields.get(CORNERS, upright_corners)):
        box_id = f"object{object_index}"
        class_name = task.classes[objects.labels[object_index]]
        region: dict[str, Any] = {
            "id": box_id,
            "from_name": _BOX_TAG_NAME,
            "type": "rectanglelabels",
            "value": {**encode_rectangle(corners, (width, height)), "rectanglelabels": [class_name]},
        }
        if detections is not None:
            region["score"] = round(float(detections.scores[object_index]), _SCORE_DECIMALS)
        regions.append(region | image_keys)

        for point_index, point_name in enumerate(task.points):
            x, y, state = objects.fields[LANDMARKS][object_index, point_index].tolist()
            if state != VISIBLE:
                continue
            region = {
                "id": f"{box_id}-{point_index}",
                "parentID": box_id,
                "from_name": _POINT_TAG_NAME,
                "type": "keypointlabels",
                "value": {"x": 100 * x / width, "y": 100 * y / height, "width": 0.5, "keypointlabels": [point_name]},
            }
            if detections is not None:
                point_score = detections.fields[LANDMARKS][object_index, point_index, 2]
                region["score"] = round(float(point_score), _SCORE_DECIMALS)
            regions.append(region | image_keys)
    return regions


def _build_labelling_config(task: Task) -> str:
    """Return the XML of a labelling interface with the classes and the points of `task`."""
    view = Element("View")
    SubElement(view, "Image", name=_IMAGE_TAG_NAME, value=f"${_IMAGE_TAG_NAME}", zoom="true")
    controls = [("RectangleLabels", _BOX_TAG_NAME, task.classes), ("KeyPointLabels", _POINT_TAG_NAME, task.points)]
    for tag, tag_name, label_names in controls:
        if label_names:
            control = SubElement(view, tag, name=tag_name, toName=_IMAGE_TAG_NAME)
            control.extend([Element("Label", value=label_name) for label_name in label_names])
    return serialise_xml(view)


def _find_document_root(image_paths: list[Path]) -> Path | None:
    """Return the common parent of the directories of `image_paths`. A storage must be strictly inside the root.

    Return None if that is the root of a file system, because Label Studio's users can read every file under it.
    """
    try:
        common_parent = Path(os.path.commonpath({path.parent.parent for path in image_paths}))
    except ValueError:  # There are no images, or they are on several drives.
        return None
    return None if common_parent == common_parent.parent else common_parent


def _list_storage_paths(image_paths: list[Path], document_root: Path | None) -> list[str]:
    """Return a storage directory for each child of `document_root` that contains some of `image_paths`.

    Without a `document_root`, the paths start with the placeholder ROOT.
    """
    child_depth = (len(document_root.parts) if document_root else 1) + 1
    directories = sorted({path.parent for path in image_paths})
    storage_paths = []
    for _, group in groupby(directories, lambda directory: directory.parts[:child_depth]):
        storage = Path(os.path.commonpath(list(group)))
        storage_paths.append(str(storage if document_root else Path("ROOT", *storage.parts[1:])))
    return storage_paths


def _log_import_instructions(image_paths: list[Path], document_root: Path | None, config_description: str) -> None:
    """Log how to serve `image_paths` and import the tasks. `config_description` says what to paste as the config."""
    storages = " and ".join(_list_storage_paths(image_paths, document_root))
    if document_root is None:
        log_message(
            "The images' directories have no common parent but the whole file system, which Label Studio should not "
            f"serve. Create a directory ROOT, and copy or mount them as {storages}."
        )
    log_message(
        "To see these in Label Studio:\n"
        "1. Start it with the variables LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true and "
        f"LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT={document_root or 'ROOT'}\n"
        f"2. In a new project, under Settings > Labeling Interface > Code, paste {config_description}\n"
        f"3. Under Settings > Cloud Storage, add Local files as a source, with the path {storages}. Do not sync it.\n"
        "4. Import the tasks."
    )
    unsupported_paths = [path for path in image_paths if path.suffix.lower() in _SUFFIXES_UNSUPPORTED_BY_BROWSERS]
    if unsupported_paths:
        log_message(
            f"Most browsers cannot show {len(unsupported_paths)} of the images, such as {unsupported_paths[0]}. "
            "Save those as PNG first."
        )
