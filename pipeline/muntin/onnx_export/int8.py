"""Choosing the layers to quantise, so that the INT8 model stays accurate."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import torch

from muntin.data import Dataset
from muntin.data.samples import has_objects
from muntin.data.splitting.sampling import limit_images, shuffle_images
from muntin.evaluation.bootstrap import MIN_INTERVAL_IMAGES, count_images_with_objects
from muntin.evaluation.changes import Change, compare_evaluations, describe_changes
from muntin.evaluation.evaluation import Evaluation
from muntin.evaluation.results import Results
from muntin.inference.model import Model
from muntin.inference.timing import measure_median_latencies
from muntin.model import Network
from muntin.onnx_export.bounds import AccuracyBounds
from muntin.onnx_export.calibration import CALIBRATION_INPUT_COUNT, Float32Array, create_calibration_inputs, run_graph
from muntin.onnx_export.datasets import MAX_SAMPLED_PIXELS
from muntin.onnx_export.draft import ExportDraft, load_draft_model
from muntin.onnx_export.errors import NoValidationDataError, QuantisationError
from muntin.onnx_export.quantiser import Quantiser
from muntin.onnx_export.steps import evaluate_results
from muntin.utils.console import log_message

_SENSITIVITY_INPUT_COUNT = 8
_MIN_INT8_FRACTION = 0.5  # Of the weights. A file with less would be mostly float.


class _Int8Candidate(NamedTuple):
    """A draft with `layer_count` quantised layers, its loaded model, and its changes from the float model."""

    draft: ExportDraft
    model: Model
    layer_count: int
    changes: list[Change]


def quantise_draft(
    draft: ExportDraft,
    training: Dataset,
    measured: Dataset,
    bounds: AccuracyBounds,
    float_results: Results | None = None,
) -> ExportDraft:
    """Return `draft` with as many layers in INT8 as `bounds` allow. It keeps its thresholds.

    Args:
        training: The images to calibrate on. If they have no object, `measured` is used.
        measured: The unseen images on which the accuracy is compared.
        float_results: The results of `draft` on `measured`, if the caller has them.

    Raises:
        QuantisationError: If no network with most of its weights in INT8 is within `bounds`.
    """
    images = shuffle_images(training.images if has_objects(training.images) else measured.images)
    calibration_data = replace(training, images=limit_images(images, CALIBRATION_INPUT_COUNT, MAX_SAMPLED_PIXELS))
    inputs = create_calibration_inputs(draft.detector, draft.pipeline, calibration_data)
    float_model = load_draft_model(draft, "the float32 file")
    float_results = float_results or Results.from_model(float_model, measured)
    baseline = evaluate_results(draft, float_results)
    check_baseline(baseline)

    candidates = _generate_candidates(draft, inputs, baseline)
    candidate = _select_candidate(candidates, bounds, count_images_with_objects(float_results.matching))
    log_message(_describe_uncertainty(candidate.changes[0]))
    models = [float_model, candidate.model]
    float_seconds, int8_seconds = measure_median_latencies(models, [image.path for image in measured.images])
    log_message(describe_costs(float_seconds, float_model.file_size, int8_seconds, candidate.model.file_size))
    return candidate.draft


def check_baseline(baseline: Evaluation) -> None:
    """Raise `NoValidationDataError` if the float model's `baseline` has an AP of 0, so that no loss could show."""
    if not baseline.results.average_precision.compute_metrics()["AP"]:
        raise NoValidationDataError(
            f"Cannot measure the accuracy loss: the float32 model has AP 0.0 on {len(baseline.results.detections)} "
            "unseen images. Pass other images with --data."
        )


def describe_costs(float_seconds: float, float_bytes: int, int8_seconds: float, int8_bytes: int) -> str:
    """Describe the latency and the size of both files, with a warning if the INT8 file is the slower."""
    text = (
        f"On this machine, the float32 file takes {1000 * float_seconds:.1f} ms ({float_bytes / 1e6:.1f} MB) "
        f"and the INT8 file {1000 * int8_seconds:.1f} ms ({int8_bytes / 1e6:.1f} MB)."
    )
    if int8_seconds > float_seconds:
        text += (
            " Warning: INT8 is slower than float32 on this CPU. If you deploy to one like it, keep the float32 file."
        )
    return text


