"""Reading TIFF files with tifffile. Import it only for a TIFF file, so that other formats do not wait for it."""

import logging
import math
import operator
import struct
import weakref
from importlib.util import find_spec
from typing import IO

import numpy as np
import tifffile
from PIL import UnidentifiedImageError
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from muntin.io.decoders import open_with_pillow
from muntin.io.image_files import (
    MAX_PIXELS,
    ImageFile,
    check_image_size,
    convert_to_rgb,
    normalise_orientation,
    orient_levels,
)
from muntin.io.pixel_mapping import Levels
from muntin.io.rasters import Raster, create_raster
from muntin.utils.errors import MissingExtraError, UnreadableImageError

_PREVIEW_OR_MASK_BITS = 0b101  # The bits of NewSubfileType.
_DIRECT_PHOTOMETRICS = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)
_ALPHA_TYPES = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_PILLOW_CODECS = (COMPRESSION.OJPEG, COMPRESSION.THUNDERSCAN)
# Each is a photometric interpretation, the samples per pixel and the bits per sample.
_PILLOW_LAYOUTS = {
    (PHOTOMETRIC.MINISBLACK, 1, 8),
    (PHOTOMETRIC.MINISBLACK, 1, 16),
    (PHOTOMETRIC.RGB, 3, 8),
    (PHOTOMETRIC.RGB, 4, 8),
}

# What tifffile logs about a damaged file is raised as an error instead, with the file's name.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


