"""An opened image file, the limits on its size, and the decoding of every format but TIFF."""

import math
import re
import sys
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image
from PIL.ImageFile import ImageFile as PillowFile

from muntin.io.decoders import open_with_pillow, set_pillow_pixel_limit
from muntin.io.errors import ImageTooLargeError
from muntin.io.pixel_mapping import COLOUR_BAND_COUNT, FULL_16_BIT_RANGE, Levels
from muntin.io.rasters import Pixels, Raster, ReadWarning, composite_over_white, create_raster
from muntin.utils.errors import report_missing_extra

MAX_PIXELS = 250_000_000
MAX_BYTES_PER_PIXEL = 8
"""The size of a 16-bit RGBA pixel. An image with larger pixels has a proportionally lower pixel limit."""
_MAX_SIDE = 250_000  # Resizing takes some hundred bytes for each line, however short the line is.
_PIXELS_PER_STRIP = 2**18

_TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class ImageFile(ABC):
    """An opened image file, positioned at one page that is not decoded yet."""

    format: str
    stored_size: tuple[int, int]
    """The width and height before the orientation is applied."""
    band_count = COLOUR_BAND_COUNT
    """Only a TIFF has bands to choose from."""
    bytes_per_pixel = 4
    notes: tuple[ReadWarning, ...] = ()

    def check_size(self, max_pixels: int) -> None:
        """Raise `ImageTooLargeError` if the page has over `max_pixels` pixels, or exceeds another size limit."""
        check_image_size(self.stored_size, max_pixels, self.bytes_per_pixel)

    @property
    @abstractmethod
    def orientation(self) -> int:
        """The EXIF orientation, 1 to 8."""

    @abstractmethod
    def read_raster(self) -> Raster:
        """Decode the current page, upright and at its stored bit depth."""

    @abstractmethod
    def seek_next_page(self) -> bool:
        """Advance to the next page, and return whether there is one. Previews and masks are skipped."""


class PillowImageFile(ImageFile):
    """An image that Pillow decodes."""

    def __init__(self, image: Image.Image, notes: tuple[ReadWarning, ...] = ()) -> None:
        self.image = image
        self.notes = notes
        self.format = str(image.format)
        self.stored_size = image.size

    @property
    def orientation(self) -> int:
        """The EXIF orientation. Call `read_raster` first: this decodes a PNG, which then loses 16-bit colour."""
        return get_orientation(self.image)

    def read_raster(self) -> Raster:
        image = self.image
        if image.mode == "F" or image.mode.startswith("I"):
            levels = np.asarray(_load_upright(image))
            is_16_bit = image.mode.startswith("I;16") or (image.format == "PPM" and image.mode == "I")
            return Raster(levels.astype(np.uint16, copy=False) if is_16_bit else levels)
        colour_levels = _read_16_bit_colour(image)
        if colour_levels is not None:
            return create_raster(colour_levels, is_rgb=True, may_end_in_alpha=image.mode == "RGBA")
        grey_levels = _read_16_bit_grey_and_alpha(image)
        if grey_levels is not None:
            return create_raster(grey_levels, is_rgb=False, may_end_in_alpha=True)
        if image.mode == "RGBA" and image.format in ("TIFF", None):  # The fourth band may be a measurement.
            return create_raster(np.asarray(_load_upright(image)), is_rgb=True, may_end_in_alpha=True)
        return Raster(convert_to_rgb(image), notes=self.notes)

    def seek_next_page(self) -> bool:
        if self.format == "MPO" or not getattr(self.image, "is_animated", False):
            return False
        try:
            self.image.seek(self.image.tell() + 1)
        except EOFError:
            return False
        self.stored_size = self.image.size
        return True


def check_image_size(sides: tuple[int, ...], max_pixels: int, bytes_per_pixel: int = 4) -> None:
    """Raise `ImageTooLargeError` if an image with these `sides` exceeds `max_pixels`, or the side or byte limit."""
    long_side = max(sides, default=0)
    if long_side > _MAX_SIDE:
        message = f"A side of {long_side:,} pixels is over the limit of {_MAX_SIDE:,}. Split the image."
        raise ImageTooLargeError(message, size=long_side, limit=_MAX_SIDE)
    pixel_count = math.prod(sides)
    if pixel_count > max_pixels:
        message = f"{pixel_count / 1e6:.3g} megapixels are over the limit of {max_pixels / 1e6:.3g}. Shrink it"
        if pixel_count <= MAX_PIXELS:
            message += ", or export the model with --window tiled"
        raise ImageTooLargeError(f"{message}.", size=pixel_count, limit=max_pixels)
    byte_count = pixel_count * bytes_per_pixel
    max_bytes = MAX_PIXELS * MAX_BYTES_PER_PIXEL
    if byte_count > max_bytes:
        message = f"Its bands take {byte_count / 1e9:.3g} GB, over the limit of {max_bytes / 1e9:g}. Split the image."
        raise ImageTooLargeError(message, size=byte_count, limit=max_bytes)


