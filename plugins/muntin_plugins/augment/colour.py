"""Random changes of brightness, contrast and colour."""

from collections.abc import Callable

import cv2
import numpy as np

from muntin.config import Fraction
from muntin.data import Augment, Sample

_GREYSCALE_MATRIX = np.full((3, 3), 1 / 3)


class Colour(Augment):
    """Colour jitter.

    Args:
        brightness: The largest change, as a fraction.
        contrast: The largest change, as a fraction.
        saturation: The largest change, as a fraction.
        cast: The largest change of each of red, green and blue, as under another lamp or white balance.
    """

    def __init__(
        self, *, brightness: Fraction = 0.3, contrast: Fraction = 0.3, saturation: Fraction = 0.4, cast: Fraction = 0.2
    ) -> None:
        self._max_changes = np.array([brightness, contrast, saturation, cast, cast, cast])

    def __call__(self, sample: Sample, rng: np.random.Generator, draw: Callable[[], Sample]) -> Sample:
        """Apply all changes to the pixels of `sample` as one [3, 4] colour matrix, drawn from `rng`."""
        brightness, contrast, saturation, *channel_gains = 1 + self._max_changes * rng.uniform(-1, 1, 6)
        channel_mixing = contrast * (_GREYSCALE_MATRIX + saturation * (np.eye(3) - _GREYSCALE_MATRIX))
        offsets = np.full(3, 128 * (1 - contrast))
        matrix = brightness * np.diag(channel_gains) @ np.column_stack([channel_mixing, offsets])
        return Sample(np.asarray(cv2.transform(sample.pixels, matrix), np.uint8), sample.objects)
