"""Mosaic augmentation."""

from collections.abc import Callable
from itertools import product

import numpy as np

from muntin.config import Fraction
from muntin.data import PADDING, Augment, Objects, Sample, Task, build_affine_matrix, crop_objects, transform_objects


class Mosaic(Augment):
    """Mosaic augmentation: combine parts of four images into one sample.

    Args:
        chance: The probability of a mosaic.
    """

    def __init__(self, task: Task, *, chance: Fraction = 0.2) -> None:
        self._task = task
        self._chance = chance

    def __call__(self, sample: Sample, rng: np.random.Generator, draw: Callable[[], Sample]) -> Sample:
        """Fill four quadrants with random crops of `sample` and of three `draw()`s, with the probability `chance`."""
        if rng.random() >= self._chance:
            return sample
        width, height = sample.size
        split_x, split_y = (rng.uniform(0.3, 0.7, 2) * sample.size).astype(int).tolist()
        quadrants = product([(0, split_x), (split_x, width)], [(0, split_y), (split_y, height)])
        sources = [sample, draw(), draw(), draw()]
        pixels = np.full_like(sample.pixels, PADDING)
        objects_by_quadrant = []
        for source, ((x1, x2), (y1, y2)) in zip(sources, quadrants, strict=True):
            source_width, source_height = source.size
            crop_width = min(x2 - x1, source_width)
            crop_height = min(y2 - y1, source_height)
            left, top = rng.integers([source_width - crop_width + 1, source_height - crop_height + 1]).tolist()
            crop = source.pixels[top : top + crop_height, left : left + crop_width]
            pixels[y1 : y1 + crop_height, x1 : x1 + crop_width] = crop
            objects = transform_objects(source.objects, build_affine_matrix(shift=(x1 - left, y1 - top)), self._task)
            objects_by_quadrant.append(crop_objects(objects, (x1, y1, x1 + crop_width, y1 + crop_height), self._task))
        return Sample(pixels, Objects.concatenate(objects_by_quadrant))
