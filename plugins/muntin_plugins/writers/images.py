"""Copying images into a data set's directory."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from io import BytesIO
from itertools import count
from pathlib import Path

from PIL import Image

from muntin import MuntinError
from muntin.data import open_image, read_deep_levels, read_image

_PORTABLE_SUFFIXES = {".avif", ".bmp", ".heic", ".heif", ".jpeg", ".jpg", ".mpo", ".png", ".tif", ".tiff", ".webp"}
_CONVERTED_FORMATS = ("GIF", "PPM", "HEIF")  # Ultralytics drops the first two, and downloads a decoder for the third.
_MAX_STEM_LENGTH = 60


def copy_image(image_path: Path, output_directory: Path, stem: str, suffix: str | None = None) -> str:
    """Copy an image in a format that training tools decode, and return the file name of the copy.

    Args:
        image_path: The source. If it does not exist, nothing is written, and the name is still returned.
        output_directory: The directory of the copy.
        stem: The stem of the copy.
        suffix: The suffix of the copy, whatever its format. By default it follows the format.
    """
    png_bytes = _convert_to_png(image_path)
    if png_bytes:
        file_name = stem + (suffix or ".png")
        (output_directory / file_name).write_bytes(png_bytes)
        return file_name
    default_suffix = image_path.suffix if image_path.suffix.lower() in _PORTABLE_SUFFIXES else ".jpg"
    file_name = stem + (suffix or default_suffix)
    if os.path.isfile(image_path):  # noqa: PTH113  # It also accepts names that are invalid.
        shutil.copyfile(image_path, output_directory / file_name)
    return file_name


def _convert_to_png(image_path: Path) -> bytes | None:
    """Encode the image at `image_path` as PNG if its format needs conversion, and otherwise return None."""
    # A damaged image has already been reported, and is copied unchanged.
    with suppress(MuntinError), open_image(image_path) as image:
        if image.format in _CONVERTED_FORMATS:
            levels = read_deep_levels(image)
            pixels = read_image(image) if levels is None else levels
            buffer = BytesIO()
            Image.fromarray(pixels).save(buffer, "PNG", compress_level=1)
            return buffer.getvalue()
    return None


def make_unique_stems(stems: Iterable[str]) -> Iterator[str]:
    """Yield a short, printable version of each of `stems`. They differ even on a case-insensitive file system."""
    used_stems: set[str] = set()
    numbers = count(2)
    for original in stems:
        printable = "".join(character if character.isprintable() else "_" for character in original)
        base = printable.lstrip(". ")[:_MAX_STEM_LENGTH].rstrip() or "image"
        stem = base
        while stem.casefold() in used_stems:
            stem = f"{base}-{next(numbers)}"
        used_stems.add(stem.casefold())
        yield stem
