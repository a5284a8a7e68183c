"""Writing PNG files at the pixels' own bit depth."""

import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_RGB_COLOUR_TYPE = 2


def write_png(levels: NDArray[Any], path: Path) -> None:
    """Write `levels`, which is [H, W] or [H, W, 3] of uint8 or uint16, to `path`."""
    if levels.dtype == np.uint8 or levels.ndim == 2:
        Image.fromarray(levels).save(path, "PNG")
        return
    # Pillow has no mode for 16-bit colour.
    height, width = levels.shape[:2]
    row_bytes = levels.astype(">u2", order="C").view(np.uint8).reshape(height, -1)
    rows = np.pad(row_bytes, [(0, 0), (1, 0)])  # Each row starts with its filter type, 0.
    header = struct.pack(">IIBBBBB", width, height, 16, _RGB_COLOUR_TYPE, 0, 0, 0)
    chunks = [(b"IHDR", header), (b"IDAT", zlib.compress(rows.tobytes())), (b"IEND", b"")]
    path.write_bytes(_SIGNATURE + b"".join(_encode_chunk(chunk_type, content) for chunk_type, content in chunks))


def _encode_chunk(chunk_type: bytes, content: bytes) -> bytes:
    """Return a PNG chunk: the length of `content`, `chunk_type`, `content` and their checksum."""
    checksum = zlib.crc32(chunk_type + content)
    return struct.pack(">I", len(content)) + chunk_type + content + struct.pack(">I", checksum)
