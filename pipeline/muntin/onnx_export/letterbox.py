"""Resizing and padding in ONNX. `muntin.model.letterbox` does the same in PyTorch.

ONNX's own antialiased `Resize` costs a third as much as the whole network, and several runtimes lack it. The same
triangle filter is a product with a banded matrix, which is computed here as a batch of small dense uint8 products, one
for each block of 16 output lines. Integer weights give every runtime identical pixels.

The functions with tensor annotations are ONNX Script. Sizes and origins are int64 [2], as x and y.
"""

from onnx import TensorProto
from onnxscript import opset18 as op

from muntin.io.images import PADDING
from muntin.model.letterbox import WEIGHT_SUM
from muntin.onnx_export.builder import GraphBuilder
from muntin.onnx_export.scripts import Float, Int64, Uint8

_BLOCK_LINES = 16
_WEIGHT_SCALE = 1 / WEIGHT_SUM


def add_image_size(graph: GraphBuilder, image: str) -> str:
    """Add the nodes that give the width and height of the [H, W, 3] `image`."""
    return graph.add_node("Gather", graph.add_node("Shape", image), graph.add_constant([1, 0]))


def add_letterbox(
    graph: GraphBuilder, image: str, image_size: str, scaled_size: str, origin: str, view_size: str, *, in_strips: bool
) -> str:
    """Add the nodes that resize `image` to `scaled_size`, and cut a view from it that is padded to `view_size`.

    Args:
        image: uint8 [H, W, 3], of `image_size`.
        origin: The view's top left corner in the resized image.
        in_strips: Whether a `Loop` reads the image a few rows at a time, so that it is never copied whole.

    Returns:
        The name of the float [1, 3, h, w] view.
    """
    (content_size,) = graph.inline_script(_compute_content_size, scaled_size, origin, view_size)
    geometry = image_size, scaled_size, origin, content_size
    column_indices, column_weights = graph.inline_script(_compute_filter, *geometry, graph.add_constant(0))
    row_indices, row_weights = graph.inline_script(_compute_filter, *geometry, graph.add_constant(1))
    if in_strips:
        block_count, starts, ends, column_indices = graph.inline_script(_locate_strips, row_indices, column_indices)

        def resize_strip(body: GraphBuilder, block_index: str) -> list[str]:
            (strip,) = body.inline_script(_slice_strip, image, starts, ends, block_index)
            return body.inline_script(_apply_filter, body.add_node("Gather", row_weights, block_index), strip)

        (row_blocks,) = graph.add_loop(block_count, resize_strip, TensorProto.UINT8)
    else:
        (rows,) = graph.inline_script(_gather_rows, image, row_indices)
        (row_blocks,) = graph.inline_script(_apply_filter, row_weights, rows)
    columns, height = graph.inline_script(_gather_columns, row_blocks, column_indices)
    (column_blocks,) = graph.inline_script(_apply_filter, column_weights, columns)
    (planes,) = graph.inline_script(_convert_to_planes, column_blocks, height)
    (view,) = graph.inline_script(_pad_planes, planes, content_size, view_size)
    return view


def add_crop_and_pad(graph: GraphBuilder, image: str, image_size: str, origin: str, view_size: str) -> str:
    """Add the nodes that cut a padded view from `image`, as `add_letterbox` does but without resizing."""
    (content_size,) = graph.inline_script(_compute_content_size, image_size, origin, view_size)
    (planes,) = graph.inline_script(_crop_planes, image, origin, content_size)
    (view,) = graph.inline_script(_pad_planes, planes, content_size, view_size)
    return view


def _compute_content_size(scaled_size: Int64, origin: Int64, view_size: Int64) -> Int64:
    """Return the size of the part of a view at `origin` that lies inside an image of `scaled_size`."""
    return op.Min(scaled_size - origin, view_size)


