"""The image reader that both training and prediction use."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError
from PIL.ImageFile import ImageFile as PillowFile
from PIL.JpegImagePlugin import JpegImageFile

from muntin.io.decoders import IMAGE_FORMATS, open_with_pillow
from muntin.io.directories import find_files
from muntin.io.image_files import MAX_PIXELS as MAX_PIXELS
from muntin.io.image_files import ImageFile, PillowImageFile, check_image_size
from muntin.io.image_files import read_deep_levels as read_deep_levels
from muntin.io.jpeg import complete_jpeg
from muntin.io.pixel_mapping import LevelRange, PixelMapping
from muntin.io.rasters import Pixels as Pixels
from muntin.io.rasters import Raster, ReadWarning, create_raster
from muntin.utils.console import log_message
from muntin.utils.errors import InvalidArgumentError, MissingFileError, MuntinError, UnreadableImageError
from muntin.utils.types import PathLike

ImageSource = PathLike | bytes | Image.Image | NDArray[Any]

IMAGE_SUFFIXES = {".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".mpo", ".png", ".tif", ".tiff", ".webp"}
IMAGE_SUFFIXES |= {".heic", ".heif", ".hif", ".pbm", ".pgm", ".pnm", ".ppm"}

PADDING = 128
"""The grey level of the padding in a network input."""

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_TRUNCATED_JPEG = ReadWarning("is truncated near its end, and is read without its last pixels.")
_MAX_ARRAY_BANDS_UNCHECKED = 4


def read_image(
    source: ImageSource, mapping: PixelMapping | LevelRange | None = None, max_pixels: int = MAX_PIXELS
) -> Pixels:
    """Return the upright RGB pixels of `source`: a path, a file's bytes, a Pillow image or an array.

    `mapping` is a task's or a model's `pixel_mapping`, or only the levels that become 0 and 255.
    """
    mapping = mapping if isinstance(mapping, PixelMapping) else PixelMapping(mapping)
    if not isinstance(source, str | os.PathLike | bytes):
        return read_raster(source, max_pixels).to_pixels(mapping)
    with open_image_file(source, max_pixels) as image_file:
        return image_file.read_raster().to_pixels(mapping)


def read_raster(source: ImageSource, max_pixels: int = MAX_PIXELS) -> Raster:
    """Return all bands of `source`, upright and at their stored bit depth."""
    if isinstance(source, np.ndarray):
        check_image_size(source.shape[:2], max_pixels)
        return _convert_array(source)
    if isinstance(source, Image.Image):
        image_file = _wrap_pillow_image(source)
        image_file.check_size(max_pixels)
        return image_file.read_raster()
    if not isinstance(source, str | os.PathLike | bytes):
        raise InvalidArgumentError(
            f"An image must be a path, a file's bytes, a Pillow image or a NumPy array, got {type(source).__name__}.",
            parameter="image",
        )
    with open_image_file(source, max_pixels) as image_file:
        return image_file.read_raster()


def is_image_batch(images: object) -> bool:
    """Return whether `images` is a list, an iterator or an [N, H, W, C] array, and not a single image."""
    return images.ndim == 4 if isinstance(images, np.ndarray) else isinstance(images, list | tuple | Iterator)


@contextmanager
def open_image_file(file: PathLike | bytes, max_pixels: int = MAX_PIXELS) -> Iterator[ImageFile]:
    """Open `file` at its first page, without decoding it. Any error within the block names the file."""
    with _open_content(file) as content:
        image_file = _open_decoder(content, max_pixels)
        image_file.check_size(max_pixels)
        yield image_file


@contextmanager
def open_image(file: PathLike | bytes, max_pixels: int = MAX_PIXELS) -> Iterator[Image.Image]:
    """Open `file` as a Pillow image. Prefer `open_image_file`: Pillow refuses or misreads scientific TIFF files."""
    with _open_content(file) as content:
        _open_decoder(content, max_pixels).check_size(max_pixels)
        yield open_with_pillow(content)


def read_upright_size(file: PathLike) -> tuple[int, int]:
    """Return the width and height of the image `file`, after its EXIF orientation is applied."""
    with open_image_file(file) as image_file:
        return image_file.stored_size[::-1] if image_file.orientation > 4 else image_file.stored_size


def find_images(inputs: Iterable[PathLike], on_problem: Callable[[str], object] = log_message) -> Iterator[Path]:
    """Yield each file of `inputs`, and the images under each directory of `inputs` in name order.

    Skipped files are logged. `on_problem` gets a message for each unreadable directory and broken link.
    """
    for path in map(Path, inputs):
        if not path.is_dir():
            yield path
            continue
        files = find_files(path, IMAGE_SUFFIXES, on_problem)
        if not files:
            raise MissingFileError(f"{path}: holds no images ({' '.join(sorted(IMAGE_SUFFIXES))}).", path=path)
        yield from map(Path, files)


@contextmanager
def _open_content(file: PathLike | bytes) -> Iterator[IO[bytes]]:
    """Open `file` as a seekable binary stream, and raise any error of the block as a `MuntinError` that names it."""
    path = None if isinstance(file, bytes) else file
    name = "upload" if path is None else path
    try:
        with BytesIO(file) if isinstance(file, bytes) else Path(file).open("rb") as content:
            yield content if content.seekable() else BytesIO(content.read())
    except UnidentifiedImageError as error:
        message = f"{name}: not an image in a known format ({', '.join(IMAGE_FORMATS)})."
        raise UnreadableImageError(message, path=path) from error
    except MuntinError as error:
        if isinstance(error, UnreadableImageError):
            error.path = path
        raise error.with_prefix(f"{name}: cannot be read as an image: ") from error
    except Exception as error:  # On a damaged file, the decoders raise errors of many types.
        reason = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise UnreadableImageError(f"{name}: cannot be read as an image: {reason}.", path=path) from error


def _open_decoder(content: IO[bytes], max_pixels: int) -> ImageFile:
    """Open `content` with the decoder of its format. A truncated JPEG of up to `max_pixels` is completed."""
    if content.read(4) in _TIFF_SIGNATURES:
        from muntin.io.tiff import TiffImageFile

        return TiffImageFile(content)
    image = open_with_pillow(content)
    if isinstance(image, JpegImageFile):
        check_image_size(image.size, max_pixels)  # Completing decodes it.
        completed = complete_jpeg(image)
        return PillowImageFile(image) if completed is None else PillowImageFile(completed, (_TRUNCATED_JPEG,))
    image.seek(0)  # A HEIC file opens at its primary image.
    return PillowImageFile(image)


def _wrap_pillow_image(image: Image.Image) -> ImageFile:
    """Return `image` as an `ImageFile`. A TIFF that Pillow has not decoded yet is read from its file instead."""
    if isinstance(image, PillowFile) and image.format == "TIFF" and image.fp and image.tile:
        from muntin.io.tiff import TiffImageFile

        return TiffImageFile(image.fp, image.tell())
    return PillowImageFile(image)


def _convert_array(array: NDArray[Any]) -> Raster:
    """Return the [H, W] or [H, W, bands] `array` as a raster, or raise if it has another layout or no real type."""
    band_count = array.shape[2] if array.ndim == 3 else 1
    is_channels_first = band_count > _MAX_ARRAY_BANDS_UNCHECKED and band_count > len(array)
    if array.ndim not in (2, 3) or array.size == 0 or is_channels_first:
        raise InvalidArgumentError(
            f"An image array must be [H, W] or [H, W, bands], got {list(array.shape)}.", parameter="image"
        )
    if array.dtype.kind not in "uif":
        raise InvalidArgumentError(
            f"An image array must hold integers or real numbers, got {array.dtype}.", parameter="image"
        )
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    return create_raster(array, is_rgb=band_count == 4, may_end_in_alpha=band_count in (2, 4))
