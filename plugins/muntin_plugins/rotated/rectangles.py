"""NumPy functions on rectangles, each given as its [4, 2] corners in order around it."""

from collections.abc import Sequence

import numpy as np

from muntin.structures import Array
from muntin_plugins.rotated.polygons import compute_edges

CORNER_SIGNS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
"""The side of the centre on which each corner lies, along the rectangle's two axes."""

_MAX_UNIFORM_RESULTANT_LENGTH = 0.3

_Point = Sequence[float]


def describe_rectangles(corners: Array, long_side_first: bool = False) -> tuple[Array, Array, Array]:
    """Return the [n, 2] centres, [n, 2] sizes and [n] clockwise angles in degrees of [n, 4, 2] `corners`.

    The angle is that of the first side in the sizes. That is the side nearest to horizontal, with an angle in
    [-45, 45), or with `long_side_first` the longer side, with an angle in [-90, 90).
    """
    edges = corners[:, [1, 3]] - corners[:, :1]
    sizes = np.linalg.norm(edges, axis=-1)
    angles = (np.degrees(np.arctan2(edges[..., 1], edges[..., 0])) + 90) % 180 - 90
    is_swapped = sizes[:, 1] > sizes[:, 0] if long_side_first else (angles[:, 0] < -45) | (angles[:, 0] >= 45)
    sizes = np.where(is_swapped[:, None], sizes[:, ::-1], sizes)
    return corners.mean(axis=1), sizes, np.where(is_swapped, angles[:, 1], angles[:, 0])


def build_corners(centres: Array, sizes: Array, degrees: Array) -> Array:
    """Return the [n, 4, 2] corners of rectangles of [n, 2] `sizes`, rotated clockwise by `degrees` about `centres`."""
    upright_offsets = (CORNER_SIGNS * sizes[:, None] / 2) @ [1, 1j]
    offsets = upright_offsets * np.exp(1j * np.radians(degrees))[:, None]
    corners: Array = centres[:, None] + np.stack([offsets.real, offsets.imag], axis=-1)
    return corners


def compute_side_lengths(corners: Array) -> Array:
    """Return the [n, 2] lengths of the two edges at the first corner of each of the [n, 4, 2] `corners`."""
    lengths: Array = np.linalg.norm(np.stack(compute_edges(corners), 1), axis=-1)
    return lengths


def compute_long_axis_angles(corners: Array) -> Array:
    """Return the [n] angles in radians of the longer edges of the [n, 4, 2] `corners`."""
    first_edges, second_edges = (edges @ [1, 1j] for edges in compute_edges(corners))
    angles: Array = np.angle(np.where(abs(first_edges) > abs(second_edges), first_edges, second_edges))
    return angles


def has_uniform_orientation(corners: Array) -> bool:
    """Return whether the angles of the [n, 4, 2] `corners` are spread evenly, as under an overhead camera."""
    directions = np.exp(1j * compute_long_axis_angles(corners))
    # Twice the angle reveals one preferred axis, and four times the angle two perpendicular ones.
    return all(abs((directions**power).mean()) < _MAX_UNIFORM_RESULTANT_LENGTH for power in (2, 4))


def compute_min_area_rectangle(points: Sequence[_Point]) -> Array:
    """Return the [4, 2] corners of the smallest rectangle around `points`.

    One of its sides lies along an edge of their convex hull, so only those directions are tried.
    """
    hull = np.array(_compute_convex_hull(points), float) @ [1, 1j]
    directions = np.exp(1j * np.angle(hull - np.roll(hull, 1)))
    rotated_hulls = (hull / directions[:, None]).view(float).reshape(len(hull), -1, 2)
    minima, maxima = rotated_hulls.min(1), rotated_hulls.max(1)
    best_index = (maxima - minima).prod(1).argmin()
    upright_corners = np.where(CORNER_SIGNS < 0, minima[best_index], maxima[best_index])
    corners: Array = upright_corners @ [1, 1j] * directions[best_index]
    return corners.view(float).reshape(4, 2)


def _compute_convex_hull(points: Sequence[_Point]) -> list[_Point]:
    """Return the vertices of the convex hull of `points`, by Andrew's monotone chain. Each chain keeps both ends."""
    sorted_points = sorted(map(tuple, points))
    hull: list[_Point] = []
    for chain in (sorted_points, sorted_points[::-1]):
        chain_start = len(hull)
        for x, y in chain:
            while len(hull) >= chain_start + 2:
                (ax, ay), (bx, by) = hull[-2:]
                if (bx - ax) * (y - ay) > (by - ay) * (x - ax):
                    break
                hull.pop()
            hull.append((x, y))
    return hull
