"""Joining a detector's traced graphs into one model, from raw pixels to final detections."""

from itertools import batched

import numpy as np
import onnx
from onnx import GraphProto, TensorProto, helper

from muntin.inference.metadata import IMAGE_INPUT, THRESHOLDS_INPUT, Metadata
from muntin.model import Canvas, Tiling
from muntin.onnx_export.bands import add_band_loop
from muntin.onnx_export.builder import GraphBuilder
from muntin.onnx_export.crops import add_crop_loop
from muntin.onnx_export.graphs import DetectorGraphs, ProcessingGraphs
from muntin.onnx_export.letterbox import add_crop_and_pad, add_image_size, add_letterbox

PREDICTION_NAMES = ["readings/rows", "readings/anchors", "readings/boxes", "readings/scores"]
"""The names of the `Predictions` inside the file, which verification compares. Stored files have these names."""


def build_detector_model(graphs: DetectorGraphs, network: GraphProto, metadata: Metadata) -> onnx.ModelProto:
    """Build the model that maps an image to detections, around `network`: that of `graphs`, or an INT8 form of it."""
    graph = GraphBuilder()
    image_size = add_image_size(graph, IMAGE_INPUT)
    if isinstance(graphs.detector.window, Tiling):
        detections = _add_tiled_detection(graph, graphs, network, image_size)
    else:
        detections = _add_untiled_detection(graph, graphs, network, image_size)

    declare = helper.make_tensor_value_info
    outputs = []
    for value, (name, empty) in zip(detections, graphs.processing.empty_detections.items(), strict=True):
        graph.add_node("Identity", value, name=name)
        outputs.append(declare(name, helper.np_dtype_to_tensor_dtype(empty.dtype), ["detections", *empty.shape[1:]]))
    # An input that has an initializer of the same name is optional.
    thresholds = np.array(metadata.thresholds, np.float32)
    graph.weights[THRESHOLDS_INPUT] = onnx.numpy_helper.from_array(thresholds, THRESHOLDS_INPUT)
    inputs = [
        declare(IMAGE_INPUT, TensorProto.UINT8, ["height", "width", 3]),
        declare(THRESHOLDS_INPUT, TensorProto.FLOAT, thresholds.shape),
    ]
    return graph.build_model(inputs, outputs, metadata)


def _add_untiled_detection(
    graph: GraphBuilder, graphs: DetectorGraphs, network: GraphProto, image_size: str
) -> list[str]:
    """Add the nodes that run `network` on each canvas and post-process all together. Return the detections' names."""
    window = graphs.detector.window
    canvases = batched(graph.inline_graph(graphs.processing.plan, image_size), len(Canvas._fields), strict=True)
    origin = graph.add_constant([0, 0])
    in_strips = bool(window.crop or window.band_pixels)
    raw_outputs = []
    for scaled_size, padded_size, origins in canvases:
        pixels = add_letterbox(graph, IMAGE_INPUT, image_size, scaled_size, origin, padded_size, in_strips=in_strips)
        if window.band_pixels:
            outputs = add_band_loop(graph, network, graphs.detector.network, pixels, window.band_pixels)
        elif window.crop:
            outputs = add_crop_loop(graph, network, pixels, origins, window.crop)
        else:
            outputs = graph.inline_graph(network, pixels)
        preds, anchors, *image_maps = outputs
        raw_outputs += [preds, anchors, origins, scaled_size, *image_maps]
    return _add_postprocessing(graph, graphs.processing, image_size, raw_outputs)


def _add_tiled_detection(
    graph: GraphBuilder, graphs: DetectorGraphs, network: GraphProto, image_size: str
) -> list[str]:
    """Add a loop that runs `network` on each tile and post-processes it. Return the merged detections' names."""
    window = graphs.detector.window
    processing = graphs.processing
    assert isinstance(window, Tiling)
    assert processing.merge is not None
    scaled_sizes, origins = graph.inline_graph(processing.plan, image_size)
    tile_size = graph.add_constant(np.full(2, window.crop, np.int64))
    first_axis = graph.add_constant([0])
    coordinate_count = graph.add_constant([2])

    def detect_in_tile(body: GraphBuilder, tile_index: str) -> list[str]:
        scaled_size = body.add_node("Gather", scaled_sizes, tile_index)
        origin = body.add_node("Gather", origins, tile_index)
        if window.resizes:
            pixels = add_letterbox(body, IMAGE_INPUT, image_size, scaled_size, origin, tile_size, in_strips=True)
        else:
            pixels = add_crop_and_pad(body, IMAGE_INPUT, image_size, origin, tile_size)
        preds, anchors, *image_maps = body.inline_graph(network, pixels)
        raw_outputs = [preds, anchors, body.add_node("Unsqueeze", origin, first_axis), scaled_size, *image_maps]
        detections = _add_postprocessing(body, processing, image_size, raw_outputs)
        # Merging needs the tile's scaled size and origin for each detection, as [n, 2].
        shape = body.add_node("Concat", body.add_node("Shape", detections[0], end=1), coordinate_count, axis=0)
        return [body.add_node("Expand", scaled_size, shape), body.add_node("Expand", origin, shape), *detections]

    tile_count = graph.add_node("Squeeze", graph.add_node("Shape", origins, end=1))
    no_coordinates = np.zeros((0, 2), np.int64)
    empty_results = [no_coordinates, no_coordinates, *processing.empty_detections.values()]
    tile_results = graph.add_concatenating_loop(tile_count, detect_in_tile, empty_results)
    return graph.inline_graph(processing.merge, image_size, *tile_results)


def _add_postprocessing(
    graph: GraphBuilder, processing: ProcessingGraphs, image_size: str, raw_outputs: list[str]
) -> list[str]:
    """Add the nodes that turn the flattened `raw_outputs` into detections, and return the detections' names."""
    results = graph.inline_graph(processing.postprocess, THRESHOLDS_INPUT, image_size, *raw_outputs)
    output_count = len(processing.empty_detections)
    for value, name in zip(results[output_count:], PREDICTION_NAMES, strict=True):
        graph.add_node("Identity", value, name=name)
    return results[:output_count]
