"""Verifying that an ONNX file gives the detections of the PyTorch detector, from raw pixels."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
import torch
from PIL import Image, ImageOps
from torch import Tensor

from muntin.inference.model import Model
from muntin.io.images import Pixels
from muntin.model.detector import Detector
from muntin.model.outputs import Predictions
from muntin.onnx_export.assembly import PREDICTION_NAMES
from muntin.onnx_export.errors import ParityError
from muntin.structures import BOXES, Detections, get_field_type
from muntin.utils.errors import InvalidArgumentError

type NamedImages = Iterable[tuple[str, Pixels]]
"""Images, each with the name by which an error refers to it."""

TOLERANCES = {"outputs": 1e-4, "pixels": 0.05, "scores": 1e-3, "values": 1e-3}
"""The largest accepted difference in each quantity. Those of raw outputs and values are relative to their magnitude."""

_LOW_THRESHOLD_PREDICTION_COUNT = 30
_MAX_PIXELS = 25_000_000  # The reference holds every prediction of every tile at once, so larger images are shrunk.
_RESIZE_FACTORS = [(0.61, 0.61), (0.47, 0.83), (1.13, 0.71)]
_EXTREME_SIZES = [(97, 33), (33, 97), (1, 1)]


@dataclass
class Parity:
    """What a successful verification compared, and the largest differences that it measured."""

    file: Path | None = None
    """The file that an export wrote."""
    subject: str = ""
    """What onnxruntime ran, such as the float32 graph of a file that was then quantised."""
    images: int = 0
    """The number of images, counting each size separately."""
    detections: int = 0
    """The number of detections, over all images and thresholds."""
    ties: int = 0
    """The number of comparisons in which a selection depended on a difference within tolerance."""
    max_differences: dict[str, float] = field(default_factory=lambda: dict.fromkeys(TOLERANCES, 0.0))

    def __str__(self) -> str:
        prefix = f"For {self.subject}: " if self.subject else ""
        detections = f" and {self.detections} detections" if self.detections else ""
        ties = f", {self.ties} near-ties replayed" if self.ties else ""
        limits = "raw outputs within {outputs:.0e}, pixels {pixels:.0e}, scores {scores:.0e}"
        return (
            f"{prefix}PyTorch and onnxruntime agree on {self.images} images{detections}{ties}: "
            f"{limits.format_map(self.max_differences)}."
        )

    def record_differences(self, differences: dict[str, float], input_name: str) -> None:
        """Record `differences` by quantity, or raise a `ParityError` about `input_name` if one is too large."""
        prefix = f"PyTorch and onnxruntime disagree on {input_name}"
        for quantity, difference in differences.items():
            tolerance = TOLERANCES[quantity]
            if math.isinf(difference):
                raise ParityError(f"{prefix}: the detections or their shapes differ.", quantity="detections")
            if not difference <= tolerance:
                message = f"{prefix}: {quantity} differ by {difference:.2g} (the limit is {tolerance:g})."
                raise ParityError(message, quantity=quantity)
            self.max_differences[quantity] = max(self.max_differences[quantity], difference)


@torch.no_grad()
def verify_detector(detector: Detector, content: bytes, name: str, images: NamedImages) -> Parity:
    """Compare the model `content` with `detector` on `images`, each at several sizes and at two thresholds.

    Raises:
        ParityError: At the first disagreement. Messages call the model `name`.
    """
    model = Model(content, name)
    _check_metadata(detector, model)
    probe = Model(_expose_predictions(content), name)
    parity = Parity()
    for image_name, pixels in resize_to_test_sizes(images, model.metadata.max_pixels):
        input_name = f"{image_name} at {pixels.shape[1]}x{pixels.shape[0]}"
        _compare_on_image(detector, model, probe, pixels, input_name, parity)
    return parity


def resize_to_test_sizes(images: NamedImages, max_pixels: int) -> Iterator[tuple[str, Pixels]]:
    """Yield each of `images` shrunk to `max_pixels`, and at one more size. The first also comes at extreme sizes."""
    for index, (name, pixels) in enumerate(images):
        max_scale = (min(max_pixels, _MAX_PIXELS) / pixels[..., 0].size) ** 0.5
        if max_scale < 1:
            pixels = np.asarray(ImageOps.scale(Image.fromarray(pixels), 0.99 * max_scale))
        yield name, pixels
        height, width = pixels.shape[:2]
        x_factor, y_factor = _RESIZE_FACTORS[index % len(_RESIZE_FACTORS)]
        sizes = [(max(1, round(width * x_factor)), max(1, round(height * y_factor)))]
        if index == 0:
            sizes += _EXTREME_SIZES
        for size in sizes:
            yield name, np.asarray(Image.fromarray(pixels).resize(size))


def compute_absolute_difference(expected: Tensor, actual: Tensor) -> float:
    """Return the largest difference between `expected` and `actual`. A NaN, or another shape, makes it infinite."""
    if expected.shape != actual.shape:
        return math.inf
    if not expected.numel():
        return 0.0
    return float((expected - actual).abs().nan_to_num(math.inf, math.inf).max())


def compute_relative_difference(expected: Tensor, actual: Tensor) -> float:
    """Return the absolute difference, divided by the largest magnitude in `expected` if that is over 1."""
    magnitude = float(expected.abs().nan_to_num().max()) if expected.numel() else 0.0
    return compute_absolute_difference(expected, actual) / max(magnitude, 1.0)


def _check_metadata(detector: Detector, model: Model) -> None:
    """Raise unless `model` is a float model with the classes, fields and pixel mapping of `detector`."""
    metadata = model.metadata
    expected = (detector.task.classes, detector.task.pixel_mapping, detector.network.fields)
    if (metadata.classes, metadata.pixel_mapping, metadata.fields) != expected:
        message = f"{model.name}: its classes, fields, bands or 16-bit range are not those of the run."
        raise ParityError(message, quantity="metadata")
    if metadata.int8:
        message = f"{model.name}: is INT8, which cannot equal PyTorch. Its export measured the accuracy instead."
        raise InvalidArgumentError(message, parameter="model")


def _compare_on_image(
    detector: Detector, model: Model, probe: Model, pixels: Pixels, input_name: str, parity: Parity
) -> None:
    """Compare the raw outputs and the detections of `model` and `detector` on `pixels`, and record that in `parity`.

    `probe` is `model` with its predictions as further outputs.
    """
    size, raw_outputs = detector.run_network(torch.tensor(pixels))
    expected_tiles = detector.decode_tiles(size, raw_outputs)
    actual_tiles = _read_tile_predictions(probe, pixels)
    expected = _concatenate_predictions(expected_tiles)
    actual = _concatenate_predictions(actual_tiles)
    parity.record_differences({"outputs": compute_relative_difference(expected.preds, actual.preds)}, input_name)

    # The stored thresholds may pass nothing, which would prove nothing. The first image also fills `max_detections`.
    top_scores = expected.scores.amax(-1).sort(descending=True).values[:_LOW_THRESHOLD_PREDICTION_COUNT]
    low_threshold = 0.99 * float(top_scores[-1]) if parity.images else 0.0
    for min_score in (None, low_threshold):
        detections = model.detect(pixels, min_score)
        thresholds = detector.thresholds if min_score is None else torch.full_like(detector.thresholds, min_score)
        expected_detections = detector.postprocess_tiles(size, expected_tiles, thresholds)
        differences = _compare_detections(detector, expected_detections, detections)
        if any(not difference <= TOLERANCES[quantity] for quantity, difference in differences.items()):
            # A threshold, an overlap or a ranking may depend on rounding noise. That is accepted only if all inputs of
            # those decisions agree, and PyTorch then makes the file's decisions from the file's predictions.
            parity.record_differences(_compare_predictions(expected, actual), input_name)
            replayed_tiles = [
                actual_tile._replace(image_maps=expected_tile.image_maps)
                for actual_tile, expected_tile in zip(actual_tiles, expected_tiles, strict=True)
            ]
            replayed_detections = detector.postprocess_tiles(size, replayed_tiles, thresholds)
            differences = _compare_detections(detector, replayed_detections, detections)
            parity.ties += 1
        parity.record_differences(differences, input_name)
        parity.detections += len(detections)
    parity.images += 1


def _expose_predictions(content: bytes) -> bytes:
    """Return the model `content` with the values in `PREDICTION_NAMES` as further outputs."""
    model = onnx.load_from_string(content)
    for node in model.graph.node:
        for attribute in node.attribute:
            # With tiles they are inside the body of a loop, which must now stack them.
            for body_node in attribute.g.node:
                if body_node.name in PREDICTION_NAMES:
                    node.output.append(body_node.name)
                    body_node.name = body_node.output[0] = f"tile/{body_node.name}"
                    output = onnx.helper.make_tensor_value_info(body_node.name, onnx.TensorProto.FLOAT, None)
                    attribute.g.output.append(output)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in PREDICTION_NAMES)
    exposed_content: bytes = model.SerializeToString()
    return exposed_content


def _read_tile_predictions(probe: Model, pixels: Pixels) -> list[Predictions]:
    """Run `probe` on `pixels`, and return the predictions of each tile. Without tiles, the list has one element."""
    outputs = probe.run(pixels, outputs=PREDICTION_NAMES).values()
    stacked_outputs = [torch.from_numpy(values).reshape(-1, *values.shape[-2:]) for values in outputs]
    return [Predictions(*tensors) for tensors in zip(*stacked_outputs, strict=True)]


def _concatenate_predictions(tiles: list[Predictions]) -> Predictions:
    """Concatenate the per-anchor tensors of all `tiles`."""
    return Predictions(
        preds=torch.cat([tile.preds for tile in tiles]),
        anchors=torch.cat([tile.anchors for tile in tiles]),
        boxes=torch.cat([tile.boxes for tile in tiles]),
        scores=torch.cat([tile.scores for tile in tiles]),
    )


def _compare_predictions(expected: Predictions, actual: Predictions) -> dict[str, float]:
    """Return the largest differences in pixels and in scores between two sets of decoded predictions."""
    box_difference = compute_absolute_difference(expected.boxes, actual.boxes)
    anchor_difference = compute_absolute_difference(expected.anchors, actual.anchors)
    score_difference = compute_absolute_difference(expected.scores, actual.scores)
    return {"pixels": max(box_difference, anchor_difference), "scores": score_difference}


def _compare_detections(detector: Detector, expected: dict[str, Tensor], actual: Detections) -> dict[str, float]:
    """Return the largest difference in each quantity between two results of `detector`. Other labels give infinity."""
    if expected["labels"].tolist() != actual.labels.tolist():
        return {"scores": math.inf}
    differences = {
        "pixels": 0.0,
        "scores": compute_absolute_difference(expected["scores"], torch.from_numpy(actual.scores)),
    }
    actual_fields = {BOXES: actual.boxes, **actual.fields}
    for name, kind in detector.network.fields.items():
        field_type = get_field_type(kind)
        actual_parts = field_type.split_by_unit(actual_fields[name])
        for quantity, expected_part in field_type.split_by_unit(expected[name].numpy()).items():
            compute_difference = compute_relative_difference if quantity == "values" else compute_absolute_difference
            difference = compute_difference(torch.from_numpy(expected_part), torch.from_numpy(actual_parts[quantity]))
            differences[quantity] = max(difference, differences.get(quantity, 0.0))
    return differences
