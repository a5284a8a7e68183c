"""Reading the image records of format version 1. Released files store these hashes, so none of them may change."""

import re
import zlib
from base64 import b64decode
from functools import cache
from hashlib import sha256, shake_128
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from muntin.io.image_files import convert_to_rgb, read_deep_levels
from muntin.io.images import open_image, read_image
from muntin.io.pixel_mapping import compute_image_range
from muntin.utils.errors import MuntinError

LegacySource = Path | NDArray[Any]
"""An image's file, or its levels. A file is decoded as version 1 did: by Pillow, even where that misreads a TIFF."""

_FILTER_BITS = 2**23
_BITS_PER_KEY = 8
_THUMBNAIL_SIDE = 16
_HASH_COUNT = 3
_BITS_PER_HASH = 256
_MIN_CONTRAST = 4.0


class LegacyFilter:
    """A Bloom filter of the training images' file digests, pixel digests and perceptual hashes."""

    def __init__(self, text: str) -> None:
        """Parse the stored `text`. Raise `ValueError` or `zlib.error` if it is malformed."""
        self.text = text
        content = zlib.decompressobj().decompress(b64decode(text), _FILTER_BITS // 8)
        self._bits = np.frombuffer(content, np.uint8).reshape(_FILTER_BITS // 8)

    def contains_image(self, source: LegacySource, file_digest: str, exact_only: bool) -> bool:
        """Test for the image `source`, whose `file_digest` may be empty. `exact_only` ignores perceptual hashes."""
        if file_digest and self._contains_key(file_digest.encode()):
            return True
        levels = _read_legacy_levels(source, is_draft=False)
        if levels is None:
            return False
        digest = sha256(repr(levels.shape).encode())
        digest.update(np.ascontiguousarray(levels, levels.dtype.newbyteorder("<")).data)
        if self._contains_key(digest.digest()):
            return True
        if exact_only or levels.dtype != np.uint8:
            return False
        return any(map(self._contains_key, _compute_simhashes(levels)))

    def _contains_key(self, key: bytes) -> bool:
        positions = np.frombuffer(shake_128(key).digest(4 * _BITS_PER_KEY), "<u4") % _FILTER_BITS
        return bool((self._bits[positions // 8] & (1 << positions % 8)).all())


def is_legacy_digest(key: str) -> bool:
    """Test whether `key` has the form of a result of `compute_legacy_digest`."""
    return re.fullmatch("[0-9a-f]{10}", key) is not None


def compute_legacy_digest(source: LegacySource) -> str:
    """Return the digest of `source` by which version 1 listed the images that chose the thresholds."""
    return sha256(compute_legacy_thumbnail(source)).hexdigest()[:10]


def compute_legacy_thumbnail(source: LegacySource) -> bytes:
    """Return the 16x16 grey levels of `source`, or b"" for an image that version 1 could not read."""
    levels = _read_legacy_levels(source, is_draft=True)
    if levels is None:
        return b""
    if levels.dtype == np.uint16:
        low, high = compute_image_range(levels)
        levels = read_image(levels, (low, high + 1))
    thumbnail = Image.fromarray(levels).resize(
        (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE), Image.Resampling.BILINEAR, reducing_gap=3
    )
    return thumbnail.convert("L").tobytes()


def _read_legacy_levels(source: LegacySource, is_draft: bool) -> NDArray[Any] | None:
    """Decode `source`, a JPEG at a reduced size if `is_draft`. Return None if version 1 could not read it."""
    if not isinstance(source, Path):
        is_supported = source.dtype in (np.uint8, np.uint16) and source.shape[2:] in ((), (3,))
        return source if is_supported else None
    try:
        with open_image(source) as image:
            deep_levels = read_deep_levels(image)
            if deep_levels is not None or image.mode == "F":
                return deep_levels
            if is_draft:
                image.draft(None, (64, 64))
            return convert_to_rgb(image)
    except MuntinError:
        return None


def _compute_simhashes(pixels: NDArray[Any]) -> list[bytes]:
    """Return the perceptual hashes of the 8-bit `pixels`, each prefixed by its index. A flat image has none."""
    grey = Image.fromarray(pixels).convert("L").convert("F")
    levels = np.asarray(grey.resize((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE), Image.Resampling.BILINEAR), float).ravel()
    if levels.std() < _MIN_CONTRAST:
        return []
    projections = np.einsum("bki,i->bk", _get_hyperplanes(), levels - levels.mean())
    hashes = np.packbits(projections > 0, axis=1)
    return [bytes([index, *hash_bytes]) for index, hash_bytes in enumerate(hashes.tolist())]


@cache
def _get_hyperplanes() -> NDArray[Any]:
    """Return [hashes, bits, pixels]: the fixed pseudo-random normals of the perceptual hashes."""
    content = shake_128(b"muntin").digest(_HASH_COUNT * _BITS_PER_HASH * _THUMBNAIL_SIDE**2)
    return np.frombuffer(content, np.uint8).reshape(_HASH_COUNT, _BITS_PER_HASH, -1) - 127.5
