"""Random affine transforms and crops."""

from collections.abc import Callable
from typing import Annotated, Any

import cv2
import numpy as np
from pydantic import Field

from muntin.config import Fraction
from muntin.data import (
    PADDING,
    Augment,
    Objects,
    Sample,
    Survey,
    Task,
    build_affine_matrix,
    crop_objects,
    transform_objects,
)
from muntin.structures import Array
from muntin_plugins.augment.mixup import LONG_TRAINING_STEPS
from muntin_plugins.rotated import CORNERS
from muntin_plugins.rotated.polygons import compute_edges
from muntin_plugins.rotated.rectangles import has_uniform_orientation

_CROP_SIDE_PER_OBJECT_SIDE = 1.1
_MAX_CROP_GROWTH = 3  # A batch is padded to its largest crop, so one huge object must not set the peak memory.

_MIN_TILT_DEGREES = 2
_TILT_QUANTILE = 0.98
_ROTATION_PER_TILT = 2


class Affine(Augment):
    """A random zoom, rotation and translation, of the whole image or with a random crop.

    Args:
        scale: Zoom in or out by a factor of up to 1 plus this.
        stretch: Change the aspect ratio by a factor of up to 1 plus this.
        shift: The largest translation, as a fraction of the sample's side.
        degrees: The largest rotation.
        quarter_turns: Also rotate by a random multiple of 90 degrees, for overhead views.
        patch: The side of the random crop, which grows up to three times for a large object. 0 keeps the whole image.
        on_objects: The fraction of crops that are placed on an object, and not at random.
        to_edge: The fraction of samples in which an object is pushed half out of view, to teach absent points.
    """

    random_crops = True

    def __init__(
        self,
        task: Task,
        *,
        scale: Annotated[float, Field(ge=0, le=4)] = 0.25,
        stretch: Fraction = 0.0,
        shift: Fraction = 0.1,
        degrees: Annotated[float, Field(ge=0, le=180)] = 0.0,
        quarter_turns: bool = False,
        patch: Annotated[int, Field(ge=0, le=4096)] = 0,
        on_objects: Fraction = 0.7,
        to_edge: Fraction = 0.0,
    ) -> None:
        self._task = task
        self._scale = scale
        self._stretch = stretch
        self._shift = shift
        self._degrees = degrees
        self._quarter_turns = quarter_turns
        self._patch = patch
        self._on_objects = on_objects
        self._to_edge = to_edge

    @classmethod
    def suggest(cls, survey: Survey) -> dict[str, Any]:
        """Choose settings that vary the samples about as much as the labelled objects in `survey` vary."""
        if not survey.fully_convolutional:
            return {}
        labels = survey.labels
        scale = round(float(np.clip(labels.size_spread(), 0.1, 0.5)), 2)
        settings: dict[str, Any] = {"patch": survey.crop_size, "scale": scale}
        if CORNERS in labels.task.fields:  # Rotated boxes stay exact under any rotation.
            settings["degrees"] = _choose_max_rotation(labels.objects.fields[CORNERS])
        elif labels.has_all_orientations():
            settings["quarter_turns"] = True
        elif labels.task.points:
            # An upright box fits its object loosely after a rotation, so only points justify slight rotations.
            settings["degrees"] = 5
        elif (survey.steps or 0) >= LONG_TRAINING_STEPS:
            settings["stretch"] = round(0.6 * scale, 2)
        return settings

    def __call__(self, sample: Sample, rng: np.random.Generator, draw: Callable[[], Sample]) -> Sample:
        """Warp the pixels and the labels of `sample` by one matrix that is drawn from `rng`."""
        zoom = (1 + self._scale) ** rng.uniform(-1, 1)
        degrees = self._degrees * rng.uniform(-1, 1) + 90 * rng.integers(4) * self._quarter_turns
        stretch = (1 + self._stretch) ** rng.uniform(-0.5, 0.5) if self._stretch else 1
        matrix = build_affine_matrix((zoom * stretch, zoom / stretch), degrees=degrees)
        objects = transform_objects(sample.objects, matrix, self._task)
        size, centre = self._sample_view(sample, objects[~objects.ignored], matrix[:, :2], rng)
        matrix[:, 2] = size / 2 - centre
        width, height = size.tolist()
        objects = transform_objects(objects, build_affine_matrix(shift=matrix[:, 2]), self._task)
        objects = crop_objects(objects, (0, 0, width, height), self._task)
        # OpenCV puts a pixel's centre at integer coordinates, and muntin at half-integers.
        matrix[:, 2] += (matrix[:, :2].sum(1) - 1) / 2
        # A linear filter would make the samples blurrier than the images at prediction.
        pixels = cv2.warpAffine(
            sample.pixels, matrix, (width, height), flags=cv2.INTER_CUBIC, borderValue=(PADDING,) * 3
        )
        return Sample(np.asarray(pixels, np.uint8), objects)

    def _sample_view(
        self, sample: Sample, objects: Objects, linear: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Draw the [2] size and the [2] centre of the output, in the coordinates after the zoom and rotation.

        Args:
            sample: The input, of which only the size is used.
            objects: Its unignored objects, already transformed by `linear`.
            linear: The [2, 2] zoom and rotation.
            rng: The source of randomness.
        """
        size = np.array(sample.size)
        centre = linear @ size / 2
        image_extent = np.abs(linear) @ size
        object_index = _sample_object_index(objects, rng) if len(objects) else None
        if not self._patch:
            centre += size * self._shift * rng.uniform(-1, 1, 2)
        elif object_index is not None and rng.random() < self._on_objects:
            object_size = objects.sizes[object_index]
            required_side = int(_CROP_SIDE_PER_OBJECT_SIDE * object_size.max())
            max_side = min(_MAX_CROP_GROWTH * self._patch, max(sample.size))
            size = np.full(2, max(self._patch, min(required_side, max_side)))
            # Any position that contains the whole object, and extends little beyond the image.
            sampled_centre = objects.centres[object_index] + (size - object_size) * rng.uniform(-0.5, 0.5, 2)
            max_offset = (image_extent - size).clip(min=0) / 2 + self._shift * size
            centre = sampled_centre.clip(centre - max_offset, centre + max_offset)
        else:
            size = np.full(2, self._patch)
            centre += (image_extent - size).clip(min=0) * rng.uniform(-0.5, 0.5, 2)
        if object_index is not None and rng.random() < self._to_edge:
            axis = rng.integers(2)
            sign = rng.choice([-1, 1])
            inset = rng.uniform(-0.15, 0.35) * objects.sizes[object_index, axis]
            centre[axis] = objects.centres[object_index, axis] + sign * (size[axis] / 2 - inset)
        return size, centre


def _choose_max_rotation(corners: Array) -> int:
    """Return the largest rotation in degrees for labels with [n, 4, 2] `corners`.

    It exceeds their tilts, because a few tilted labels teach no angle unless the others are rotated too.
    """
    if has_uniform_orientation(corners):
        return 180
    # A rectangle's edges repeat every 90 degrees, so four times the angle is the same for each of them.
    first_edges, _ = compute_edges(corners)
    directions = np.exp(4j * np.angle(first_edges @ [1, 1j]))
    mean_direction = np.exp(1j * np.angle(directions.mean()))
    tilts = np.degrees(np.abs(np.angle(directions / mean_direction))) / 4
    spread = float(np.quantile(tilts, _TILT_QUANTILE))
    return 0 if spread < _MIN_TILT_DEGREES else min(45, round(_ROTATION_PER_TILT * spread))


def _sample_object_index(objects: Objects, rng: np.random.Generator) -> int:
    """Draw the index of one of `objects`, weighted by the inverse square root of its class's count."""
    weights = np.bincount(objects.labels)[objects.labels] ** -0.5
    return int(rng.choice(len(objects), p=weights / weights.sum()))
