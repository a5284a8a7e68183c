"""Encoding rotated boxes as Label Studio's rectangles.

A rectangle is x, y, width and height in percent of the image, and a clockwise rotation about (x, y) in degrees. Any of
the four corners can be that origin. The validator rejects a percentage above 100, and accepts a negative one.
"""

from itertools import product
from pathlib import Path

import numpy as np

from muntin.data import LabelledImage, log_message
from muntin.structures import Array
from muntin_plugins.rotated import CORNERS, RotatedBox
from muntin_plugins.writers.records import replace_field

_MAX_PERCENT = 100
_SCALE_STEP_COUNT = 50
_CORNER_SIGNS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])


def encode_rectangle(corners: Array, image_size: tuple[int, int]) -> dict[str, float]:
    """Return the rectangle with the [4, 2] `corners`, from the first valid origin, preferably one inside the image."""
    encodings = _compute_encodings(corners, image_size)
    is_inside = (encodings[:, :2] >= 0).all(-1)
    preferences = 2 * _is_valid_encoding(encodings) + is_inside
    best_encoding = encodings[preferences.argmax()].tolist()
    return dict(zip(("x", "y", "width", "height", "rotation"), best_encoding, strict=True))


def shorten_unencodable_boxes(images: list[LabelledImage]) -> list[LabelledImage]:
    """Return `images` with each rotated box that has no valid encoding shortened, and log how many there were."""
    adjusted_images = []
    affected_paths: list[Path] = []
    for image in images:
        if CORNERS not in image.objects.fields or not image.size:
            adjusted_images.append(image)
            continue
        corners = image.objects.fields[CORNERS].copy()
        for index in np.flatnonzero(~_is_encodable(corners, image.size)):
            corners[index] = _shorten_box(corners[index], image.size)
            affected_paths.append(image.path)
        adjusted_images.append(replace_field(image, CORNERS, corners))
    if affected_paths:
        log_message(
            f"Label Studio rejects a position or a side above 100% of the image's, so {len(affected_paths)} rotated "
            f"boxes are shortened, such as one in {affected_paths[0]}. To keep them whole, use cvat or coco."
        )
    return adjusted_images


def _compute_encodings(corners: Array, image_size: tuple[int, int]) -> Array:
    """Convert [..., 4, 2] `corners` to [..., 4, 5] rectangles, one with each corner as the origin."""
    origins = corners.astype(float) @ [1, 1j]
    next_edges = np.roll(origins, -1, -1) - origins
    previous_edges = np.roll(origins, 1, -1) - origins
    is_clockwise = (previous_edges * next_edges.conjugate()).imag >= 0
    width_edges = np.where(is_clockwise, next_edges, previous_edges)
    height_edges = np.where(is_clockwise, previous_edges, next_edges)
    pixels = np.stack([origins.real, origins.imag, abs(width_edges), abs(height_edges)], -1)
    percentages = 100 * pixels / (*image_size, *image_size)
    degrees = np.angle(width_edges, deg=True)[..., None]
    return np.concatenate([percentages.round(5), degrees.round(5) % 360], -1)


def _is_valid_encoding(encodings: Array) -> Array:
    """Return [...]: whether the validator accepts each of the [..., 5] `encodings`."""
    is_valid: Array = (encodings[..., :4] <= _MAX_PERCENT).all(-1)
    return is_valid


def _is_encodable(corners: Array, image_size: tuple[int, int]) -> Array:
    """Return [n]: whether each box of the [n, 4, 2] `corners` has a valid encoding."""
    return np.asarray(_is_valid_encoding(_compute_encodings(corners, image_size)).any(-1))


def _shorten_box(corners: Array, image_size: tuple[int, int]) -> Array:
    """Crop the [4, 2] `corners` to the image, and return the largest encodable box with that centre and angle."""
    (cropped,), _ = RotatedBox().crop(corners[None], (0, 0, *image_size))
    centre = cropped.mean(axis=0).clip(0, image_size)
    half_edges = np.stack([cropped[1] - cropped[0], cropped[3] - cropped[0]]) / 2
    scales = np.array(list(product(np.linspace(0, 1, _SCALE_STEP_COUNT + 1), repeat=2)))
    candidates: Array = (centre + (_CORNER_SIGNS * scales[:, None]) @ half_edges).astype(np.float32)
    relative_areas = np.where(_is_encodable(candidates, image_size), scales.prod(axis=1), -1)
    largest: Array = candidates[relative_areas.argmax()]
    return largest