def get_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation of `image`, from 1 to 8."""
    return normalise_orientation(image.getexif().get(ExifTags.Base.Orientation))


def normalise_orientation(value: Any) -> int:
    """Return the EXIF orientation `value` as an integer, or 1 (upright) if it is invalid or absent."""
    return int(value) if value in _TRANSPOSE_BY_ORIENTATION else 1


def apply_orientation(image: Image.Image, exif_orientation: int) -> Image.Image:
    """Return `image`, which is stored in `exif_orientation`, rotated and flipped to be upright."""
    transpose = _TRANSPOSE_BY_ORIENTATION.get(exif_orientation)
    return image if transpose is None else image.transpose(transpose)


def orient_levels(levels: Levels, exif_orientation: int) -> Levels:
    """Return an upright view of [H, W, ...] `levels`, which are stored in `exif_orientation`."""
    if exif_orientation > 4:
        levels = levels.swapaxes(0, 1)
    row_step = -1 if exif_orientation in (3, 4, 7, 8) else 1
    column_step = -1 if exif_orientation in (2, 3, 6, 7) else 1
    return levels[::row_step, ::column_step]


def read_deep_levels(image: Image.Image) -> NDArray[np.uint16] | None:
    """Return the upright levels of `image` without alpha, or None if it has only 8 bits."""
    if image.mode.startswith("I"):
        return np.asarray(_load_upright(image)).clip(*FULL_16_BIT_RANGE).astype(np.uint16)
    levels = _read_16_bit_colour(image)
    return None if levels is None else levels[..., :3]


def convert_to_rgb(image: Image.Image) -> Pixels:
    """Return the upright RGB pixels of the 8-bit `image`, composited over white."""
    image = _load_upright(image)
    if image.has_transparency_data:
        image = composite_over_white(image)
    # A crop is subject to Pillow's limit, which another thread may have disabled for the moment.
    with set_pillow_pixel_limit(is_disabled=False):
        pixels_per_strip = min(_PIXELS_PER_STRIP, Image.MAX_IMAGE_PIXELS or MAX_PIXELS)
    rows_per_strip = max(1, pixels_per_strip // image.width)
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    # Converting a large image at once would copy it twice, with poor cache locality.
    for top in range(0, image.height, rows_per_strip):
        bottom = min(top + rows_per_strip, image.height)
        strip = image.crop((0, top, image.width, bottom))
        pixels[top:bottom] = np.asarray(strip if strip.mode == "RGB" else strip.convert("RGB"))
    return pixels


def _read_16_bit_colour(image: Image.Image) -> NDArray[np.uint16] | None:
    """Return the upright levels of `image` if it is an undecoded 16-bit RGB or RGBA file, or else None."""
    if not (isinstance(image, PillowFile) and image.fp and any(map(_has_16_bit_colour, image.tile))):
        return None
    # Pillow keeps only the high byte of each level. Given the opposite byte order, it keeps the low byte.
    byte_planes = []
    for is_swapped in (False, True):
        reopened = open_with_pillow(image.fp)
        reopened.seek(image.tell())
        if is_swapped:
            reopened.tile = [_swap_byte_order(tile) for tile in reopened.tile]
        byte_planes.append(np.asarray(_load_upright(reopened), np.uint16))
    high_bytes, low_bytes = byte_planes
    levels: NDArray[np.uint16] = 256 * high_bytes + low_bytes
    return levels


def _read_16_bit_grey_and_alpha(image: Image.Image) -> Levels | None:
    """Return the upright levels of `image` if it is an undecoded 16-bit PNG of grey and alpha, or else None.

    Pillow keeps only the high bytes of such a file.
    """
    if not (isinstance(image, PillowFile) and image.fp and image.tile and image.tile[0].args == "LA;16B"):
        return None
    with report_missing_extra("A 16-bit PNG of grey and alpha"):
        from imagecodecs import png_decode

    image.fp.seek(0)
    return orient_levels(png_decode(image.fp.read()), get_orientation(image))


def _load_upright(image: Image.Image) -> Image.Image:
    """Decode `image`, and apply its EXIF orientation."""
    if image.format == "AVIF":  # Its decoder stops at half of Pillow's limit.
        with set_pillow_pixel_limit(is_disabled=True):
            image.load()
    image.load()  # Pillow applies a TIFF's orientation as it loads, and then drops the tag.
    return apply_orientation(image, get_orientation(image))


def _has_16_bit_colour(tile: Any) -> bool:
    """Return whether Pillow's `tile` descriptor has a raw mode of 16-bit RGB."""
    raw_mode = tile.args[0] if isinstance(tile.args, tuple) else tile.args
    return bool(re.fullmatch(r"RGB[AX]?;16[BLN]", str(raw_mode)))


def _swap_byte_order(tile: Any) -> Any:
    """Return Pillow's `tile` descriptor with the opposite byte order in its raw mode."""
    raw_mode, *other_arguments = tile.args if isinstance(tile.args, tuple) else [tile.args]
    is_little_endian = raw_mode.endswith("L") or (raw_mode.endswith("N") and sys.byteorder == "little")
    swapped_mode = raw_mode[:-1] + ("B" if is_little_endian else "L")
    return tile._replace(args=(swapped_mode, *other_arguments))
