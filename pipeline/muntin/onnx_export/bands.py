"""Running a window classifier on horizontal bands in ONNX. `Detector.run_canvas` does the same in PyTorch.

The functions with tensor annotations are ONNX Script. Their integer parameters and results have the shape [1].
"""

from onnx import GraphProto, TensorProto
from onnxscript import opset18 as op

from muntin.model import Network
from muntin.onnx_export.builder import GraphBuilder
from muntin.onnx_export.scripts import Float, Int64


def add_band_loop(
    graph: GraphBuilder, network_graph: GraphProto, network: Network, canvas: str, band_pixels: int
) -> list[str]:
    """Add a loop that runs `network_graph`, the trace of `network`, on bands of about `band_pixels` of `canvas`.

    Returns:
        The names of the raw outputs [1, N, D] and of the anchors [N, 4], equal to those of one pass over `canvas`.
    """
    assert network.receptive_field is not None
    stride = network.levels[0].stride
    settings = [graph.add_constant([value]) for value in (network.receptive_field, stride, band_pixels // stride)]
    band_count, step, band_height, row_count, padded_row_count = graph.inline_script(_plan_bands, canvas, *settings)

    def run_band(body: GraphBuilder, band_index: str) -> list[str]:
        band, anchor_shift = body.inline_script(_slice_band, canvas, band_index, step, band_height)
        preds, anchors = body.inline_graph(network_graph, band)
        return [preds, body.add_node("Add", anchors, anchor_shift)]

    stacked_preds, stacked_anchors = graph.add_loop(graph.add_node("Squeeze", band_count), run_band)
    return graph.inline_script(_join_bands, stacked_preds, stacked_anchors, row_count, padded_row_count)


def _plan_bands(
    canvas: Float, receptive_field: Int64, stride: Int64, max_row_pixels: Int64
) -> tuple[Int64, Int64, Int64, Int64, Int64]:
    """Divide the rows of cells of `canvas` [1, 3, h, w] into equal bands, of at most `max_row_pixels` / w rows.

    Returns:
        The number of bands, the distance between them and their height in pixels, and the number of rows of cells
        without and with those that pad the last band. A `Loop` stacks only equal shapes.
    """
    height = op.Shape(canvas, start=2, end=3)
    width = op.Shape(canvas, start=3)
    last_row = (height - receptive_field) / stride
    max_rows_per_band = op.Max(max_row_pixels / width, 1)
    band_count = last_row / max_rows_per_band + 1
    last_row_of_band = last_row / band_count
    rows_per_band = last_row_of_band + 1
    band_height = last_row_of_band * stride + receptive_field
    return band_count, rows_per_band * stride, band_height, last_row + 1, rows_per_band * band_count


def _slice_band(canvas: Float, band_index: Int64, step: Int64, band_height: Int64) -> tuple[Float, Float]:
    """Return the band of `canvas` at `band_index`, padded to `band_height`, and the shift [4] of its anchors."""
    top = step * band_index
    lines = op.Slice(canvas, top, top + band_height, [2])
    missing_line_count = band_height - op.Shape(lines, start=2, end=3)
    band = op.Pad(lines, op.Concat([0, 0, 0, 0, 0, 0], missing_line_count, [0], axis=0))
    return band, op.Cast(top, to=TensorProto.FLOAT) * [0.0, 1.0, 0.0, 1.0]


def _join_bands(
    stacked_preds: Float, stacked_anchors: Float, row_count: Int64, padded_row_count: Int64
) -> tuple[Float, Float]:
    """Concatenate `stacked_preds` [bands, 1, n, D] and `stacked_anchors` [bands, n, 4], without the padding rows."""
    padded_preds = op.Flatten(stacked_preds, axis=3)
    padded_anchors = op.Flatten(stacked_anchors, axis=2)
    anchor_count = op.Shape(padded_anchors, end=1) / padded_row_count * row_count
    preds = op.Unsqueeze(op.Slice(padded_preds, [0], anchor_count, [0]), [0])
    return preds, op.Slice(padded_anchors, [0], anchor_count, [0])
