"""Tracing the parts of a detector: the window's plan, the network, post-processing and the merging of tiles."""

from collections.abc import Callable
from functools import cached_property
from itertools import batched, chain
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from onnx import GraphProto
from torch import Tensor

from muntin.model import Tiling
from muntin.model.detector import Detector
from muntin.model.outputs import RawOutputs
from muntin.onnx_export.folding import fold_weights
from muntin.onnx_export.tracing import ExampleInput, trace_function

_DEFAULT_RECEPTIVE_FIELD = 32  # Stages before a pooling one may have one that the network no longer declares.
_EXAMPLE_LENGTH = 3  # Of a dynamic axis. Tracing would make an axis of length 1 static.
_EXAMPLE_ANCHOR_COUNT = 50


class ProcessingGraphs(NamedTuple):
    """The traced graphs that run before and after the network. They take the image's size as int64 [2]."""

    plan: GraphProto
    """From the size to the fields of each `Canvas`, or with tiles to the results of `Detector.plan_tiles`."""
    postprocess: GraphProto
    """From the thresholds, the size and the flattened `RawOutputs` to the detections, and four of `Predictions`."""
    merge: GraphProto | None
    """`Detector.merge_tiles`, if the window has tiles."""
    empty_detections: dict[str, NDArray[Any]]
    """An array without rows for each output, which gives its type and shape."""


class DetectorGraphs:
    """The float graphs of `detector`. Each is traced on first use, because a layout may not need them all.

    Args:
        create_network: Returns the graph of the network.
    """

    def __init__(self, detector: Detector, create_network: Callable[[Detector], GraphProto]) -> None:
        self.detector = detector
        self._create_network = create_network

    @cached_property
    def network(self) -> GraphProto:
        return self._create_network(self.detector)

    @cached_property
    def processing(self) -> ProcessingGraphs:
        return trace_processing(self.detector)


def trace_network(detector: Detector, *, is_standalone: bool = False) -> GraphProto:
    """Trace the network of `detector`, from float [B, 3, H, W] views to its raw outputs, anchors and image maps.

    By default only the axes that the window varies are dynamic, and mirroring is included. With `is_standalone`, B, H
    and W are all dynamic, and mirroring is left out.
    """
    network = detector.network
    crop_size = detector.window.crop
    has_dynamic_batch = is_standalone or (crop_size and not isinstance(detector.window, Tiling))
    dynamic_axes = [0] if has_dynamic_batch else []
    if crop_size and not is_standalone:
        height = width = crop_size
    else:
        min_side = max(network.size_multiple, network.receptive_field or _DEFAULT_RECEPTIVE_FIELD)
        height = int(network.padded_size(torch.full((2,), _EXAMPLE_LENGTH * min_side))[0])
        width = height + network.size_multiple
        dynamic_axes += [2, 3]
    views = torch.zeros(_EXAMPLE_LENGTH if has_dynamic_batch else 1, 3, height, width)
    function = network if is_standalone else detector.run_views
    return fold_weights(trace_function("network", detector, function, [ExampleInput(views, dynamic_axes)]))


def trace_processing(detector: Detector) -> ProcessingGraphs:
    """Trace all parts of `detector` other than its network."""
    is_tiled = isinstance(detector.window, Tiling)
    with torch.no_grad():
        size, raw_outputs = detector.run_network(_create_example_image(detector))
        if is_tiled:
            raw_outputs = [raw_outputs[0].select_view(0)]
        detections = detector.postprocess(detector.decode_outputs(size, raw_outputs), detector.thresholds)

    def plan_canvases(size: Tensor) -> list[Tensor]:
        return list(chain.from_iterable(detector.window(size)))

    plan = detector.plan_tiles if is_tiled else plan_canvases
    return ProcessingGraphs(
        postprocess=_trace_postprocessing(detector, size, raw_outputs),
        plan=trace_function("plan", detector, plan, [ExampleInput(size)]),
        merge=_trace_merging(detector, size, detections) if is_tiled else None,
        empty_detections={name: values[:0].numpy() for name, values in detections.items()},
    )


def _create_example_image(detector: Detector) -> Tensor:
    """Create a black image for which the window gives several views with several predictions each, if it can."""
    if isinstance(detector.window, Tiling):
        return torch.zeros(_EXAMPLE_LENGTH, _EXAMPLE_LENGTH, 3, dtype=torch.uint8)
    min_side = _EXAMPLE_LENGTH * (detector.window.crop or detector.network.receptive_field or 1)
    size = torch.tensor([min_side + 1, min_side])
    # Plan a large image to find the window's smallest scale, and enlarge the example to make up for that scale.
    probe_factor = 64
    min_scaled_side = min(int(canvas.scaled_size.min()) for canvas in detector.window(size * probe_factor))
    enlargement = -(-min_side * probe_factor // min_scaled_side)
    width, height = (size * max(1, enlargement)).tolist()
    return torch.zeros(height, width, 3, dtype=torch.uint8)


def _trace_postprocessing(detector: Detector, size: Tensor, raw_outputs: list[RawOutputs]) -> GraphProto:
    """Trace decoding and post-processing, for an example image of `size` that gave `raw_outputs`."""
    tensors_per_canvas = len(raw_outputs[0].flatten())

    def postprocess_outputs(thresholds: Tensor, size: Tensor, *tensors: Tensor) -> list[Tensor]:
        outputs = [RawOutputs.unflatten(group) for group in batched(tensors, tensors_per_canvas, strict=True)]
        predictions = detector.decode_outputs(size, outputs)
        detections = detector.postprocess(predictions, thresholds)
        return [*detections.values(), predictions.preds, predictions.anchors, predictions.boxes, predictions.scores]

    # The examples depend on neither the weights nor the input size, so that runs share one entry of the trace cache.
    inputs = [ExampleInput(torch.ones_like(detector.thresholds)), ExampleInput(size)]
    for outputs in raw_outputs:
        if detector.window.crop:  # The number of views varies, and the number of anchors does not.
            inputs += [
                ExampleInput(torch.zeros_like(outputs.preds), [0]),
                ExampleInput(outputs.anchors),
                ExampleInput(outputs.origins, [0]),
            ]
        else:
            inputs += [
                ExampleInput(torch.zeros_like(outputs.preds[:, :_EXAMPLE_ANCHOR_COUNT]), [1]),
                ExampleInput(outputs.anchors[:_EXAMPLE_ANCHOR_COUNT], [0]),
                ExampleInput(outputs.origins),
            ]
        inputs.append(ExampleInput(outputs.scaled_size))
        inputs += [ExampleInput(torch.zeros_like(image_map), [2, 3]) for image_map in outputs.image_maps]
    return trace_function("post-processing", detector, postprocess_outputs, inputs)


def _trace_merging(detector: Detector, size: Tensor, example_detections: dict[str, Tensor]) -> GraphProto:
    """Trace `Detector.merge_tiles`, for outputs with the names, types and row shapes of `example_detections`."""

    def merge_tiles(size: Tensor, scaled_sizes: Tensor, origins: Tensor, *outputs: Tensor) -> list[Tensor]:
        detections = dict(zip(example_detections, outputs, strict=True))
        return list(detector.merge_tiles(size, scaled_sizes, origins, detections).values())

    size_rows = ExampleInput(size.repeat(_EXAMPLE_LENGTH, 1), [0])
    inputs = [ExampleInput(size), size_rows, size_rows]
    for values in example_detections.values():
        inputs.append(ExampleInput(values.new_zeros(_EXAMPLE_LENGTH, *values.shape[1:]), [0]))
    return trace_function("merging", detector, merge_tiles, inputs)
