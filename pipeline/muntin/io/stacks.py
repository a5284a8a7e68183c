"""Files that hold several images: TIFF stacks and animations. Each image is called a page."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from itertools import count
from typing import NamedTuple

from muntin.io.images import MAX_PIXELS, Pixels, open_image_file
from muntin.io.pixel_mapping import LevelRange, PixelMapping
from muntin.io.rasters import Raster, ReadWarning
from muntin.utils.errors import MuntinError
from muntin.utils.types import PathLike


class Page(NamedTuple):
    """One decoded image of a file."""

    number: int | None
    """From 0, or None in a file of one image."""
    pixels: Pixels
    notes: Sequence[ReadWarning] = ()


def read_pages(
    file: PathLike | bytes, mapping: PixelMapping | LevelRange, max_pixels: int = MAX_PIXELS
) -> Generator[Page]:
    """Decode each page of `file` in turn, to 8-bit RGB under `mapping`. A page over `max_pixels` raises."""
    pixel_mapping = mapping if isinstance(mapping, PixelMapping) else PixelMapping(mapping)

    def convert_raster(number: int | None, raster: Raster) -> Page:
        return Page(number, raster.to_pixels(pixel_mapping), raster.list_notes(pixel_mapping))

    return _decode_pages(file, max_pixels, convert_raster)


def read_page_rasters(file: PathLike) -> Generator[tuple[int | None, Raster]]:
    """Yield the number and the raster of each page of `file`. Unlike `read_pages`, keep the bit depth and bands."""
    return _decode_pages(file, MAX_PIXELS, lambda number, raster: (number, raster))


def read_first_page(file: PathLike | bytes, mapping: PixelMapping, max_pixels: int = MAX_PIXELS) -> Page:
    """Decode only the first page of `file`, as `read_pages` does."""
    with closing(read_pages(file, mapping, max_pixels)) as pages:
        return next(pages)


def is_stack(file: PathLike) -> bool:
    """Return whether `file` has several pages. An unreadable file gives False, and reading it raises the cause."""
    try:
        with open_image_file(file) as image_file:
            return image_file.seek_next_page()
    except MuntinError:
        return False


def _decode_pages[T](
    file: PathLike | bytes, max_pixels: int, convert: Callable[[int | None, Raster], T]
) -> Generator[T]:
    """Yield `convert(page number, raster)` for each page of `file`. The number is None if there is only one."""
    with open_image_file(file, max_pixels) as image_file:
        first_raster = image_file.read_raster()
        has_next_page = image_file.seek_next_page()
        yield convert(0 if has_next_page else None, first_raster)
        del first_raster  # The generator would keep it in memory.
        for number in count(1):
            if not has_next_page:
                return
            image_file.check_size(max_pixels)  # A later page may be larger than the first.
            yield convert(number, image_file.read_raster())
            has_next_page = image_file.seek_next_page()
