"""Running the network on crops of a letterboxed image in ONNX. `Detector.run_canvas` does the same in PyTorch.

The functions with tensor annotations are ONNX Script.
"""

from onnx import GraphProto
from onnxscript import opset18 as op

from muntin.model.detector import compute_chunk_size
from muntin.onnx_export.builder import GraphBuilder
from muntin.onnx_export.scripts import Float, Int64


def add_crop_loop(graph: GraphBuilder, network: GraphProto, canvas: str, origins: str, crop_size: int) -> list[str]:
    """Add a loop that runs `network` on the squares of `crop_size` at `origins` [V, 2] in `canvas` [1, 3, h, w].

    Returns:
        The names of the raw outputs [V, N, D] and of the anchors [N, 4].
    """
    max_chunk_size = graph.add_constant(compute_chunk_size(crop_size))
    pixels, offsets, corners = graph.inline_script(_index_pixels, canvas, origins, graph.add_constant(crop_size))
    chunk_count, chunk_corners = graph.inline_script(_split_into_chunks, corners, max_chunk_size)

    def run_chunk(body: GraphBuilder, chunk_index: str) -> list[str]:
        (crops,) = body.inline_script(_gather_crops, pixels, offsets, chunk_corners, chunk_index)
        return body.inline_graph(network, crops)

    stacked_preds, stacked_anchors = graph.add_loop(chunk_count, run_chunk)
    return graph.inline_script(_join_chunks, stacked_preds, stacked_anchors, origins)


def _index_pixels(canvas: Float, origins: Int64, crop_size: Int64) -> tuple[Float, Int64, Int64]:
    """Flatten `canvas` [1, 3, h, w], so that a crop can be read with one `Gather`.

    Returns:
        The pixels [h * w, 3], the index of each pixel of a crop relative to its corner [crop_size, crop_size], and the
        index of the corner at each of `origins` [V].
    """
    width = op.Gather(op.Shape(canvas), 3)
    pixels = op.Transpose(op.Reshape(canvas, [3, -1]), perm=[1, 0])
    steps = op.Range(0, crop_size, 1)
    offsets = op.Unsqueeze(steps * width, [1]) + steps
    corners = op.Gather(origins, 1, axis=1) * width + op.Gather(origins, 0, axis=1)
    return pixels, offsets, corners


def _split_into_chunks(corners: Int64, max_chunk_size: Int64) -> tuple[Int64, Int64]:
    """Return the number of chunks, and `corners` [V] as [chunks, B] with B at most `max_chunk_size`.

    A `Loop` stacks only equal shapes, so the last chunk is padded by repeating its final element.
    """
    crop_count = op.Gather(op.Shape(corners), 0)
    last_index = crop_count - 1
    chunk_count = last_index / max_chunk_size + 1
    chunk_size = last_index / chunk_count + 1
    indices = op.Unsqueeze(op.Range(0, crop_count, chunk_size), [1]) + op.Range(0, chunk_size, 1)
    return chunk_count, op.Gather(corners, op.Min(indices, last_index))


def _gather_crops(pixels: Float, offsets: Int64, chunk_corners: Int64, chunk_index: Int64) -> Float:
    """Return the crops of the chunk at `chunk_index`, as [B, 3, crop_size, crop_size]."""
    corners = op.Unsqueeze(op.Gather(chunk_corners, chunk_index), [1, 2])
    return op.Transpose(op.Gather(pixels, corners + offsets), perm=[0, 3, 1, 2])


def _join_chunks(stacked_preds: Float, stacked_anchors: Float, origins: Int64) -> tuple[Float, Float]:
    """Return `stacked_preds` [chunks, B, N, D] as [V, N, D] without the padding, and one copy of the anchors."""
    padded_preds = op.Reshape(stacked_preds, op.Concat([-1], op.Shape(stacked_preds, start=2), axis=0))
    preds = op.Slice(padded_preds, [0], op.Shape(origins, end=1), [0])
    return preds, op.Gather(stacked_anchors, 0)
