from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from muntin.data import Remedy, Survey
from muntin.model import Canvas, Network, Tiling, box_centres, box_sizes, select_top_k

_ZOOM_OUT_FACTOR = 3  # Between one zoom level and the next.
_ZOOM_LEVEL_COUNT = 5
_EDGE_MARGIN = 0.04  # A box this near a tile's edge, as a fraction of the overlap, counts as truncated by it.
_TOLERANCE = 0.1  # In pixels, for comparing the coordinates of tiles.

# A detection is a fragment of one of the best detections of the zoomed-out tiles, its parent, within these limits.
_MAX_PARENT_COUNT = 128
_MIN_FRACTION_INSIDE_PARENT = 0.8
_MIN_FRACTION_OF_VISIBLE_PARENT = 0.25
_MIN_PARENT_SCORE_RATIO = 0.5


class Tiled(Tiling):
    """Sliced inference, as in SAHI: cut a large image into overlapping tiles, so that small objects stay visible.

    Args:
        size: The side of a tile in the network's pixels. By default it is `model.size`.
        scale: The factor by which the image is resized first. By default it is `model.scale`, at which the network
            trained.
        overlap: The fraction of a tile that its neighbour also shows. Objects up to that size are whole in some tile.
        zoom_out: Also detect at a third of the scale, and so on up to the whole image, for larger objects.
    """

    def __init__(
        self,
        network: Network,
        input_size: int,
        input_scale: float,
        *,
        size: Annotated[int, Field(ge=16, le=4096)] | None = None,
        scale: Annotated[float, Field(gt=0, le=16)] | None = None,
        overlap: Annotated[float, Field(ge=0.02, le=0.75)] = 0.25,
        zoom_out: bool = True,
    ) -> None:
        super().__init__()
        self.crop = int(network.padded_size(torch.full((2,), size or input_size))[0])
        self._scale = scale or input_scale
        self._overlap = overlap
        self._level_count = _ZOOM_LEVEL_COUNT if zoom_out else 1
        self._tile_stride = round(self.crop * (1 - overlap))
        self.resizes = zoom_out or self._scale != 1
        self.max_pixels = int(self.max_pixels / max(1, self._scale**2))

    @classmethod
    def suggest(cls, survey: Survey) -> dict[str, Any]:
        """Suggest an `overlap` that holds 99% of the objects, and `zoom_out` if any object nearly exceeds it."""
        object_sides = survey.object_sides
        tile_size = survey.input_size
        overlap = round(float(np.clip(1.25 * np.quantile(object_sides, 0.99) / tile_size, 0.125, 0.25)), 2)
        return {"overlap": overlap, "zoom_out": bool(object_sides.max() > 0.85 * overlap * tile_size)}

    def remedies(self) -> dict[str, Remedy]:
        """Advise twice the scale against missed small objects."""
        return {"small_objects": Remedy("Enlarge the images before they are tiled.", {"model.scale": 2 * self._scale})}

    def smaller(self, factor: float) -> dict[str, Any]:
        """Return `scale` multiplied by `factor`, to three significant digits."""
        return {"scale": float(f"{factor * self._scale:.3g}")}

    def forward(self, size: Tensor) -> list[Canvas]:
        """Plan one canvas for each zoom level of an image of `size`, with its tiles in row-major order."""
        single_tile_scale = (self.crop / size.amax(0)).clamp(max=self._scale)
        nominal_scales = torch.tensor([self._scale / _ZOOM_OUT_FACTOR**level for level in range(self._level_count)])
        scales = nominal_scales.maximum(single_tile_scale)
        scaled_sizes = (size * scales[:, None]).round().long().clamp(min=1)
        last_origins = (scaled_sizes - self.crop).clamp(min=0)
        grid_sizes = (last_origins + self._tile_stride - 1) // self._tile_stride + 1
        tile_counts = grid_sizes[:, 0] * grid_sizes[:, 1]
        # The levels after the first one that shows the whole image in a single tile have no tiles.
        is_level_needed = torch.cat([tile_counts.new_ones(1), (tile_counts[:-1] > 1).long()])
        tile_counts = tile_counts * is_level_needed

        canvases = []
        for level in range(self._level_count):
            indices = torch.arange(tile_counts[level].item())
            column_count = grid_sizes[level, 0]
            grid_positions = torch.stack([indices % column_count, indices // column_count], -1)
            origins = (grid_positions * self._tile_stride).minimum(last_origins[level])
            canvases.append(Canvas(scaled_sizes[level], scaled_sizes[level].clamp(min=self.crop), origins))
        return canvases

    def trusts(self, boxes: Tensor, tiles: Tensor, size: Tensor) -> Tensor:
        """Return a mask of the [n, 4] `boxes` that no other tile sees better than their own in `tiles`."""
        overlaps = self._overlap * box_sizes(tiles)
        tile_starts = tiles[:, :2]
        tile_ends = tiles[:, 2:]
        centres = box_centres(boxes)
        # Near an inner edge, a tile sees a truncated object or too little context. Its neighbour sees more.
        clears_start = (boxes[:, :2] > tile_starts + _EDGE_MARGIN * overlaps) & (centres > tile_starts + overlaps / 4)
        clears_end = (boxes[:, 2:] < tile_ends - _EDGE_MARGIN * overlaps) & (centres < tile_ends - overlaps / 4)
        is_start_valid = clears_start | (tile_starts < _TOLERANCE)
        is_end_valid = clears_end | (tile_ends > size - _TOLERANCE)
        is_clear = is_start_valid & is_end_valid

        # A zoomed-out tile keeps only the objects that may be too large for the overlap of the level before it.
        finest_tile_size = self._compute_finest_tile_size(size)
        is_finest = box_sizes(tiles) <= finest_tile_size + _TOLERANCE
        finer_level_overlaps = (overlaps / _ZOOM_OUT_FACTOR).maximum(self._overlap * finest_tile_size)
        is_large = box_sizes(boxes) > 0.75 * finer_level_overlaps
        is_clear_on_both_axes = is_clear[:, 0] & is_clear[:, 1]
        return is_clear_on_both_axes & ((is_finest[:, 0] & is_finest[:, 1]) | is_large[:, 0] | is_large[:, 1])

    def fragments(self, boxes: Tensor, scores: Tensor, labels: Tensor, tiles: Tensor, size: Tensor) -> Tensor | None:
        """Return a mask of the [n, 4] `boxes` that are a part of an object which a zoomed-out tile detected whole.

        A tile that truncates a large object may detect the visible part, with a box that stops short of the edge.
        """
        if self._level_count == 1:
            return None
        # Older runtimes crash in some operators on empty input, so an empty box is appended. It contains nothing.
        boxes, scores, labels, tiles = map(_append_zero_row, (boxes, scores, labels, tiles))
        tile_widths = box_sizes(tiles)[:, 0]
        is_zoomed_out = tile_widths > self._compute_finest_tile_size(size)[0] + _TOLERANCE
        parents = select_top_k(scores * is_zoomed_out, _MAX_PARENT_COUNT)
        parent_area_in_tile = _compute_intersection_area(tiles[:, None], boxes[parents])  # [n, parents]
        parent_area_in_box = _compute_intersection_area(boxes[:, None], boxes[parents])
        areas = _compute_intersection_area(boxes, boxes)

        is_from_wider_tile = tile_widths[parents] > tile_widths[:, None] + _TOLERANCE
        is_truncated = is_from_wider_tile & (parent_area_in_tile < 0.99 * areas[parents])
        has_same_class = labels[parents] == labels[:, None]
        is_plausible = has_same_class & (scores[parents] > _MIN_PARENT_SCORE_RATIO * scores[:, None])
        is_inside = parent_area_in_box > _MIN_FRACTION_INSIDE_PARENT * areas[:, None]
        # A small object that is merely in front of a large one covers little of it.
        is_part = is_inside & (parent_area_in_box > _MIN_FRACTION_OF_VISIBLE_PARENT * parent_area_in_tile)
        is_fragment_of = is_truncated & is_plausible & is_part
        return is_fragment_of.float().amax(1)[:-1] > 0

    def _compute_finest_tile_size(self, size: Tensor) -> Tensor:
        """Compute the width and height of a tile of the first zoom level, in pixels of an image of `size`."""
        return self.crop * size / (size * self._scale).round().clamp(min=1)


def _append_zero_row(values: Tensor) -> Tensor:
    return torch.cat([values, values.new_zeros(1, *values.shape[1:])])


def _compute_intersection_area(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """Compute the area that the corresponding rows of [..., 4] `boxes1` and `boxes2` share, with broadcasting."""
    ends = boxes1[..., 2:].minimum(boxes2[..., 2:])
    starts = boxes1[..., :2].maximum(boxes2[..., :2])
    sizes = (ends - starts).clamp(min=0)
    return sizes[..., 0] * sizes[..., 1]
