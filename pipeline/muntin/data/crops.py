"""Training crops from a large image: around its objects, and on the background that most resembles them."""

from dataclasses import replace

import numpy as np
from PIL import Image

from muntin.data.samples import Objects, Sample
from muntin.data.transforms import build_affine_matrix, crop_objects, transform_objects
from muntin.structures import Array, Task

_MAX_OBJECT_FRACTION = 0.6  # Of a crop's side. A larger object gets a crop of a wider region.
_MIN_OBJECT_SIDE = 3  # In a crop's pixels. A smaller object is neither a positive nor background.
_SALIENT_BACKGROUND_COUNT = 8
_RANDOM_BACKGROUND_COUNT = 2


def extract_training_crops(
    image: Sample, task: Task, rng: np.random.Generator, *, scale: float, side: int, object_side: float
) -> list[Sample]:
    """Return square crops that cover every object of `image`, followed by up to ten of its background.

    Args:
        image: The labelled image at its original size.
        task: The types of its fields.
        rng: The source of the random background positions.
        scale: The factor by which the crops are resized.
        side: The largest side of a crop, in pixels after resizing.
        object_side: The side of a typical object, in pixels before resizing.
    """
    region_side = side / scale
    regions = _cover_objects(image.objects[~image.objects.ignored], region_side)
    background_centres = _find_salient_positions(image, object_side, region_side)
    background_centres.extend(rng.uniform(0, image.size, (_RANDOM_BACKGROUND_COUNT, 2)))
    # A small image has little background that the other crops do not already show.
    max_background_count = int(np.prod(image.size) / region_side**2) + 1
    regions += [(centre, region_side) for centre in background_centres[:max_background_count]]
    return [_extract_crop(image, centre, extent, side / extent, task) for centre, extent in regions]


def _cover_objects(objects: Objects, min_side: float) -> list[tuple[Array, float]]:
    """Return the centres and sides of squares of at least `min_side`, with each of `objects` well inside one."""
    sides = np.maximum(min_side, objects.sizes.max(1) / _MAX_OBJECT_FRACTION)
    is_covered = np.zeros(len(objects), bool)
    regions = []
    for index in range(len(objects)):
        if is_covered[index]:
            continue
        centre = objects.centres[index]
        side = float(sides[index])
        regions.append((centre, side))
        is_inside = np.abs(objects.boxes - np.tile(centre, 2)).max(1) < 0.4 * side
        has_similar_scale = sides > 0.7 * side
        is_covered |= is_inside & has_similar_scale
    return regions


def _find_salient_positions(image: Sample, object_side: float, region_side: float) -> list[Array]:
    """Return the background positions in `image` where a patch of about `object_side` pixels has most local contrast.

    Each is an x and a y, at least about half of `region_side` from the others.
    """
    cell_side = max(2, round(object_side / 2))
    cells = Image.fromarray(image.pixels).reduce(cell_side)
    surroundings = cells.reduce(6).resize(cells.size, Image.Resampling.BILINEAR)
    contrast = np.abs(np.asarray(cells, np.int16) - np.asarray(surroundings)).sum(-1)
    boxes_in_cells = (image.objects.boxes[~image.objects.is_class_only] / cell_side).astype(int)
    for x1, y1, x2, y2 in boxes_in_cells.tolist():
        contrast[max(0, y1 - 4) : y2 + 5, max(0, x1 - 4) : x2 + 5] = -1
    min_distance = max(1, round(region_side / cell_side / 2))
    positions = []
    for _ in range(_SALIENT_BACKGROUND_COUNT):
        y, x = divmod(int(contrast.argmax()), cells.width)
        positions.append((np.array([x, y]) + 0.5) * cell_side)
        contrast[max(0, y - min_distance) : y + min_distance, max(0, x - min_distance) : x + min_distance] = -1
    return positions


def _extract_crop(image: Sample, centre: Array, side: float, scale: float, task: Task) -> Sample:
    """Crop the square of `side` pixels around `centre`, moved to lie inside `image`, and resize it by `scale`."""
    region_size = np.minimum(max(1, round(side)), image.size)
    origin = np.clip(np.round(centre - region_size / 2), 0, image.size - region_size).astype(int)
    left, top = origin.tolist()
    right, bottom = (origin + region_size).tolist()
    width, height = np.maximum(1, np.round(region_size * scale)).astype(int).tolist()
    crop = Image.fromarray(image.pixels[top:bottom, left:right]).resize((width, height), Image.Resampling.BILINEAR)
    scales = np.array([width, height]) / region_size
    objects = crop_objects(image.objects, (left, top, right, bottom), task)
    objects = transform_objects(objects, build_affine_matrix(scales, -origin * scales), task)
    is_too_small = objects.sizes.max(1) < _MIN_OBJECT_SIDE
    return Sample(np.asarray(crop), replace(objects, ignored=objects.ignored | is_too_small))
