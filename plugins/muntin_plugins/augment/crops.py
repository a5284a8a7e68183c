"""Random crops at the size of a window classifier's input."""

from collections.abc import Callable

import numpy as np
from PIL import Image
from pydantic import NonNegativeInt

from muntin import IncompatibleStageError
from muntin.config import Fraction
from muntin.data import PADDING, Augment, Sample, Task, build_affine_matrix, transform_objects
from muntin.structures import Array

# How far a crop's scale may differ from the one at which an object fills the window, in octaves.
_OBJECT_CROP_OCTAVES = 0.4
_RANDOM_CROP_OCTAVES = 1.3


class Crops(Augment):
    """Cut small crops for a window classifier: around an object at the window's size, or anywhere at any scale.

    Args:
        margin: Pixels around the window. The windows that fit in them miss the object, and are hard negatives.
        on_objects: The fraction of crops that are centred on an object.
    """

    def __init__(
        self,
        task: Task,
        window: int | None,
        *,
        margin: NonNegativeInt = 6,
        on_objects: Fraction = 0.6,
    ) -> None:
        if window is None:
            raise IncompatibleStageError("it needs features that have a window, like `overfeat`.")
        self._task = task
        self._window = window
        self._crop_side = window + 2 * margin
        self._on_objects = on_objects

    def __call__(self, sample: Sample, rng: np.random.Generator, draw: Callable[[], Sample]) -> Sample:
        """Return one square crop of `sample`, at a position and a scale that are drawn from `rng`."""
        scale, centre = self._sample_scale_and_centre(sample, rng, draw)
        image_size = np.array(sample.size)
        # Stay inside the image, and pad only where it is too small, as a sliding window does.
        resized_size = np.clip(np.floor(image_size * scale), 1, self._crop_side).astype(int)
        region_size = np.minimum(resized_size / scale, image_size)
        origin = np.clip(centre - region_size / 2, 0, image_size - region_size)
        region = (*origin.tolist(), *np.minimum(origin + region_size, image_size).tolist())
        crop = Image.fromarray(sample.pixels).resize(resized_size.tolist(), Image.Resampling.BILINEAR, region)
        pixels = np.full((self._crop_side, self._crop_side, 3), PADDING, np.uint8)
        pixels[: resized_size[1], : resized_size[0]] = np.asarray(crop)
        # Boxes are not clipped: a window that shows only part of an object must be trained as a miss.
        matrix = build_affine_matrix(resized_size / region_size, -origin * resized_size / region_size)
        objects = transform_objects(sample.objects, matrix, self._task)
        is_in_crop = ((objects.boxes[:, 2:] > 0) & (objects.boxes[:, :2] < self._crop_side)).all(1)
        return Sample(pixels, objects[is_in_crop])

    def _sample_scale_and_centre(
        self, sample: Sample, rng: np.random.Generator, draw: Callable[[], Sample]
    ) -> tuple[float, Array]:
        """Draw a crop's resize factor and its [2] centre in `sample`. An empty sample takes its scale from `draw()`."""
        objects = sample.objects[~sample.objects.is_class_only]
        has_objects = len(objects) > 0
        if not has_objects:
            drawn_objects = draw().objects
            objects = drawn_objects[~drawn_objects.is_class_only]
        index = rng.integers(max(1, len(objects)))
        fitting_scale = self._window / objects.sizes[index].max() if len(objects) else 1.0
        if has_objects and rng.random() < self._on_objects:
            scale = fitting_scale * 2 ** (_OBJECT_CROP_OCTAVES * rng.uniform(-1, 1))
            return scale, objects.centres[index] + rng.uniform(-2, 2, 2) / scale
        scale = fitting_scale * 2 ** (_RANDOM_CROP_OCTAVES * rng.uniform(-1, 1))
        return scale, rng.uniform(0, np.array(sample.size))
