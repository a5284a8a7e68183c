"""The writer of COCO JSON files."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from muntin.data import (
    LANDMARKS,
    CocoBuilder,
    LabelledImage,
    Objects,
    Writer,
    compute_label_checksum,
    encode_coco_keypoints,
)
from muntin_plugins.rotated import CORNERS

_PIXEL_DECIMALS = 3
_FIELD_DECIMALS = 5


class CocoWriter(Writer):
    """One COCO file, which names the images where they are. Each image's `split` is an extra key."""

    is_default = True

    def write(self, images: Iterable[LabelledImage]) -> Iterator[str]:
        images = list(images)
        builder = CocoBuilder(area_decimals=_PIXEL_DECIMALS)
        category_ids = self._add_categories(builder)
        for image_id, image in zip(_choose_image_ids(images), images, strict=True):
            extra_keys = {"split": image.split} if image.split else {}
            builder.add_image(image_id, self.path_of(image.path), image.size, **extra_keys)
            self._add_annotations(builder, image_id, image.objects, category_ids)
        yield json.dumps(builder.to_dict(self._build_info(images))) + "\n"

    def _add_categories(self, builder: CocoBuilder) -> list[int]:
        """Add the task's classes to `builder`, and return their ids: the labels' own, or else counting from 1."""
        task = self.task
        point_keys: dict[str, Any] = {}
        if task.points:
            point_keys["keypoints"] = task.points
            point_keys["skeleton"] = [[start + 1, end + 1] for start, end in task.skeleton]
        if task.mirrored_points:
            point_keys["flip_idx"] = task.mirrored_points
        category_ids = [task.class_ids.get(name, number) for number, name in enumerate(task.classes, 1)]
        for category_id, name in zip(category_ids, task.classes, strict=True):
            builder.add_category(category_id, name, **point_keys)
        return category_ids

    def _add_annotations(self, builder: CocoBuilder, image_id: int, objects: Objects, category_ids: list[int]) -> None:
        """Add the `objects` of the image `image_id` to `builder`. `category_ids` is indexed by label."""
        bboxes = _round_to_lists(np.hstack([objects.boxes[:, :2], objects.sizes]), _PIXEL_DECIMALS)
        outlines = objects.compute_outlines(self.task)
        extra_fields = {name: values for name, values in objects.fields.items() if name != LANDMARKS}
        for index, bbox in enumerate(bboxes):
            # The key is always present, because Datumaro warns about each annotation without it.
            segmentation = [] if outlines is None else [_round_to_lists(outlines[index].ravel(), _PIXEL_DECIMALS)]
            keypoints = None
            if self.task.points:
                keypoints = encode_coco_keypoints(objects.fields[LANDMARKS][index], decimals=_PIXEL_DECIMALS)
            builder.add_annotation(
                image_id,
                category_ids[objects.labels[index]],
                bbox,
                is_crowd=objects.ignored[index],
                segmentation=segmentation,
                keypoints=keypoints,
                fields={name: _round_to_lists(values[index], _FIELD_DECIMALS) for name, values in extra_fields.items()},
            )

    def _build_info(self, images: list[LabelledImage]) -> dict[str, Any]:
        """Return `info`: the model-labelled mark, the types of the extra fields, and the checksums of `images`."""
        info: dict[str, Any] = {"description": self.source}
        type_names = {
            name: field_type.name
            for name, field_type in self.task.field_types.items()
            if not field_type.is_geometry and name not in (LANDMARKS, CORNERS)
        }
        if type_names:
            info["fields"] = type_names
        if self.source:
            checksums = [compute_label_checksum(image, self.task) for image in images]
            info["checksums"] = [checksum for checksum in checksums if checksum]
        return info


def _choose_image_ids(images: list[LabelledImage]) -> list[int]:
    """Return the labels' own ids of `images` if each has a unique one, and otherwise numbers from 1."""
    image_ids = [image.id for image in images if image.id is not None]
    return image_ids if len(set(image_ids)) == len(images) else list(range(1, len(images) + 1))


def _round_to_lists(values: Any, decimals: int) -> Any:
    """Round the array `values` in float64, so that JSON prints at most `decimals` places, and return nested lists."""
    return values.astype(float).round(decimals).tolist()
