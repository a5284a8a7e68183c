"""Comparing the grey thumbnails of image identities. Each is a row of `THUMBNAIL_SIDE ** 2` levels."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from muntin.data.image_record import THUMBNAIL_SIDE, ImageIdentity
from muntin.data.nearest_neighbours import IndexArray

# Resizing and recompression change a thumbnail's pixel by up to this many grey levels, plus a fraction of the range
# of the pixels around it.
_LEVEL_TOLERANCE = 4.0
_EDGE_TOLERANCE = 0.15
_MIN_CONTRAST = 1.5  # The standard deviation below which rounding dominates a thumbnail.
_FREQUENCY_COUNT = 6


def stack_thumbnails(identities: Iterable[ImageIdentity]) -> NDArray[np.uint8]:
    """Return the thumbnails of `identities` as an [n, pixels] array."""
    content = b"".join(identity.thumbnail for identity in identities)
    return np.frombuffer(content, np.uint8).reshape(-1, THUMBNAIL_SIDE**2)


def normalise_thumbnails(thumbnails: NDArray[np.uint8]) -> NDArray[Any]:
    """Return `thumbnails` with zero mean and unit length, so that a dot product is a correlation at any exposure."""
    vectors = thumbnails.astype(np.float32)
    vectors -= vectors.mean(axis=1, keepdims=True)
    vectors /= np.sqrt(np.einsum("ij,ij->i", vectors, vectors)).clip(min=1e-6)[:, None]
    return vectors


def compare_thumbnails(first: NDArray[np.uint8], second: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Return, for each row of `first` and `second`, whether all pixels agree within the tolerance at equal exposure."""
    contrasts = np.array([first.std(axis=1, dtype=np.float32), second.std(axis=1, dtype=np.float32)])
    scale = THUMBNAIL_SIDE * contrasts.mean(axis=0)[:, None]
    differences = abs(scale * normalise_thumbnails(first) - scale * normalise_thumbnails(second))
    edge_strengths = np.minimum(_compute_local_range(first), _compute_local_range(second))
    is_within_tolerance = differences <= _LEVEL_TOLERANCE + _EDGE_TOLERANCE * edge_strengths
    has_contrast = contrasts.min(axis=0) >= _MIN_CONTRAST
    return np.asarray(is_within_tolerance.all(axis=1) & has_contrast)


@cache
def get_flip_permutations() -> IndexArray:
    """Return [8, pixels]: the permutation for each symmetry of a square, starting with the identity."""
    grid = np.arange(THUMBNAIL_SIDE**2).reshape(THUMBNAIL_SIDE, THUMBNAIL_SIDE)
    return np.array([np.rot90(start, turns).ravel() for start in (grid, grid.T) for turns in range(4)])


def compute_flip_invariants(thumbnails: NDArray[np.uint8]) -> NDArray[Any]:
    """Return low-frequency DCT features of `thumbnails` that no flip or rotation by 90 degrees changes."""
    positions = (np.arange(THUMBNAIL_SIDE, dtype=np.float32) + 0.5) / THUMBNAIL_SIDE
    basis = np.cos(np.pi * np.arange(_FREQUENCY_COUNT, dtype=np.float32)[:, None] * positions)
    basis /= np.linalg.norm(basis, axis=1, keepdims=True)
    squares = normalise_thumbnails(thumbnails).reshape(-1, THUMBNAIL_SIDE, THUMBNAIL_SIDE)
    magnitudes = abs(basis @ squares @ basis.T)
    transposed = magnitudes.transpose(0, 2, 1)
    features = np.triu(magnitudes + transposed) + np.tril(abs(magnitudes - transposed), -1)
    return np.asarray(features).reshape(len(thumbnails), -1)


def _compute_local_range(thumbnails: NDArray[np.uint8]) -> NDArray[Any]:
    """Return, for each pixel of `thumbnails`, the range of its level and those of its four neighbours."""
    squares = thumbnails.reshape(-1, THUMBNAIL_SIDE, THUMBNAIL_SIDE)
    padded = np.pad(squares, [(0, 0), (1, 1), (1, 1)], "edge")
    neighbourhood = [
        padded[:, 1:-1, 1:-1],
        padded[:, :-2, 1:-1],
        padded[:, 2:, 1:-1],
        padded[:, 1:-1, :-2],
        padded[:, 1:-1, 2:],
    ]
    return np.asarray(np.ptp(neighbourhood, axis=0), np.float32).reshape(thumbnails.shape)
