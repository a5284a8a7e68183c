"""Exact overlaps of parallelograms, each given as its [..., 4, 2] corners.

The functions take NumPy arrays or tensors, are differentiable, and export to ONNX.
"""

from typing import Any

_EPSILON = 1e-6
_NEXT_CORNERS = [1, 2, 3, 0]


def compute_edges(corners: Any) -> tuple[Any, Any]:
    """Return the two [..., 2] edge vectors that start at the first of the [..., 4, 2] `corners`."""
    return corners[..., 1, :] - corners[..., 0, :], corners[..., 3, :] - corners[..., 0, :]


def compute_area(corners: Any) -> Any:
    """Return the [...] areas of the parallelograms with [..., 4, 2] `corners`."""
    return abs(_compute_cross_product(*compute_edges(corners)))


def compute_local_coordinates(corners: Any, points: Any) -> tuple[Any, Any]:
    """Return the [..., K] x and y of [..., K, 2] `points`, in the frame in which `corners` are the unit square."""
    x_axis, y_axis = (edge[..., None, :] for edge in compute_edges(corners))
    offsets = points - corners[..., :1, :]
    signed_area = _avoid_zero(_compute_cross_product(x_axis, y_axis))
    x = _compute_cross_product(offsets, y_axis) / signed_area
    y = _compute_cross_product(x_axis, offsets) / signed_area
    return x, y


def compute_intersection_area(first: Any, second: Any) -> Any:
    """Return the [...] areas that the parallelograms `first` and `second` have in common.

    In the frame of `second`, that is the integral of clamp(x) d clamp(y) around `first` (Green's theorem). No
    vertices are computed or sorted, so coinciding edges need no special case.
    """
    x, y = compute_local_coordinates(second, first)
    dx = x[..., _NEXT_CORNERS] - x
    dy = y[..., _NEXT_CORNERS] - y
    # The part of each edge that lies between y = 0 and y = 1.
    y_start = y.clip(0, 1)
    y_end = (y + dy).clip(0, 1)
    safe_dy = _avoid_zero(dy)
    x_start = x + dx * ((y_start - y) / safe_dy).clip(0, 1)
    x_end = x + dx * ((y_end - y) / safe_dy).clip(0, 1)
    # Along that part, clamp(x) is constant, then linear, then constant.
    x_span = _avoid_zero(x_end - x_start)
    start_weight = ((-x_start / x_span).clip(0, 1) + ((1 - x_start) / x_span).clip(0, 1)) / 2
    mean_x = start_weight * x_start.clip(0, 1) + (1 - start_weight) * x_end.clip(0, 1)
    return abs((mean_x * (y_end - y_start)).sum(-1)) * compute_area(second)


def compute_rotated_iou(first: Any, second: Any) -> Any:
    """Return the [...] IoUs of the parallelograms `first` and `second`, which broadcast."""
    intersection = compute_intersection_area(first, second)
    union = compute_area(first) + compute_area(second) - intersection
    return (intersection / (union + _EPSILON)).clip(0, 1)


def _compute_cross_product(first: Any, second: Any) -> Any:
    """Return the scalar cross product of the [..., 2] vectors `first` and `second`."""
    return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]


def _avoid_zero(values: Any) -> Any:
    """Move the `values` within epsilon of zero away from it, so that they are safe divisors."""
    return values + (abs(values) < _EPSILON) * (2 * _EPSILON)
