"""The input of the rules for defaults: statistics of the labels, the budget, and the capabilities of the stages."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from muntin.config.pipeline import Pipeline
from muntin.data.samples import Dataset, Objects
from muntin.structures import LANDMARKS, VISIBLE

_MIN_FRACTION_PER_DIRECTION = 0.1
_MIN_CROP_SIDE = 160
_CROP_SIDE_MULTIPLE = 32
_CROP_CONTEXT_FACTOR = 1.4  # A crop's side over that of a large object.
_MAX_CROP_AREA_FRACTION = 0.75  # Of the whole input. A larger crop saves too little time.
_MIN_STEPS = 500
_MIN_PRETRAINED_STEPS = 100
_MIN_EPOCHS = 3


class LabelStatistics:
    """Statistics of the images of `data`, and of its objects that are not ignored."""

    def __init__(self, data: Dataset) -> None:
        objects_by_image = [image.objects[~image.objects.ignored] for image in data.images]
        object_counts = [len(objects) for objects in objects_by_image]
        image_sizes = np.array([image.size for image in data.images])
        image_long_sides = image_sizes.max(axis=1)
        self.task = data.task
        self.unused_geometries = data.unused_geometries
        self.images = len(data.images)
        """The number of images."""
        self.max_objects = max(object_counts)
        """The largest number of objects in one image."""
        self.objects = Objects.concatenate(objects_by_image)
        self.long_sides = image_long_sides.repeat(object_counts)
        """[n]: the long side of each object's image, in pixels."""
        self.long_side = float(np.median(image_long_sides))
        """The median long side of an image, in pixels."""
        self.aspect_ratio = float(np.median(image_sizes.min(axis=1) / image_long_sides))
        """The median of an image's short side over its long side."""
        self.relative_sizes = self.objects.sizes / self.long_sides[:, None]
        """[n, 2]: each object's width and height, as fractions of its image's long side."""

    def compute_small_object_side(self) -> float:
        """Return the side of a small object, as a fraction of its image's long side.

        It is the first decile, or the lowest median of a class: a rare class counts as much as a common one in AP.
        """
        sides = np.sqrt(self.relative_sizes.prod(axis=1))
        class_medians = [np.median(class_sides) for class_sides in self._group_by_class(sides)]
        return float(min(np.quantile(sides, 0.1), *class_medians))

    def size_spread(self) -> float:
        """Return the standard deviation of the logarithm of the objects' sides, within a class."""
        log_sides = np.log(self.relative_sizes).mean(axis=1)
        deviations = [values - values.mean() for values in self._group_by_class(log_sides)]
        return float(np.concatenate(deviations).std())

    def has_all_orientations(self) -> bool:
        """Test whether the points show objects facing up, down, left and right, as under an overhead camera."""
        if not self.task.points:
            return False
        points = self.objects.fields[LANDMARKS]
        dx, dy = (points[..., :2] - self.objects.centres[:, None]).transpose(2, 0, 1)
        is_in_direction = np.stack([dx > abs(dy), -dx > abs(dy), dy > abs(dx), -dy > abs(dx)])
        counts = (is_in_direction & (points[..., 2] == VISIBLE)).sum(axis=1)  # [direction, point]
        return bool(counts.min(axis=0).sum() > _MIN_FRACTION_PER_DIRECTION * counts.sum())

    def _group_by_class(self, values: NDArray[Any]) -> list[NDArray[Any]]:
        """Split `values`, one for each object, into an array for each class."""
        return [values[self.objects.labels == label] for label in np.unique(self.objects.labels)]


@dataclass(frozen=True)
class Survey:
    """What a stage's `suggest` and a plugin's `muntin_suggest` derive their values from."""

    labels: LabelStatistics
    pipeline: Pipeline
    """The pipeline as resolved so far."""
    fully_convolutional: bool
    """Whether a prediction means the same in a crop as in the whole image."""
    receptive_field: int | None
    """The side of the receptive field in pixels, if the network is a window classifier."""
    levels_alike: bool
    """Whether all levels have the same channels and, measured in strides, the same anchors."""
    random_crops: bool
    """Whether an augmentation can cut random crops."""
    pretrained_detector: bool
    """Whether the features were pretrained to detect objects."""
    steps: int | None
    """The estimated number of steps in the budget. None only while the budget itself is being chosen."""
    tiled: bool
    """Whether the window divides an image into tiles."""
    input_size: int
    """`model.size`, or 0 until it is chosen."""
    input_scale: float
    """The factor by which an image is resized before it is tiled."""
    steps_per_minute: int
    max_step_pixels: int | None = None
    """The estimated number of a batch's pixels that fit into the GPU's memory. None without a GPU."""
    earlier: Pipeline | None = None
    """The pipeline of the run that is being fine-tuned."""

    @property
    def object_sides(self) -> NDArray[Any]:
        """[n]: the long side of each object, in pixels of the network input."""
        if self.tiled:
            sizes = self.input_scale * self.labels.objects.sizes
        else:
            sizes = self.input_size * self.labels.relative_sizes
        return np.asarray(sizes.max(axis=1))

    @property
    def input_pixels(self) -> float:
        """The number of pixels in the network input of a median image, or of a tile."""
        return self.input_size**2 * (1 if self.tiled else self.labels.aspect_ratio)

    @property
    def min_useful_steps(self) -> int:
        """The steps before a detector begins to learn: 500 and three epochs, or 100 if it is pretrained to detect."""
        if self.pretrained_detector:
            return _MIN_PRETRAINED_STEPS
        sample_pixels = self.crop_size**2 or self.input_pixels
        batch_pixels = sample_pixels * (self.pipeline.train.batch or 1)
        steps_per_epoch = self.labels.images * self.input_pixels / batch_pixels
        return max(_MIN_STEPS, 100 * math.ceil(_MIN_EPOCHS * steps_per_epoch / 100))

    @property
    def crop_size(self) -> int:
        """The side of a random crop that holds a large object with context. 0 if crops are of no use or save little."""
        if not (self.fully_convolutional and self.random_crops):
            return 0
        context_side = _CROP_CONTEXT_FACTOR * np.quantile(self.object_sides, 0.9)
        side = max(_MIN_CROP_SIDE, _CROP_SIDE_MULTIPLE * math.ceil(context_side / _CROP_SIDE_MULTIPLE))
        return side if side**2 < _MAX_CROP_AREA_FRACTION * self.input_pixels else 0
