"""The writers of YOLO data sets."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from ruamel.yaml import YAML

from muntin.data import (
    CHECKSUM_SUFFIX,
    LANDMARKS,
    FolderWriter,
    LabelledImage,
    compute_label_checksum,
    encode_coco_keypoints,
    log_message,
)
from muntin_plugins.rotated import CORNERS, ROTATED_FIELDS, RotatedBox
from muntin_plugins.writers.images import copy_image, make_unique_stems
from muntin_plugins.writers.losses import LabelFeature, report_losses
from muntin_plugins.writers.records import drop_ignored

_DECIMALS = 7


class YoloWriter(FolderWriter):
    """A YOLO data set: copies of the images, a text file for each, and `data.yaml`."""

    def plan_output_paths(self, out: Path) -> tuple[Path, list[Path]]:
        """Return the data set's directory and the paths that must not exist yet. `out` may name the YAML file."""
        config_file = out if out.suffix.lower() in (".yaml", ".yml") else out / "data.yaml"
        self._config_name = config_file.name
        return config_file.parent, [config_file, config_file.with_name("images"), config_file.with_name("labels")]

    def write(self, images: Iterable[LabelledImage], output_directory: Path) -> None:
        images = list(images)
        is_rotated = self._should_write_corners(images)
        images = list(self._report_losses(images, is_rotated))
        splits = {"train", *(image.split_name for image in images)}
        if "val" not in splits:
            log_message(
                f"The labels have no validation split, so {self._config_name} has no `val`. muntin holds images out by "
                "itself. For Ultralytics, move some to images/val and labels/val, and add `val: images/val`."
            )
        for split in splits:
            (output_directory / "images" / split).mkdir(parents=True)
            (output_directory / "labels" / split).mkdir(parents=True)

        checksums = []
        stems = make_unique_stems(image.path.stem for image in images)
        for image, stem in zip(images, stems, strict=True):
            copy_image(image.path, output_directory / "images" / image.split_name, stem)
            written_image = _crop_to_rotated_boxes(image) if is_rotated else image
            rows = _format_rotated_rows(written_image) if is_rotated else _format_box_rows(written_image)
            (output_directory / "labels" / image.split_name / f"{stem}.txt").write_text("".join(rows))
            checksums.append(compute_label_checksum(written_image, self.task, stem))

        config_file = output_directory / self._config_name
        if any(checksums):
            config_file.with_suffix(CHECKSUM_SUFFIX).write_text("\n".join(filter(None, checksums)))
        yaml = YAML(typ="safe", pure=True)
        yaml.version = (1, 1)  # Ultralytics parses this version, in which a class named `no` needs quotes.
        yaml.dump(self._build_config(splits, is_rotated), config_file)

    def _should_write_corners(self, images: list[LabelledImage]) -> bool:
        """Return whether `images` are predictions of rotated boxes. Converted labels need `yolo_obb` for that."""
        return CORNERS in self.task.fields and any(image.detections is not None for image in images)

    def _report_losses(self, images: list[LabelledImage], is_rotated: bool) -> Iterator[LabelledImage]:
        """Yield `images`, and log what the rows lose: rotated rows (`is_rotated`) have corners but no points."""
        unsupported_features = [LabelFeature.IGNORED, LabelFeature.SKELETON]
        if is_rotated:
            unsupported_features.append(LabelFeature.MIRRORED_POINTS)
            return report_losses(images, self.task, "yolo_obb", [CORNERS], unsupported_features)
        return report_losses(images, self.task, "yolo", [LANDMARKS], unsupported_features)

    def _build_config(self, splits: Collection[str], is_rotated: bool) -> dict[str, Any]:
        """Return the content of `data.yaml` for `splits`. It declares no points if `is_rotated` is set."""
        task = self.task
        config: dict[str, Any] = {split: f"images/{split}" for split in ("train", "val", "test") if split in splits}
        config["names"] = dict(enumerate(task.classes))
        if task.points and not is_rotated:
            config["kpt_shape"] = [len(task.points), 3]
            config["kpt_names"] = {index: list(task.points) for index in range(len(task.classes))}
        if task.mirrored_points and not is_rotated:
            config["flip_idx"] = list(task.mirrored_points)
        if self.source:
            config["description"] = self.source
        return config


class YoloObbWriter(YoloWriter):
    """A YOLO data set of rotated boxes, with four corners in each row."""

    needs = ROTATED_FIELDS

    def _should_write_corners(self, images: list[LabelledImage]) -> bool:
        return True


def _format_box_rows(image: LabelledImage) -> Iterator[str]:
    """Yield a line for each object of `image` that is not ignored: its class, centre, size and any points."""
    assert image.size is not None
    objects = drop_ignored(image).objects
    normalised_boxes = np.hstack([objects.centres, objects.sizes]) / np.tile(image.size, 2)
    for index, values in enumerate(normalised_boxes.tolist()):
        if LANDMARKS in objects.fields:
            values += encode_coco_keypoints(objects.fields[LANDMARKS][index], image.size, _DECIMALS)
        yield _format_row(objects.labels[index], values)


def _crop_to_rotated_boxes(image: LabelledImage) -> LabelledImage:
    """Return `image` as rotated rows store it: without ignored objects, and with `corners` inside the image.

    Ultralytics drops an image that has a corner outside it.
    """
    assert image.size is not None
    objects = drop_ignored(image).objects
    geometry = RotatedBox()
    corners = objects.fields.get(CORNERS, geometry.from_boxes(objects.boxes))
    cropped_corners, _ = geometry.crop(corners, (0, 0, *image.size))
    corners = cropped_corners.clip(0, image.size)
    boxes = np.hstack([corners.min(axis=1), corners.max(axis=1)])
    return replace(image, objects=replace(objects, boxes=boxes, fields=objects.fields | {CORNERS: corners}))


def _format_rotated_rows(image: LabelledImage) -> Iterator[str]:
    """Yield a line for each object of `image`: its class and its four normalised corners."""
    normalised_corners = image.objects.fields[CORNERS] / np.array(image.size)
    for label, corners in zip(image.objects.labels, normalised_corners, strict=True):
        yield _format_row(label, corners.ravel().tolist())


def _format_row(label: int, values: list[float]) -> str:
    """Return the line of the class index `label` and `values`, which have no trailing zeros."""
    texts = [f"{value:.{_DECIMALS}f}".rstrip("0").rstrip(".") for value in values]
    return " ".join([str(label), *texts]) + "\n"
