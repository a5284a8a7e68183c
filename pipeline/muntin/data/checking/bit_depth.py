"""Choosing a task's pixel mapping from the scans of its images."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from muntin.data.errors import BandChoiceError
from muntin.data.image_record import ImageRecord
from muntin.data.samples import LabelledImage
from muntin.io.pixel_mapping import (
    FULL_16_BIT_RANGE,
    Bands,
    LevelRange,
    find_inlier_range,
    format_range,
    is_flattened,
    widen_range,
)
from muntin.io.rasters import get_band_indices
from muntin.structures import Task
from muntin.utils.errors import MuntinError
from muntin.utils.formatting import format_name_list

_OUTLIER_IMAGE_FRACTION = 0.1  # At each end of the range.


def combine_ranges(image_ranges: Iterable[LevelRange | None]) -> LevelRange:
    """Return the range that covers `image_ranges`, except a few outliers. None stands for an 8-bit image."""
    ranges = np.array([level_range for level_range in image_ranges if level_range])
    if not ranges.size:
        return FULL_16_BIT_RANGE
    usual_low = np.quantile(ranges[:, 0], _OUTLIER_IMAGE_FRACTION, method="higher")
    usual_high = np.quantile(ranges[:, 1], 1 - _OUTLIER_IMAGE_FRACTION, method="lower")
    low, high = find_inlier_range(ranges, usual_low, usual_high)
    if low < high:
        return low, high
    is_16_bit_level = isinstance(low, int) and 0 <= low <= FULL_16_BIT_RANGE[1]
    return FULL_16_BIT_RANGE if is_16_bit_level else widen_range((low, high))


def fit_pixel_mapping(task: Task, images: Sequence[LabelledImage], bands: Bands | None) -> Task:
    """Return `task` with `bands`, and with the range of those bands in `images`."""
    ranges = list(get_image_ranges(images, bands).values())
    changes = {"range_16_bit": combine_ranges(ranges), "has_16_bit_mapping": bool(ranges), "bands": bands}
    return task.model_copy(update=changes)


def get_image_ranges(images: Sequence[LabelledImage], bands: Bands | None) -> dict[Path, LevelRange]:
    """Return the range of `bands` in each of `images` that has more than 8 bits."""
    ranges = {path: record.get_level_range(bands) for path, record in _get_records(images).items()}
    return {path: level_range for path, level_range in ranges.items() if level_range}


def check_band_choice(images: Sequence[LabelledImage], bands: Bands | None) -> None:
    """Raise `BandChoiceError` if one of `images` needs a choice of bands, or lacks one of `bands`."""
    records = {path: record for path, record in _get_records(images).items() if record.has_band_choice(bands)}
    if bands and not records:
        raise BandChoiceError("--bands chooses among more than three bands, and no image has that many.")
    for path, record in records.items():
        try:
            get_band_indices(record.band_count, bands or record.default_bands)
        except MuntinError as error:
            raise BandChoiceError(f"{path}: {error}") from None


def describe_pixel_mapping(task: Task, images: Sequence[LabelledImage]) -> list[str]:
    """Return notes on the `images` that the pixel mapping of `task` reads in part, or whose contrast it loses."""
    records = _get_records(images)
    notes = []
    if task.bands:
        paths = [path for path, record in records.items() if not record.has_band_choice(task.bands)]
        description = "have at most three bands, so --bands does not apply to them"
    else:
        paths = [path for path, record in records.items() if record.has_band_choice(None) and record.default_bands]
        description = "have more than three bands, of which red, green and blue are read. Choose others with --bands"
    if paths:
        notes.append(f"{len(paths)} images, such as {paths[0]}, {description}.")
    ranges = get_image_ranges(images, task.bands)
    flattened_paths = [str(path) for path in ranges if is_flattened(ranges[path], task.range_16_bit)]
    if flattened_paths:
        notes.append(
            f"Mapping the range {format_range(task.range_16_bit)} to 8 bits flattens {len(flattened_paths)} images: "
            f"{format_name_list(flattened_paths)}. Unless they are empty, rescale them."
        )
    return notes


def _get_records(images: Sequence[LabelledImage]) -> dict[Path, ImageRecord]:
    return {image.path: image.record for image in images if image.record}
