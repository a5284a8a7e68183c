"""Mixup augmentation."""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np

from muntin.config import Fraction
from muntin.data import Augment, Objects, Sample, Survey, Task, crop_objects

LONG_TRAINING_STEPS = 4000
"""The step count from which a network starts to overfit its images."""


class Mixup(Augment):
    """Blend the image with another, and keep the objects of both (Zhang et al., 2018).

    Args:
        chance: The probability of a blend.
    """

    def __init__(self, task: Task, *, chance: Fraction = 0.25) -> None:
        self._task = task
        self._chance = chance

    @classmethod
    def suggest(cls, survey: Survey) -> dict[str, Any]:
        """Turn mixup off unless `survey.steps` is enough to overfit."""
        return {} if (survey.steps or 0) >= LONG_TRAINING_STEPS else {"chance": 0}

    def __call__(self, sample: Sample, rng: np.random.Generator, draw: Callable[[], Sample]) -> Sample:
        """Average `sample` with `draw()` where they overlap from the top left, with the probability `chance`."""
        if rng.random() >= self._chance:
            return sample
        second_sample = draw()
        width, height = map(min, sample.size, second_sample.size, strict=True)
        overlap = np.s_[:height, :width]
        pixels = sample.pixels.copy()
        pixels[overlap] = cv2.addWeighted(pixels[overlap], 0.5, second_sample.pixels[overlap], 0.5, 0)
        added_objects = crop_objects(second_sample.objects, (0, 0, width, height), self._task)
        return Sample(pixels, Objects.concatenate([sample.objects, added_objects]))