def _compute_filter(
    image_size: Int64, scaled_size: Int64, origin: Int64, content_size: Int64, axis: Int64
) -> tuple[Int64, Uint8]:
    """Compute the triangle filter along `axis` (0 is x, 1 is y), for `content_size` output lines from `origin`.

    Returns:
        The indices [blocks, K] of the K adjacent input lines that each block reads, and their weights [blocks, 16, K].
    """
    source_length = op.Gather(image_size, axis)
    target_length = op.Gather(scaled_size, axis)
    start = op.Gather(origin, axis)
    end = start + op.Gather(content_size, axis)

    # Distances are in units of 1 / (2 * target_length) input lines, which makes them integers.
    longer_length = op.Max(source_length, target_length)
    radius = longer_length * 2
    tap_count = op.Min((source_length * _BLOCK_LINES + radius) / target_length + 2, source_length)
    block_starts = op.Unsqueeze(op.Range(start, end, _BLOCK_LINES), [-1])
    unclipped_first_lines = (block_starts * source_length - longer_length) / target_length
    first_lines = op.Min(op.Max(unclipped_first_lines, 0), source_length - tap_count)
    taps = op.Range(0, tap_count, 1)
    line_indices = first_lines + taps

    output_lines = op.Min(block_starts + op.Range(0, _BLOCK_LINES, 1), target_length - 1)
    centres = (output_lines * source_length - first_lines * target_length) * 2 + (source_length - target_length)
    tap_positions = op.Cast(taps * (target_length * 2), to=TensorProto.FLOAT)
    distances = op.Abs(tap_positions - op.Unsqueeze(op.Cast(centres, to=TensorProto.FLOAT), [-1]))
    triangle = op.Relu(op.Cast(radius, to=TensorProto.FLOAT) - distances)

    # Rounding the cumulative sum, and not each weight, keeps the total at exactly WEIGHT_SUM.
    weight_unit = op.ReduceSum(triangle, [-1]) / WEIGHT_SUM
    inclusive_sums = op.CumSum(triangle, 2)
    exclusive_sums = inclusive_sums - triangle
    weights = op.Round(inclusive_sums / weight_unit) - op.Round(exclusive_sums / weight_unit)
    return line_indices, op.Cast(weights, to=TensorProto.UINT8)


def _apply_filter(weights: Uint8, lines: Uint8) -> Uint8:
    """Multiply `weights` [..., 16, K] by `lines` [..., K, N], and round the result to uint8 [..., 16, N]."""
    return op.QLinearMatMul(weights, _WEIGHT_SCALE, 0, lines, 1.0, 0, 1.0, op.Cast(0, to=TensorProto.UINT8))


def _gather_rows(image: Uint8, row_indices: Int64) -> Uint8:
    """Return the rows of `image` [H, W, 3] at `row_indices` [blocks, K], as [blocks, K, 3W]."""
    return op.Gather(op.Reshape(image, [0, -1]), row_indices)


def _locate_strips(row_indices: Int64, column_indices: Int64) -> tuple[Int64, Int64, Int64, Int64]:
    """Find the region of the image that each block of `row_indices` [blocks, K] reads.

    Returns:
        The number of blocks, the starts and the ends of their regions as y and x [blocks, 2], and `column_indices`
        relative to the regions' common left edge.
    """
    left = op.ReduceMin(column_indices)
    right = op.ReduceMax(column_indices)
    tops = op.ReduceMin(row_indices, [-1])
    bottoms = op.ReduceMax(row_indices, [-1])
    shape = op.Shape(tops)
    starts = op.Concat(tops, op.Expand(left, shape), axis=1)
    ends = op.Concat(bottoms, op.Expand(right, shape), axis=1) + 1
    return op.Gather(shape, 0), starts, ends, column_indices - left


def _slice_strip(image: Uint8, starts: Int64, ends: Int64, block_index: Int64) -> Uint8:
    """Return the region of `image` that the block at `block_index` reads, as [K, 3W]."""
    return op.Flatten(op.Slice(image, op.Gather(starts, block_index), op.Gather(ends, block_index)))


def _gather_columns(row_blocks: Uint8, column_indices: Int64) -> tuple[Uint8, Int64]:
    """Return the columns of `row_blocks` [blocks, 16, 3W] at `column_indices` [B, K] as [B, K, 3h], and [h]."""
    rows = op.Flatten(row_blocks, axis=2)
    height = op.Shape(rows, end=1)
    # Runtimes have their fastest transposition kernel for a plain matrix.
    columns = op.Reshape(op.Transpose(rows, perm=[1, 0]), op.Concat([-1], height * 3, axis=0))
    return op.Gather(columns, column_indices), height


def _convert_to_planes(column_blocks: Uint8, height: Int64) -> Uint8:
    """Rearrange `column_blocks` [B, 16, 3 * height] into an image [1, 3, height, 16B]."""
    rows = op.Transpose(op.Flatten(column_blocks, axis=2), perm=[1, 0])
    return op.Reshape(rows, op.Concat([1, 3], height, [-1], axis=0))


def _crop_planes(image: Uint8, origin: Int64, content_size: Int64) -> Uint8:
    """Return the region of `image` [H, W, 3] at `origin` that has `content_size`, as [1, 3, h, w]."""
    region = op.Slice(image, origin, origin + content_size, [1, 0])
    return op.Transpose(op.Unsqueeze(region, [0]), perm=[0, 3, 1, 2])


def _pad_planes(planes: Uint8, content_size: Int64, view_size: Int64) -> Float:
    """Trim `planes` [1, 3, H, W] to `content_size`, pad their right and bottom to `view_size`, and convert to float."""
    content = op.Slice(planes, [0, 0], op.Gather(content_size, [1, 0]), [2, 3])
    bottom_and_right = op.Gather(view_size - content_size, [1, 0])
    pads = op.Concat([0, 0, 0, 0, 0, 0], bottom_and_right, axis=0)
    return op.Cast(op.Pad(content, pads, PADDING), to=TensorProto.FLOAT)
