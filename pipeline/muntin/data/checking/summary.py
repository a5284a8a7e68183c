"""Summarising a dataset, as counts and as a contact sheet."""

import math
from collections import Counter
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from muntin.data.samples import Dataset, LabelledImage, Objects, Sample
from muntin.data.transforms import resize_sample
from muntin.io.images import read_image
from muntin.structures import Task
from muntin.structures.drawing import draw_objects
from muntin.utils.fonts import get_renderable_name, load_font

_SIZE_PERCENTILES = {"smallest": 0, "median": 50, "largest": 100}
_COLUMN_COUNT = 4
_CELL_COUNT = 12
_CELL_SIDE = 512
_CAPTION_HEIGHT = 22
_CAPTION_FONT_SIZE = 14
_MAX_CAPTION_LENGTH = 60


def summarise_dataset(data: Dataset) -> dict[str, Any]:
    """Return the counts and box sizes of `data`, under the keys of `muntin check --json`."""
    all_images = data.images + data.unusable_images
    classes = data.task.classes
    counts_by_split = {}
    for split in dict.fromkeys(image.split_name for image in all_images):
        split_images = [image for image in all_images if image.split_name == split]
        counts_by_split[split] = _count_images_and_objects(split_images, classes)
    return _count_images_and_objects(all_images, classes) | {
        "usable_images": len(data.images),
        "empty_images": sum(image.has_label_file and not len(image.objects) for image in data.images),
        "images_without_label_file": sum(not image.has_label_file for image in data.images),
        "ignored_objects": sum(map(_count_ignored_objects, all_images)),
        "model_labelled": data.has_model_labels,
        "model_labelled_images": sum(image.is_model_labelled for image in all_images),
        "points": list(data.task.points),
        "splits": counts_by_split,
        "sizes": _summarise_box_sizes([image for image in all_images if image.has_pixel_coordinates], classes),
    }


def draw_contact_sheet(data: Dataset) -> Image.Image:
    """Draw a grid of up to 12 labelled images of `data`: one of each class first, then evenly spaced ones."""
    images_by_label = {}
    for image in data.images:
        images_by_label.update(dict.fromkeys(image.labelled_objects.labels.tolist(), image))
    spaced_images = data.images[:: max(1, len(data.images) // _CELL_COUNT)]
    images = list(dict.fromkeys([*images_by_label.values(), *spaced_images]))[:_CELL_COUNT]

    row_height = _CELL_SIDE + _CAPTION_HEIGHT
    column_count = min(len(images), _COLUMN_COUNT)
    row_count = math.ceil(len(images) / _COLUMN_COUNT)
    canvas = Image.new("RGB", (column_count * _CELL_SIDE, row_count * row_height), "white")
    for index, image in enumerate(images):
        row, column = divmod(index, _COLUMN_COUNT)
        left = column * _CELL_SIDE
        top = row * row_height
        canvas.paste(_draw_cell(image, data.task), (left, top + _CAPTION_HEIGHT))
        caption = f"{image.split_name}: {get_renderable_name(image.path.name, index + 1)}"[:_MAX_CAPTION_LENGTH]
        ImageDraw.Draw(canvas).text((left + 4, top + 3), caption, "black", load_font(caption, _CAPTION_FONT_SIZE))
    return canvas


def _count_images_and_objects(images: list[LabelledImage], classes: tuple[str, ...]) -> dict[str, Any]:
    """Return the number of `images`, and that of their objects by class name."""
    counts = Counter(label for image in images for label in image.labelled_objects.labels.tolist())
    return {"images": len(images), "objects": {classes[label]: counts[label] for label in sorted(counts)}}


def _count_ignored_objects(image: LabelledImage) -> int:
    region_count = 0 if image.ignored_regions is None else len(image.ignored_regions)
    return int(image.labelled_objects.ignored.sum()) + region_count


def _summarise_box_sizes(images: list[LabelledImage], classes: tuple[str, ...]) -> dict[str, dict[str, float]]:
    """Return the smallest, median and largest long side of each class's boxes in `images`, in pixels."""
    if not images:
        return {}
    objects = Objects.concatenate([image.labelled_objects for image in images])
    label_order = objects.labels.argsort()
    labels, start_indices = np.unique(objects.labels[label_order], return_index=True)
    long_sides_by_class = np.split(objects.sizes.max(axis=1)[label_order], start_indices[1:])
    summaries = {}
    for label, long_sides in zip(labels, long_sides_by_class, strict=False):
        summaries[classes[label]] = {
            name: round(float(np.percentile(long_sides, percentile)), 1)
            for name, percentile in _SIZE_PERCENTILES.items()
        }
    return summaries


def _draw_cell(image: LabelledImage, task: Task) -> Image.Image:
    """Draw `image` and its labels, resized to a long side of `_CELL_SIDE`."""
    sample = Sample(read_image(image.path, task.pixel_mapping), image.labelled_objects)
    width, height = (max(1, round(side * _CELL_SIDE / max(sample.size))) for side in sample.size)
    sample = resize_sample(sample, (width, height), task)
    labels = sample.objects.labels.tolist()
    return draw_objects(
        sample.pixels,
        sample.objects.boxes,
        [task.classes[label] for label in labels],
        labels,
        fields=sample.objects.fields,
        kinds=task.fields,
        skeleton=task.skeleton,
    )
