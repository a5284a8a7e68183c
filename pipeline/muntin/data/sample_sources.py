"""The sources of training samples before augmentation: whole images, or crops of large ones."""

import multiprocessing
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from muntin.config.pipeline import Pipeline, require_setting
from muntin.data.crops import extract_training_crops
from muntin.data.samples import Dataset, Objects, Sample
from muntin.data.transforms import resize_sample
from muntin.io.images import read_image
from muntin.utils.console import create_progress_bar
from muntin.utils.parallel import DECODE_THREAD_COUNT, map_in_threads

CACHE_BYTES = 2**30
"""The most bytes of pixels that a source keeps in memory."""
_MAX_CONCURRENTLY_DECODED_PIXELS = 10**8
_MIN_POSITIVE_FRACTION = 0.5


class SampleSource(Protocol):
    """An indexable collection of samples whose sizes are known without reading them."""

    sizes: NDArray[np.int64]
    """[n, 2]: each sample's width and height."""

    def __getitem__(self, index: int) -> Sample: ...


def create_sample_source(dataset: Dataset, pipeline: Pipeline) -> SampleSource:
    """Return crops of the images of `dataset` if `pipeline` sets `train.crop`, and otherwise the whole images."""
    if pipeline.train.crop:
        scale = require_setting(pipeline.model.scale, "model.scale")
        return CachedCropSource(dataset, scale, pipeline.train.crop, pipeline.train.seed)
    return WholeImageSource(dataset, require_setting(pipeline.model.size, "model.size"))


class WholeImageSource:
    """The images of `dataset`, resized to `long_side` pixels. Those beyond `CACHE_BYTES` are decoded on each access."""

    def __init__(self, dataset: Dataset, long_side: int) -> None:
        self._dataset = dataset
        image_sizes = np.array([image.size for image in dataset.images])
        scaled_sizes = np.round(image_sizes * long_side / image_sizes.max(1, keepdims=True))
        self.sizes = np.maximum(1, scaled_sizes).astype(np.int64)
        cumulative_bytes = 3 * self.sizes.prod(1).cumsum()
        cached_count = int((cumulative_bytes <= CACHE_BYTES).sum())
        self._cache = list(map_in_threads(self._read_resized, range(cached_count), _count_decode_threads(dataset)))

    def __getitem__(self, index: int) -> Sample:
        return self._cache[index] if index < len(self._cache) else self._read_resized(index)

    def _read_resized(self, index: int) -> Sample:
        width, height = self.sizes[index].tolist()
        return resize_sample(_read_sample(self._dataset, index), (width, height), self._dataset.task)


class _StoredCrop(NamedTuple):
    offset: int
    """Where its RGB bytes start in the cache file."""
    size: tuple[int, int]
    objects: Objects


class CachedCropSource:
    """Crops that are extracted once, because decoding a large image takes longer than a training step on it.

    Beyond `CACHE_BYTES` they are stored in a temporary file. Crops with objects are repeated until they make up about
    half of the samples.

    Args:
        dataset: The images to crop.
        scale: The factor by which the images are resized.
        side: The side of a crop, in pixels after resizing.
        seed: The seed for the positions of the crops.
    """

    def __init__(self, dataset: Dataset, scale: float, side: int, seed: int) -> None:
        # Forked workers share the file's position, so it is unbuffered and guarded by an inter-process lock.
        self._file = SpooledTemporaryFile(CACHE_BYTES, buffering=0)  # noqa: SIM115
        self._lock = multiprocessing.Lock()
        self._crops: list[_StoredCrop] = []

        objects = Objects.concatenate([image.objects for image in dataset.images])
        median_object_side = float(np.median(objects.sizes[~objects.ignored].mean(1)))
        extract_crops = partial(extract_training_crops, scale=scale, side=side, object_side=median_object_side)

        def extract_image_crops(index: int) -> list[Sample]:
            return extract_crops(_read_sample(dataset, index), dataset.task, np.random.default_rng([seed, index]))

        image_count = len(dataset.images)
        crops_by_image = map_in_threads(extract_image_crops, range(image_count), _count_decode_threads(dataset))
        for crops in create_progress_bar(
            iterable=crops_by_image, desc="Cutting crops", total=image_count, unit=" images", disable=None
        ):
            for crop in crops:
                self._crops.append(_StoredCrop(self._file.tell(), crop.size, crop.objects))
                self._file.write(crop.pixels.tobytes())
        self._oversample_positives()
        self.sizes = np.array([crop.size for crop in self._crops])

    def __getitem__(self, index: int) -> Sample:
        offset, (width, height), objects = self._crops[index]
        with self._lock:
            self._file.seek(offset)
            content = self._file.read(3 * width * height)
        return Sample(np.frombuffer(content, np.uint8).reshape(height, width, 3), objects)

    def _oversample_positives(self) -> None:
        """Repeat the crops that contain objects until they are at least `_MIN_POSITIVE_FRACTION` of all crops."""
        positives = [crop for crop in self._crops if crop.objects.has_unignored]
        negative_count = len(self._crops) - len(positives)
        min_positive_count = _MIN_POSITIVE_FRACTION / (1 - _MIN_POSITIVE_FRACTION) * negative_count
        self._crops += positives * int(min_positive_count // max(1, len(positives)))


def _read_sample(dataset: Dataset, index: int) -> Sample:
    """Decode image `index` of `dataset` at its full size."""
    image = dataset.images[index]
    return Sample(read_image(image.path, dataset.task.pixel_mapping), image.objects)


def _count_decode_threads(dataset: Dataset) -> int:
    """Return how many images of `dataset` may be decoded at once, given the size of the largest."""
    max_pixel_count = np.array([image.size for image in dataset.images]).prod(1).max()
    return int(np.clip(_MAX_CONCURRENTLY_DECODED_PIXELS // max_pixel_count, 1, DECODE_THREAD_COUNT))
