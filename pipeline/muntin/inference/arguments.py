"""Validation of the arguments that `Model`, `Tracker` and the commands share."""

from numbers import Integral, Real

import numpy as np

from muntin.utils.errors import InvalidArgumentError
from muntin.utils.types import CropRegion

_MAX_INSTANCES_LIMIT = 1000


def check_min_score(min_score: float) -> None:
    """Raise `InvalidArgumentError` unless `min_score` is a number from 0 to 1."""
    if not isinstance(min_score, Real):
        # The usual cause is `model(first_image, second_image)`.
        raise InvalidArgumentError(
            f"`min_score` must be a number, got {type(min_score).__name__}. Pass several images as one list.",
            parameter="min_score",
        )
    if not 0 <= min_score <= 1:
        raise InvalidArgumentError(f"`min_score` must be between 0 and 1, got {min_score}.", parameter="min_score")


def check_crop(crop: CropRegion) -> None:
    """Raise `InvalidArgumentError` unless `crop` is the integers x1, y1, x2, y2 of a non-empty region."""
    if np.shape(crop) != (4,) or not all(isinstance(coordinate, Integral) for coordinate in crop):
        raise InvalidArgumentError("`crop` must be four integers: x1,y1,x2,y2.", parameter="crop")
    x1, y1, x2, y2 = crop
    if not (0 <= x1 < x2 and 0 <= y1 < y2):
        raise InvalidArgumentError(
            f"`crop` is x1,y1,x2,y2 and must satisfy 0 <= x1 < x2 and 0 <= y1 < y2, got ({x1}, {y1}, {x2}, {y2}).",
            parameter="crop",
        )


def check_max_instances(max_instances: int) -> None:
    """Raise `InvalidArgumentError` unless `max_instances` is from 1 to 1000."""
    if not 1 <= max_instances <= _MAX_INSTANCES_LIMIT:
        raise InvalidArgumentError(
            f"--max-instances must be between 1 and {_MAX_INSTANCES_LIMIT}, got {max_instances}.",
            parameter="max_instances",
        )