class TiffImageFile(ImageFile):
    """A TIFF file. tifffile decodes grey and RGB levels, and Pillow other colour models: palette, CMYK and YCbCr."""

    format = "TIFF"

    def __init__(self, file: IO[bytes], page_index: int = 0) -> None:
        file.seek(0)
        self._file = file
        # tifffile has reference cycles, which would keep an upload in memory until the next garbage collection.
        handle = weakref.proxy(file)
        self._tiff = tifffile.TiffFile(handle, name="image.tif", is_lsm=False, is_ndpi=False, is_scanimage=False)
        if not self._tiff.pages:
            raise UnreadableImageError("The file is truncated: it has no image directory.")
        self._select_page(page_index)

    def _select_page(self, index: int) -> None:
        """Make the image directory at `index` the current page."""
        self._index = index
        self._page = self._tiff.pages[index].aspage()
        self.stored_size = (self._page.imagewidth, self._page.imagelength)
        self.band_count = self._page.samplesperpixel
        self.bytes_per_pixel = self._page.imagedepth * self._page.samplesperpixel * self._get_sample_bytes()

    @property
    def orientation(self) -> int:
        return normalise_orientation(self._page.tags.valueof("Orientation"))

    def _get_sample_bytes(self) -> int:
        return 1 if self._page.dtype is None else self._page.dtype.itemsize

    def check_size(self, max_pixels: int) -> None:
        super().check_size(max_pixels)
        page = self._page
        if page.is_tiled:  # A tile may be far larger than the image.
            bytes_per_pixel = page.tiledepth * page.samplesperpixel * self._get_sample_bytes()
            check_image_size((page.tilewidth, page.tilelength), MAX_PIXELS, bytes_per_pixel)

    def seek_next_page(self) -> bool:
        while self._has_next_directory():
            try:
                self._select_page(self._index + 1)
            except IndexError:
                raise UnreadableImageError(f"The file is truncated after page {self._index}.") from None
            if not self._page.subfiletype & _PREVIEW_OR_MASK_BITS:
                return True
        return False

    def _has_next_directory(self) -> bool:
        """Return whether the current image directory points to another.

        This reads the offset itself, because tifffile silently ends its pages at one beyond the end of the file.
        """
        layout = self._tiff.tiff
        handle = self._tiff.filehandle
        handle.seek(self._page.offset)
        (tag_count,) = struct.unpack(layout.tagnoformat, handle.read(layout.tagnosize))
        handle.seek(self._page.offset + layout.tagnosize + tag_count * layout.tagsize)
        next_offset = int.from_bytes(handle.read(layout.offsetsize), "little" if layout.byteorder == "<" else "big")
        return next_offset not in (0, self._page.offset)

    def read_raster(self) -> Raster:
        page = self._page
        if page.imagedepth > 1:
            raise UnreadableImageError(f"It is a volume of {page.imagedepth} slices. Save each slice as a page.")
        is_packed = page.bitspersample in (1, 2, 4)
        if page.photometric not in _DIRECT_PHOTOMETRICS or is_packed or page.compression in _PILLOW_CODECS:
            return self._read_with_pillow()
        try:
            levels = self._read_levels()
        except ValueError, RuntimeError:  # libtiff tolerates some malformed files. It refuses a truncated one too.
            if page.dtype != np.uint8 or page.samplesperpixel != (3 if page.photometric == PHOTOMETRIC.RGB else 1):
                raise
            return self._read_with_pillow()
        return self._create_raster(levels)

    def _create_raster(self, levels: Levels) -> Raster:
        """Apply the page's tags to its [H, W, C] `levels`: WhiteIsZero, alpha and the no-data value."""
        page = self._page
        bit_depth = page.bitspersample if levels.dtype.kind == "u" and isinstance(page.bitspersample, int) else None
        is_rgb = page.photometric == PHOTOMETRIC.RGB
        colour_count = 3 if is_rgb else 1
        # Without the tag, tifffile reports WhiteIsZero. Viewers assume that only for 8 bits.
        is_declared = "PhotometricInterpretation" in page.tags or levels.dtype == np.uint8
        if page.photometric == PHOTOMETRIC.MINISWHITE and is_declared:
            data_band_count = max(1, levels.shape[2] - (self._get_alpha_type() is not None))
            levels[..., :data_band_count] = _invert_levels(levels[..., :data_band_count], bit_depth)
        # OpenCV writes RGBA without the ExtraSamples tag.
        is_untagged = levels.shape[2] == colour_count + 1 and not page.extrasamples
        may_end_in_alpha = levels.shape[2] > colour_count and (is_untagged or self._get_alpha_type() is not None)
        raster = create_raster(levels, is_rgb, may_end_in_alpha, bit_depth)
        if raster.alpha is not None and self._get_alpha_type() == EXTRASAMPLE.ASSOCALPHA:
            raster = raster._replace(levels=_unpremultiply_alpha(raster.levels, raster.alpha))
        return raster._replace(levels=self._mask_missing_data(raster.levels))

    def _get_alpha_type(self) -> int | None:
        """Return the `EXTRASAMPLE` of the last band if it is tagged as alpha, or else None."""
        sample_types = self._page.extrasamples
        return sample_types[-1] if sample_types and sample_types[-1] in _ALPHA_TYPES else None

    def _read_levels(self) -> Levels:
        """Return the upright levels as [H, W, C], whether the file stores its bands interleaved or as planes."""
        page = self._page
        if page.dtype is None or page.dtype.kind not in "uif":
            raise UnreadableImageError(
                f"Its samples are {page.dtype or 'of an unknown type'}, not integers or real numbers."
            )
        # Some writers give uncompressed strips a wrong byte count, and tifffile detects their truncation itself.
        segment_ends = map(operator.add, page.dataoffsets, page.databytecounts, strict=False)
        if page.compression != COMPRESSION.NONE and max(segment_ends, default=0) > self._tiff.filehandle.size:
            raise UnreadableImageError("The file is truncated.")
        if page.compression not in tifffile.TIFF.DECOMPRESSORS and find_spec("imagecodecs") is None:
            return self._read_levels_without_imagecodecs()
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # [plane, H, W, interleaved sample]
        levels = np.moveaxis(planes, 0, 2).reshape(page.imagelength, page.imagewidth, -1)
        return orient_levels(levels, self.orientation)

    def _read_levels_without_imagecodecs(self) -> Levels:
        """Decode the common layouts with Pillow, to the same levels. The base install omits the large imagecodecs."""
        page = self._page
        layout = (page.photometric, page.samplesperpixel, page.bitspersample)
        if layout not in _PILLOW_LAYOUTS or page.sampleformat != 1 or EXTRASAMPLE.ASSOCALPHA in page.extrasamples:
            raise MissingExtraError(
                "Its compression needs imagecodecs. Install muntin with its [tiff] extra, as the README shows.",
                extra="tiff",
                module="imagecodecs",
            )
        image = open_with_pillow(self._file)
        image.seek(self._index)
        return np.atleast_3d(np.array(image, page.dtype))

    def _mask_missing_data(self, levels: Levels) -> Levels:
        """Replace GDAL's no-data value in `levels` by NaN, so that it does not widen the range."""
        if levels.dtype == np.uint8 or "GDAL_NODATA" not in self._page.tags:
            return levels
        missing_level = float(self._page.tags["GDAL_NODATA"].value.replace(",", "."))
        with np.errstate(over="ignore"):
            is_missing = levels == missing_level
        if math.isnan(missing_level) or not is_missing.any():
            return levels
        masked = levels.astype(np.result_type(levels.dtype, np.float32))
        masked[is_missing] = np.nan
        return masked

    def _read_with_pillow(self) -> Raster:
        """Decode the current page to 8-bit RGB with Pillow."""
        try:
            image = open_with_pillow(self._file)
            image.seek(self._index)
        except SyntaxError, UnidentifiedImageError:
            page = self._page
            raise UnreadableImageError(
                f"It has an unknown pixel mode: {page.samplesperpixel} bands of {page.bitspersample} bits, with "
                f"PhotometricInterpretation {int(page.photometric)}. Save it as grey or RGB."
            ) from None
        return Raster(convert_to_rgb(image))


def _invert_levels(levels: Levels, bit_depth: int | None) -> Levels:
    """Invert integer `levels` within the range of `bit_depth` or of their type, and real ones within 0 to 1."""
    if levels.dtype.kind == "f":
        return 1 - levels
    return ~levels if bit_depth is None else (2**bit_depth - 1) - levels


def _unpremultiply_alpha(levels: Levels, alpha: Levels) -> Levels:
    """Divide `levels` by their [H, W] 8-bit `alpha`, which turns associated alpha into straight alpha."""
    opacity = np.maximum(alpha if levels.ndim == 2 else alpha[..., None], 1)
    straight_levels = levels * np.float32(255) / opacity
    if levels.dtype.kind != "f":
        straight_levels = straight_levels.clip(max=np.iinfo(levels.dtype).max)
    return np.asarray(straight_levels, levels.dtype)
