"""Random horizontal flips."""

from collections.abc import Callable

import cv2
import numpy as np

from muntin.config import Fraction
from muntin.data import LANDMARKS, Augment, Sample, Task, build_affine_matrix, transform_objects


class Flip(Augment):
    """A horizontal flip. Images with points are flipped only if `data.flip_pairs` is known.

    Args:
        chance: The probability of a flip.
    """

    def __init__(self, task: Task, *, chance: Fraction = 0.5) -> None:
        self._task = task
        self._chance = 0 if _has_unpaired_points(task) else chance
        self.mirrors = self._chance > 0

    def __call__(self, sample: Sample, rng: np.random.Generator, draw: Callable[[], Sample]) -> Sample:
        """Mirror the pixels and the labels of `sample` with the probability `chance`."""
        if rng.random() >= self._chance:
            return sample
        pixels = np.asarray(cv2.flip(sample.pixels, 1), np.uint8)
        matrix = build_affine_matrix(scale=(-1, 1), shift=(sample.size[0], 0))
        return Sample(pixels, transform_objects(sample.objects, matrix, self._task))


def _has_unpaired_points(task: Task) -> bool:
    """Return whether `task` has points whose left and right pairs are unknown. Only the landmarks can have pairs."""
    point_fields = {name for name, field_type in task.field_types.items() if field_type.has_points}
    if task.mirrored_points is not None:
        point_fields.discard(LANDMARKS)
    return bool(point_fields)
