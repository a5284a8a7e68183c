"""Completing a JPEG file that lacks only its last bytes, as some files of public data sets do."""

import os
import re
from io import BytesIO

import numpy as np
from PIL.JpegImagePlugin import JpegImageFile

from muntin.io.decoders import open_with_pillow

_END_MARKER = b"\xff\xd9"
_HUFFMAN_TABLE_MARKER = b"\xff\xc4"
_SCAN_MARKER = b"\xff\xda"
_SCAN_HEADER_PATTERN = re.compile(rb"\xff\xda\x00[\x08\x0a\x0c\x0e]")  # The marker, and the length of the header.
_MISSING_BLOCK_LEVEL = 128
_MAX_MISSING_FRACTION = 0.01
# A few bytes encode many flat blocks, so a small image may lose a larger fraction.
_MAX_SMALL_IMAGE_MISSING_BLOCKS = 128
_MAX_SMALL_IMAGE_MISSING_FRACTION = 0.25


def complete_jpeg(image: JpegImageFile) -> JpegImageFile | None:
    """Reopen a slightly truncated `image` with an end marker. Return None if it is whole, or badly truncated."""
    file = image.fp
    assert file is not None
    data_offset = file.tell()  # Opening reads up to the first scan's data.
    file.seek(-len(_END_MARKER), os.SEEK_END)
    content = b""
    if file.read() != _END_MARKER:
        file.seek(0)
        content = file.read()
    file.seek(data_offset)
    if not content or content.find(_END_MARKER, data_offset) >= 0:  # Cameras append data after the marker.
        return None
    content = _remove_partial_header(content, data_offset) + _END_MARKER
    if "progressive" in image.info:
        # The last scan of a flat component takes only a few bytes, so it may be missing entirely.
        min_component_count = max(1, len(image.getbands()) - 1)
        is_usable = _count_finished_components(content[data_offset:]) >= min_component_count
    else:
        is_usable = _has_enough_blocks(_open_jpeg(content))
    return _open_jpeg(content) if is_usable else None


def _remove_partial_header(content: bytes, data_offset: int) -> bytes:
    """Drop the end of `content` if it stops within a Huffman table or a scan header after `data_offset`."""
    offset = max(content.rfind(marker, data_offset) for marker in (_HUFFMAN_TABLE_MARKER, _SCAN_MARKER))
    if offset < 0:
        return content
    length_field = content[offset + 2 : offset + 4]
    is_partial = len(length_field) < 2 or offset + 2 + int.from_bytes(length_field) > len(content)
    return content[:offset] if is_partial else content


def _open_jpeg(content: bytes) -> JpegImageFile:
    image = open_with_pillow(BytesIO(content))
    assert isinstance(image, JpegImageFile)
    return image


def _count_finished_components(scans: bytes) -> int:
    """Count the components whose last scan, that of the lowest bit of the highest frequency, starts in `scans`."""
    components = set()
    for match in _SCAN_HEADER_PATTERN.finditer(scans):
        header_length = match[0][-1] - 2  # The stored length includes its own two bytes.
        header = scans[match.end() : match.end() + header_length]
        if len(header) != 6:  # Only a scan of one component holds high frequencies.
            continue
        _, component, _, _, last_coefficient, bit_positions = header
        if last_coefficient == 63 and bit_positions & 0x0F == 0:
            components.add(component)
    return len(components)


def _has_enough_blocks(image: JpegImageFile) -> bool:
    """Return whether the blocks missing from the end of the baseline JPEG `image` are within the limits."""
    # At an eighth of the size each block is one pixel. The decoder fills all missing blocks with one level.
    image.draft("L", (1, 1))
    blocks = np.asarray(image.convert("L"))
    is_blank = blocks == (blocks[-1, -1] if image.mode == "CMYK" else _MISSING_BLOCK_LEVEL)
    is_blank_to_row_end = np.logical_and.accumulate(is_blank[::-1, ::-1], axis=1)
    missing_count = np.logical_and.accumulate(is_blank_to_row_end, axis=0).sum()
    small_image_limit = min(_MAX_SMALL_IMAGE_MISSING_BLOCKS, _MAX_SMALL_IMAGE_MISSING_FRACTION * blocks.size)
    return bool(missing_count <= max(_MAX_MISSING_FRACTION * blocks.size, small_image_limit))
