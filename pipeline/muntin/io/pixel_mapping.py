"""Mapping levels of any depth to the 8 bits that a network takes."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from muntin.utils.errors import InvalidArgumentError

Levels = NDArray[Any]
"""[H, W] or [H, W, C] of any numeric type. A level that is not finite marks a pixel without data."""
LevelRange = tuple[int | float, int | float]
Bands = tuple[int, ...]
"""One to three band numbers, from 1."""

FULL_16_BIT_RANGE = (0, 65535)
COLOUR_BAND_COUNT = 3

_COMMON_BIT_DEPTHS = (8, 10, 12, 14, 16)
_OUTLIER_FRACTION = 0.001  # The fraction at each end that may be outliers.
_MIN_INTEGER_MARGIN = 255  # So many levels fit in 8 bits, so keeping them costs no contrast.
_MIN_OUTPUT_LEVELS = 32
_CLIPPING_TOLERANCE = 0.25  # As a fraction of the mapped range.
_SAMPLE_SIDE = 64
_LEVELS_PER_CHUNK = 2**20


class PixelMapping(NamedTuple):
    """The conversion to 8-bit RGB that a model's training images had, and that all its inputs get."""

    level_range: LevelRange | None = None
    """The levels that become 0 and 255. None if it trained on 8 bits only: each image's depth is then inferred."""
    bands: Bands | None = None
    """The bands to read from an image of more than three bands."""


def create_pixel_mapping(level_range: LevelRange, is_learned: bool, bands: Bands | None) -> PixelMapping:
    """Create a mapping from stored values. A model of 8-bit images stores the full range, without `is_learned`."""
    return PixelMapping(level_range if is_learned or level_range != FULL_16_BIT_RANGE else None, bands)


def check_bands(bands: Sequence[int]) -> Bands:
    """Return `bands` as a tuple, or raise unless it holds one to three integers of at least 1."""
    is_valid = (
        isinstance(bands, list | tuple)
        and 1 <= len(bands) <= COLOUR_BAND_COUNT
        and all(isinstance(band, Integral) and int(band) >= 1 for band in bands)
    )
    if not is_valid:
        raise InvalidArgumentError(
            f"--bands must be one to three band numbers from 1, such as 4,3,2, got {bands!r}.", parameter="bands"
        )
    return tuple(map(int, bands))


