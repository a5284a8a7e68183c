"""A decoded image of any depth and any number of bands, and its conversion to 8-bit RGB."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from muntin.io.errors import BandSelectionError
from muntin.io.pixel_mapping import (
    COLOUR_BAND_COUNT,
    FULL_16_BIT_RANGE,
    Bands,
    Levels,
    PixelMapping,
    describe_flattening,
    format_range,
    infer_level_range,
    map_levels,
)

Pixels = NDArray[np.uint8]
"""[H, W, 3], RGB."""

_MAX_TRANSLUCENT_PER_OPAQUE = 4


class ReadWarning(NamedTuple):
    """A message about what was assumed or lost in reading an image."""

    text: str
    is_common: bool = False
    """Whether it applies to all images of one kind, so that it is logged only once."""


class Raster(NamedTuple):
    """A decoded image with all its bands, at their stored bit depth."""

    levels: Levels
    """Upright, and without an alpha band. Grey is [H, W]."""
    default_bands: Bands | None = None
    """The bands that the file declares as its colours, if it has further ones."""
    alpha: NDArray[np.uint8] | None = None
    bit_depth: int | None = None
    """The declared number of bits of an unsigned level."""
    notes: tuple[ReadWarning, ...] = ()
    all_bands: Levels | None = None
    """`levels` and the alpha band, if there is one. A saturated measurement looks like alpha, and may be chosen."""

    @property
    def band_count(self) -> int:
        return self.levels.shape[2] if self.levels.ndim == 3 else 1

    def choose_bands(self, bands: Bands | None) -> Levels:
        """Return the levels of `bands`, or of the default ones. An image of up to three bands ignores `bands`."""
        if self.all_bands is not None and self._is_alpha_data(bands):
            return Raster(self.all_bands).choose_bands(bands)
        if self.band_count <= COLOUR_BAND_COUNT:
            return self.levels
        indices = get_band_indices(self.band_count, bands or self.default_bands)
        return self.levels[..., indices[0] if len(indices) == 1 else indices]

    def to_pixels(self, mapping: PixelMapping) -> Pixels:
        """Convert to uint8 [H, W, 3] RGB with the bands and level range of `mapping`, and composite over white."""
        levels = self.choose_bands(mapping.bands)
        if levels.dtype != np.uint8:
            level_range = mapping.level_range or infer_level_range(levels, self.bit_depth)
            levels = map_levels(levels, level_range)
        if levels.ndim == 2:
            levels = np.asarray(Image.fromarray(levels).convert("RGB")).copy()
        elif levels.shape[2] < COLOUR_BAND_COUNT:
            levels = np.pad(levels, [(0, 0), (0, 0), (0, 1)])
        if self.alpha is not None and not self._is_alpha_data(mapping.bands):
            rgba_image = Image.fromarray(np.dstack([levels, self.alpha]))
            levels = np.array(composite_over_white(rgba_image).convert("RGB"))
        return np.ascontiguousarray(levels)

    def list_notes(self, mapping: PixelMapping) -> list[ReadWarning]:
        """Return the decoder's notes, and what `to_pixels` assumes or loses under `mapping`."""
        notes = list(self.notes)
        if self.band_count > COLOUR_BAND_COUNT and not mapping.bands:
            text = f"has {self.band_count} bands, of which red, green and blue are read. Choose others with --bands."
            notes.append(ReadWarning(text, is_common=True))
        if self.levels.dtype == np.uint8:
            return notes
        levels = self.choose_bands(mapping.bands)
        level_range = mapping.level_range or infer_level_range(levels, self.bit_depth)
        declares_depth = self.bit_depth not in (None, 16, 32, 64)
        if not (mapping.level_range or level_range == FULL_16_BIT_RANGE or declares_depth):
            is_conventional = level_range[0] == 0 and isinstance(level_range[1], int)
            assumed = f"the range {format_range(level_range)}" if is_conventional else "its own range"
            text = f"the model trained on 8-bit images only, so this {levels.dtype.name} image is mapped by {assumed}."
            notes.append(ReadWarning(text, is_common=True))
        flattening = describe_flattening(levels, level_range)
        if flattening:
            notes.append(ReadWarning(flattening))
        return notes

    def _is_alpha_data(self, bands: Bands | None) -> bool:
        """Return whether the alpha band counts as data. It does if `bands` is set, so all images are read alike."""
        return bool(bands) and self.all_bands is not None and self.all_bands.shape[2] > COLOUR_BAND_COUNT


def get_band_indices(band_count: int, bands: Bands | None) -> list[int]:
    """Return the indices from 0 of `bands`, in an image whose `band_count` is over three."""
    if not bands:
        message = f"It has {band_count} bands. Choose up to three in `train` or `predict`, as in --bands 3,2,1."
        raise BandSelectionError(message, band_count=band_count, bands=bands)
    if max(bands) > band_count:
        message = f"It has {band_count} bands, so band {max(bands)} cannot be read. Choose with --bands."
        raise BandSelectionError(message, band_count=band_count, bands=bands)
    return [band - 1 for band in bands]


def create_raster(levels: Levels, is_rgb: bool, may_end_in_alpha: bool, bit_depth: int | None = None) -> Raster:
    """Create a raster from [H, W] or [H, W, C] `levels`, splitting off the last band if it is alpha.

    Args:
        is_rgb: Whether the first three bands are red, green and blue.
        may_end_in_alpha: Whether the file's layout allows for alpha. The last band's values then decide.
        bit_depth: The declared number of bits of an unsigned level.
    """
    alpha = _read_alpha(levels[..., -1], bit_depth) if may_end_in_alpha else None
    all_bands = None
    if alpha is not None:
        levels, all_bands = levels[..., :-1], levels
    if levels.shape[2:] == (1,):
        levels = levels[..., 0]
    is_translucent = alpha is not None and alpha.min() < 255
    default_bands = (1, 2, 3) if is_rgb else None
    return Raster(levels, default_bands, alpha if is_translucent else None, bit_depth, all_bands=all_bands)


def composite_over_white(image: Image.Image) -> Image.Image:
    """Composite `image` over white, as viewers do. The colour under a transparent pixel is arbitrary."""
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))


def _read_alpha(band: Levels, bit_depth: int | None) -> NDArray[np.uint8] | None:
    """Return `band` as 8-bit opacity, or None if it is a measurement: writers tag a near-infrared band as alpha too."""
    if band.dtype.kind == "f":
        opaque_level = 1
    elif band.dtype.kind == "u":
        opaque_level = 2 ** (bit_depth or 8 * band.itemsize) - 1
    else:
        return None
    opaque_count = np.count_nonzero(band == opaque_level)
    translucent_count = np.count_nonzero(band) - opaque_count
    if not opaque_count or translucent_count > _MAX_TRANSLUCENT_PER_OPAQUE * opaque_count:
        return None
    return band if band.dtype == np.uint8 and opaque_level == 255 else map_levels(band, (0, opaque_level))
