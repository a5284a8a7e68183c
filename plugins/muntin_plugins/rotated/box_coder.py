"""The encoding of a rotated box as seven numbers relative to an anchor, with no discontinuity in its angle a.

They are the centre's x and y offset, the log of the side, the log of the aspect ratio as a vector in the direction 2a,
and the direction 4a.
"""

import torch
from torch import Tensor
from torch.nn import functional

from muntin.model import box_centres, box_sizes
from muntin_plugins.rotated.polygons import compute_edges

_MAX_LOG_SIDE = 4.0
_MIN_SIDE_PIXELS = 0.5


def encode_corners(corners: Tensor, anchors: Tensor) -> Tensor:
    """Encode [..., 4, 2] `corners` as [..., 7] relative to `anchors`, whatever their first corner and winding."""
    first_edge, second_edge = compute_edges(corners)
    log_width = first_edge.norm(dim=-1, keepdim=True).clamp(min=_MIN_SIDE_PIXELS).log()
    log_height = second_edge.norm(dim=-1, keepdim=True).clamp(min=_MIN_SIDE_PIXELS).log()
    first_direction = _double_angle(functional.normalize(first_edge, dim=-1))
    second_direction = _double_angle(functional.normalize(second_edge, dim=-1))
    direction = (first_direction - second_direction) / 2
    anchor_sizes = box_sizes(anchors)
    offsets = (corners.mean(-2) - box_centres(anchors)) / anchor_sizes
    log_side = (log_width + log_height) / 2 - anchor_sizes[..., :1].log()
    aspect = (log_width - log_height) / 2 * direction
    return torch.cat([offsets, log_side, aspect, _double_angle(direction)], -1)


def decode_axes(codes: Tensor, anchors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Decode [..., 7] `codes` relative to `anchors` into each box's centre and its two half axes, each [..., 2]."""
    offsets, log_side, aspect_cos, aspect_sin, cos_4a, sin_4a = codes.split([2, 1, 1, 1, 1, 1], -1)
    angle = torch.atan2(sin_4a, cos_4a) / 4
    anchor_sizes = box_sizes(anchors)
    cos, sin = angle.cos(), angle.sin()
    half_anchor_width = anchor_sizes[..., :1] / 2
    log_aspect = aspect_cos * (2 * angle).cos() + aspect_sin * (2 * angle).sin()
    log_width = log_side + log_aspect
    log_height = log_side - log_aspect
    half_width = half_anchor_width * log_width.clamp(-_MAX_LOG_SIDE, _MAX_LOG_SIDE).exp()
    half_height = half_anchor_width * log_height.clamp(-_MAX_LOG_SIDE, _MAX_LOG_SIDE).exp()
    centres = box_centres(anchors) + offsets * anchor_sizes
    return centres, half_width * torch.cat([cos, sin], -1), half_height * torch.cat([-sin, cos], -1)


def build_corners_from_axes(centres: Tensor, first_half_axes: Tensor, second_half_axes: Tensor) -> Tensor:
    """Return the [..., 4, 2] corners of the boxes that `decode_axes` describes."""
    antidiagonals = first_half_axes - second_half_axes
    diagonals = first_half_axes + second_half_axes
    corners: Tensor = torch.cat(
        [centres - diagonals, centres + antidiagonals, centres + diagonals, centres - antidiagonals], -1
    )
    return corners.reshape(*corners.shape[:-1], 4, 2)


def _double_angle(vectors: Tensor) -> Tensor:
    """Return the [..., 2] unit vectors at twice the angle of the unit `vectors`."""
    x, y = vectors.unbind(-1)
    return torch.stack([x * x - y * y, 2 * x * y], -1)