def map_levels(levels: Levels, level_range: LevelRange) -> NDArray[np.uint8]:
    """Map `levels` linearly so that `level_range` becomes 0..255, and clip. NaN becomes 0."""
    if levels.dtype.kind == "u" and levels.itemsize == 2:
        table: NDArray[np.uint8] = np.interp(np.arange(65536), level_range, (0, 255)).round().astype(np.uint8)
        return table[levels]
    pixels = np.empty(levels.shape, np.uint8)
    row_count = max(1, _LEVELS_PER_CHUNK // levels[0].size)
    for top in range(0, len(levels), row_count):
        mapped = np.interp(levels[top : top + row_count].astype(float), level_range, (0, 255))
        pixels[top : top + row_count] = np.nan_to_num(mapped).round()
    return pixels


def infer_level_range(levels: Levels, bit_depth: int | None = None) -> LevelRange:
    """Return the smallest conventional range that holds `levels`, or else their range without outliers.

    A `bit_depth` below 16, which the file declares, decides the range alone.
    """
    if bit_depth is not None and bit_depth < 16:
        return 0, 2**bit_depth - 1
    finite_levels = _select_finite(levels)
    lowest, highest = (finite_levels.min().item(), finite_levels.max().item()) if finite_levels.size else (0, 0)
    is_float = levels.dtype.kind == "f"
    if lowest >= 0 and is_float and highest <= 1:
        return 0, 1
    if lowest >= 0 and not (is_float and highest < _MIN_OUTPUT_LEVELS):
        for depth in _COMMON_BIT_DEPTHS:
            if highest < 2**depth:
                return 0, 2**depth - 1
    return widen_range(compute_image_range(levels))


def scale_video_levels(levels: Levels, bit_depth: int, level_range: LevelRange | None) -> Levels:
    """Scale a frame's `levels` from `bit_depth` to 16 bits if the model's `level_range` exceeds that depth.

    The training images were then scaled in the same way, as FFmpeg does when it extracts frames to PNG.
    """
    if level_range is None or level_range[1] < 2**bit_depth:
        return levels
    return expand_to_16_bits(levels, bit_depth)


def expand_to_16_bits(levels: Levels, bit_depth: int) -> Levels:
    """Scale uint16 `levels` of a `bit_depth` from 9 to 16 by bit replication. 8-bit levels are unchanged."""
    if bit_depth in (8, 16):
        return levels
    return (levels << (16 - bit_depth)) | (levels >> (2 * bit_depth - 16))


def compute_image_range(levels: Levels) -> LevelRange:
    """Return the minimum and maximum of `levels`, without hot pixels, dead pixels and pixels without data."""
    finite_levels = _select_finite(levels)
    if not finite_levels.size:
        return 0, 0
    if finite_levels.dtype.kind != "u":  # Interpolating between two quantiles would overflow int16 or float16.
        wider_type = np.result_type(finite_levels.dtype, np.int32 if finite_levels.dtype.kind == "i" else np.float32)
        finite_levels = finite_levels.astype(wider_type, copy=False)
    usual_low, usual_high = np.quantile(finite_levels, [_OUTLIER_FRACTION, 1 - _OUTLIER_FRACTION]).tolist()
    return find_inlier_range(finite_levels, usual_low, usual_high)


def find_inlier_range(values: NDArray[Any], usual_low: float, usual_high: float) -> LevelRange:
    """Return the minimum and maximum of the `values` within Tukey's fences.

    Each fence lies `usual_high - usual_low` beyond that end of the usual range.
    """
    is_float = values.dtype.kind == "f"
    usual_width = usual_high - usual_low
    margin = (usual_width or np.inf) if is_float else max(usual_width, _MIN_INTEGER_MARGIN)
    fences = np.float64(usual_low - margin), np.float64(usual_high + margin)
    inliers = values[(values >= fences[0]) & (values <= fences[1])]
    if inliers.min() == inliers.max():  # On a flat background the outliers are the objects.
        inliers = np.clip([values.min(), values.max()], *fences)
    number_type = float if is_float else int
    return number_type(inliers.min()), number_type(inliers.max())


def widen_range(level_range: LevelRange) -> LevelRange:
    """Return `level_range` with a positive width. An integer range gains a level, as stored thumbnails require."""
    low, high = level_range
    return (low, high + 1) if isinstance(high, int) or low == high else (low, high)


def is_flattened(image_range: LevelRange, level_range: LevelRange) -> bool:
    """Return whether mapping `level_range` to 8 bits clips an image of `image_range`, or removes its contrast."""
    low, high = image_range
    if _find_clipped(np.array([(low + high) / 2]), level_range).all():
        return True
    output_low, output_high = np.interp(image_range, level_range, (0, 255))
    output_span = output_high - output_low
    input_span = high - low if isinstance(high, int) or low == high else np.inf
    return bool(output_span < min(_MIN_OUTPUT_LEVELS, input_span / 2))


def describe_flattening(levels: Levels, level_range: LevelRange) -> str | None:
    """Return a message if the mapping of `level_range` flattens or mostly clips `levels`."""
    row_step, column_step = (max(1, side // _SAMPLE_SIDE) for side in levels.shape[:2])
    sample = levels[::row_step, ::column_step]
    finite_sample = _select_finite(sample)
    is_clipped = 2 * _find_clipped(finite_sample, level_range).sum() > finite_sample.size
    # A sample may miss small objects, so it only decides whether all levels are examined.
    if not (is_clipped or is_flattened(compute_image_range(sample), level_range)):
        return None
    image_range = compute_image_range(levels)
    if not (is_clipped or is_flattened(image_range, level_range)):
        return None
    return (
        f"its levels are {format_range(image_range)}, but the model maps the range {format_range(level_range)} to "
        "8 bits, which flattens it. Rescale the image, or train on images of its range."
    )


def format_range(level_range: LevelRange) -> str:
    """Format `level_range` as in "0 to 4095"."""
    return " to ".join(str(level) if isinstance(level, int) else f"{level:.6g}" for level in level_range)


def _find_clipped(levels: Levels, level_range: LevelRange) -> NDArray[np.bool_]:
    """Return a mask of the `levels` that lie outside `level_range` by more than the clipping tolerance."""
    low, high = np.array(level_range, float)
    tolerance = _CLIPPING_TOLERANCE * (high - low)
    return np.asarray((levels < low - tolerance) | (levels > high + tolerance))


def _select_finite(levels: Levels) -> Levels:
    return levels[np.isfinite(levels)] if levels.dtype.kind == "f" else levels
