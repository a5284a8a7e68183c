"""Box coders, each of which encodes a box as four deltas from an anchor. All tensors are [..., 4]."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from muntin.model import box_centres, box_sizes, create_centred_boxes

_MIN_FRACTION = 0.01  # Of the anchor's side, so that no box has a zero or negative size.
_MAX_LOG_DISTANCE = 6.0


class BoxCoder(NamedTuple):
    """A box encoding and its inverse."""

    encode: Callable[[Tensor, Tensor], Tensor]
    """Maps boxes and their anchors to deltas."""
    decode: Callable[[Tensor, Tensor], Tensor]
    """Maps deltas and their anchors to boxes."""
    identity_deltas: dict[str, float]
    """The deltas that decode to the anchor itself, by name."""


def _encode_fractions(boxes: Tensor, anchors: Tensor) -> Tensor:
    """Encode `boxes` as centre x, centre y, height and width, in fractions of `anchors` from their top left corner."""
    anchor_sizes = box_sizes(anchors)
    centres = (box_centres(boxes) - anchors[..., :2]) / anchor_sizes
    sizes = box_sizes(boxes) / anchor_sizes
    return torch.cat([centres, sizes.flip(-1)], -1)


def _decode_fractions(deltas: Tensor, anchors: Tensor) -> Tensor:
    """Decode the `deltas` of `_encode_fractions` into boxes."""
    anchor_sizes = box_sizes(anchors)
    centres = anchors[..., :2] + deltas[..., :2] * anchor_sizes
    sizes = deltas[..., 2:].flip(-1).abs().clamp(min=_MIN_FRACTION) * anchor_sizes
    return create_centred_boxes(centres, sizes)


def _encode_sides(boxes: Tensor, anchors: Tensor) -> Tensor:
    """Encode `boxes` as the logs of the LTRB distances from the centres of `anchors`, in anchor sides."""
    anchor_centres = box_centres(anchors)
    anchor_sizes = box_sizes(anchors)
    left_top = (anchor_centres - boxes[..., :2]) / anchor_sizes
    right_bottom = (boxes[..., 2:] - anchor_centres) / anchor_sizes
    return torch.cat([left_top, right_bottom], -1).clamp(min=_MIN_FRACTION).log()


def _decode_sides(deltas: Tensor, anchors: Tensor) -> Tensor:
    """Decode the `deltas` of `_encode_sides` into boxes."""
    anchor_centres = box_centres(anchors)
    anchor_sizes = box_sizes(anchors)
    distances = deltas.clamp(max=_MAX_LOG_DISTANCE).exp()
    top_left = anchor_centres - distances[..., :2] * anchor_sizes
    bottom_right = anchor_centres + distances[..., 2:] * anchor_sizes
    return torch.cat([top_left, bottom_right], -1)


BOX_CODERS = {
    "fractions": BoxCoder(_encode_fractions, _decode_fractions, {"b_x": 0.5, "b_y": 0.5, "b_h": 1.0, "b_w": 1.0}),
    "sides": BoxCoder(_encode_sides, _decode_sides, dict.fromkeys(["left", "top", "right", "bottom"], math.log(0.5))),
}
