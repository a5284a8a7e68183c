"""Choosing an image file's decoder, independently of the host program's Pillow settings."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from threading import Lock
from typing import IO

from PIL import Image, UnidentifiedImageError
from PIL.ImageFile import ImageFile

from muntin.utils.errors import report_missing_extra

# Pillow supports many more formats, one of them by running Ghostscript on the file.
_PILLOW_PLUGINS = ("Jpeg", "Png", "WebP", "Tiff", "Bmp", "Gif", "Ppm", "Avif")
IMAGE_FORMATS = (*map(str.upper, _PILLOW_PLUGINS), "HEIC")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
# These allocate the image before its size can be checked, so Pillow's limit stays in force for them.
_PLUGINS_THAT_ALLOCATE_ON_OPEN = ("WebP", "Gif")

_pixel_limit_lock = Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_pixel_limit_lock.acquire,
        after_in_parent=_pixel_limit_lock.release,
        after_in_child=_pixel_limit_lock.release,
    )


@contextmanager
def set_pillow_pixel_limit(*, is_disabled: bool) -> Iterator[None]:
    """Hold the lock on Pillow's pixel limit, and disable the limit meanwhile if `is_disabled`.

    That limit is far below muntin's and is global to the process, so keep the block short.
    """
    with _pixel_limit_lock:
        host_limit = Image.MAX_IMAGE_PIXELS
        Image.MAX_IMAGE_PIXELS = None if is_disabled else host_limit
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = host_limit


def open_with_pillow(file: IO[bytes]) -> ImageFile:
    """Open `file` like `Image.open`, but only in `IMAGE_FORMATS`. The caller must check the size before decoding."""
    file.seek(0)
    header = file.read(16)
    for plugin in _PILLOW_PLUGINS:
        import_module(f"PIL.{plugin}ImagePlugin")
        open_file, accepts_header = Image.OPEN[plugin.upper()]
        if accepts_header and accepts_header(header) is True:
            file.seek(0)
            can_check_size = plugin not in _PLUGINS_THAT_ALLOCATE_ON_OPEN
            # Pillow raises SyntaxError for a file of another format.
            with set_pillow_pixel_limit(is_disabled=can_check_size), suppress(SyntaxError):
                return open_file(file, "")
    if header[4:8] != b"ftyp" or header[8:12] not in _HEIF_BRANDS:
        raise UnidentifiedImageError
    with report_missing_extra("HEIC"):
        from pillow_heif import HeifImageFile
    file.seek(0)
    return HeifImageFile(file)