def _generate_candidates(
    draft: ExportDraft, inputs: list[Float32Array], baseline: Evaluation
) -> Iterator[_Int8Candidate]:
    """Calibrate `draft` on `inputs`, and yield it with fewer and fewer INT8 layers, each compared with `baseline`."""
    quantiser = Quantiser(draft.graphs.network, inputs)
    for layers in _generate_layer_sets(quantiser, inputs, draft.detector.network):
        int8_draft = replace(draft, int8_network=quantiser.quantise_layers(layers))
        model = load_draft_model(int8_draft, "the INT8 file")
        results = Results.from_model(model, baseline.results.data)
        changes = compare_evaluations(baseline, baseline.with_results(results))
        log_message(f"With {len(layers)} of {len(quantiser.layers)} layers in INT8: {describe_changes(changes)}.")
        yield _Int8Candidate(int8_draft, model, len(layers), changes)


def _select_candidate(candidates: Iterator[_Int8Candidate], bounds: AccuracyBounds, image_count: int) -> _Int8Candidate:
    """Return the first of `candidates` within `bounds` whose mean errors should stay within them on other images too.

    If none has that margin, return the first within `bounds` on the `image_count` measured images.
    """
    fallback: _Int8Candidate | None = None
    violations: list[Change] = []
    for candidate in candidates:
        violations = bounds.find_violations(candidate.changes)
        if violations:
            continue
        error_changes = [change for change in candidate.changes if change.kind == "error" and change.is_decisive]
        if not bounds.find_possible_violations(error_changes, image_count):
            return candidate
        fallback = fallback or candidate
    if fallback:
        log_message(
            f"None of these has a margin on the mean errors, so the one with {fallback.layer_count} layers in INT8 is "
            "taken."
        )
        return fallback
    if not violations:
        raise QuantisationError(
            f"INT8 needs at least {_MIN_INT8_FRACTION:.0%} of the network's weights to be in convolutions, and this "
            "network has less. Keep the float file."
        )
    raise QuantisationError(
        f"INT8 loses too much accuracy: {describe_changes(violations)}. Keep the float file, "
        "raise --max-ap-loss or --max-error-growth, or measure on more images with --data.",
        measure_names=tuple(change.name for change in violations),
    )


def _generate_layer_sets(quantiser: Quantiser, inputs: list[Float32Array], network: Network) -> Iterator[list[str]]:
    """Yield all layers of `quantiser`, and then all but the 1, 2, 3, 5, 8, ... that are most sensitive on `inputs`."""
    layers = list(quantiser.layers)
    if quantiser.compute_weight_fraction(layers) < _MIN_INT8_FRACTION:
        return
    yield layers
    layers = _sort_by_sensitivity(quantiser, inputs[:_SENSITIVITY_INPUT_COUNT], network)
    float_layer_count = 1
    while quantiser.compute_weight_fraction(layers[float_layer_count:]) >= _MIN_INT8_FRACTION:
        yield layers[float_layer_count:]
        float_layer_count += math.ceil(float_layer_count / 2)


def _sort_by_sensitivity(quantiser: Quantiser, inputs: list[Float32Array], network: Network) -> list[str]:
    """Sort the layers by how much quantising each alone changes the outputs on `inputs`, the most sensitive first."""
    float_outputs = list(run_graph(quantiser.quantise_layers([]), inputs))
    # Only predictions on objects matter, so each one is weighted by its score.
    score_weights = []
    for preds, *_ in float_outputs:
        score_weights.append(network.compute_scores(torch.from_numpy(preds)).amax(-1, keepdim=True).numpy())

    def compute_sensitivity(layer: str) -> float:
        """Return the squared error of the predictions and of each image map, each relative to its own magnitude."""
        int8_outputs = list(run_graph(quantiser.quantise_layers([layer]), inputs))
        sensitivity = 0.0
        for index in (0, *range(2, len(float_outputs[0]))):  # Output 1 holds the anchors.
            error = magnitude = 0.0
            for score_weight, expected, actual in zip(score_weights, float_outputs, int8_outputs, strict=True):
                weight = score_weight if index == 0 else 1
                error += float((weight * (expected[index] - actual[index]) ** 2).sum())
                magnitude += float((weight * expected[index] ** 2).sum())
            sensitivity += error / (magnitude or 1)
        return sensitivity

    return sorted(quantiser.layers, key=compute_sensitivity, reverse=True)


def _describe_uncertainty(ap_change: Change) -> str:
    """Describe how much AP the INT8 file may lose on other images, given the measured `ap_change`."""
    if ap_change.loss_interval is None:
        return (
            f"Under {MIN_INTERVAL_IMAGES} of these images have an object, so the loss on others is unknown. See --data."
        )
    return f"On other images like these, INT8 loses at most {ap_change.loss_interval[1]:.3f} AP (95% interval)."
