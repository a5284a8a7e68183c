"""Choosing the fastest of a run's files, among smaller inputs and INT8, that stays accurate."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from onnx import GraphProto

from muntin.config.resolver import Override, parse_overrides
from muntin.data import Dataset
from muntin.evaluation.bootstrap import count_images_with_objects
from muntin.evaluation.changes import Change, compare_evaluations
from muntin.evaluation.evaluation import Evaluation
from muntin.evaluation.results import Results
from muntin.inference.timing import measure_median_latencies
from muntin.model import Window
from muntin.onnx_export.bounds import AccuracyBounds
from muntin.onnx_export.draft import ExportDraft, load_draft_model
from muntin.onnx_export.graphs import DetectorGraphs
from muntin.onnx_export.int8 import check_baseline, quantise_draft
from muntin.onnx_export.steps import predict_dataset
from muntin.utils.console import log_message
from muntin.utils.errors import MuntinError

_SIZE_FACTORS = (0.875, 0.75, 0.625, 0.5, 0.375)
_MAX_LATENCY_RATIO = 0.85  # A smaller gain is within the noise of timing, or is not worth any accuracy.


class Rejection(StrEnum):
    """The reason why a candidate cannot be chosen."""

    EXCEEDS_BOUNDS = "loses too much"
    UNPROVEN = "too few images to bound the loss"


@dataclass
class FastestCandidate:
    """One combination of an input size and a precision, with its measured accuracy and latency."""

    draft: ExportDraft
    window_settings: dict[str, Any]
    """Those that differ from the original window's."""
    changes: list[Change]
    """From the float file at the original size."""
    rejection: Rejection | None = None
    seconds: float = 0

    def __str__(self) -> str:
        settings = [f"{name}={value}" for name, value in self.window_settings.items()] or ["as trained"]
        return ", ".join([*settings, "INT8" if self.draft.is_int8 else "float"])


def choose_fastest(
    original: ExportDraft,
    training: Dataset,
    measured: Dataset,
    bounds: AccuracyBounds,
    load_variant: Callable[[list[Override]], ExportDraft],
) -> FastestCandidate:
    """Return the fastest variant of `original` that stays within `bounds` on `measured`, and log all that were tried.

    Each is scored at thresholds of its own, so the caller must tune the result's thresholds.

    Args:
        training: The images on which INT8 is calibrated.
        load_variant: Loads `original` again, with further overrides.
    """
    float_results = predict_dataset(original, measured)
    baseline = Evaluation.with_new_thresholds(float_results, original.metadata)
    check_baseline(baseline)
    image_count = count_images_with_objects(float_results.matching)

    def score_candidate(draft: ExportDraft, window_settings: dict[str, Any]) -> FastestCandidate:
        if draft is original:
            return FastestCandidate(draft, window_settings, compare_evaluations(baseline, baseline))
        evaluation = Evaluation.with_new_thresholds(predict_dataset(draft, measured), draft.metadata)
        changes = compare_evaluations(baseline, evaluation)
        return FastestCandidate(draft, window_settings, changes, find_rejection(changes, bounds, image_count))

    int8_network = _try_quantising(original, training, float_results, bounds)
    candidates: list[FastestCandidate] = []
    for settings in _list_window_settings(original.detector.window):
        drafts = [_load_resized_draft(original, settings, load_variant) if settings else original]
        if int8_network is not None:
            drafts.append(replace(drafts[0], int8_network=int8_network))
        new_candidates = [score_candidate(draft, settings) for draft in drafts]
        candidates += new_candidates
        if all(candidate.rejection is Rejection.EXCEEDS_BOUNDS for candidate in new_candidates):
            break

    _measure_latencies(candidates, measured)
    selected = select_candidate(candidates)
    _log_candidates(candidates, selected)
    unproven = [candidate for candidate in candidates if candidate.rejection is Rejection.UNPROVEN]
    if any(_is_clearly_faster(candidate, selected) for candidate in unproven):
        log_message(
            f"A faster file may be accurate enough, but {image_count} images with an object cannot show it. "
            "Name more with --data, or raise --max-ap-loss or --max-error-growth."
        )
    return selected


def find_rejection(changes: list[Change], bounds: AccuracyBounds, image_count: int) -> Rejection | None:
    """Return why a candidate with `changes`, measured on `image_count` images with an object, fails `bounds`.

    Selecting among many candidates favours a lucky sample, so the bounds must hold beyond the sampling error too.
    """
    if bounds.find_violations(changes):
        return Rejection.EXCEEDS_BOUNDS
    return Rejection.UNPROVEN if bounds.find_possible_violations(changes, image_count) else None


def select_candidate(candidates: list[FastestCandidate]) -> FastestCandidate:
    """Select among `candidates`, which go from most to least accurate. A later one must be clearly faster to win."""
    selected = candidates[0]
    for candidate in candidates[1:]:
        if candidate.rejection is None and _is_clearly_faster(candidate, selected):
            selected = candidate
    return selected


def _is_clearly_faster(candidate: FastestCandidate, reference: FastestCandidate) -> bool:
    return candidate.seconds < _MAX_LATENCY_RATIO * reference.seconds


def _try_quantising(
    draft: ExportDraft, training: Dataset, float_results: Results, bounds: AccuracyBounds
) -> GraphProto | None:
    """Return the INT8 network of `draft`, or log why there is none within `bounds` and return None."""
    try:
        return quantise_draft(draft, training, float_results.data, bounds, float_results).int8_network
    except MuntinError as error:
        log_message(f"Only float files are tried. {error}")
        return None


def _list_window_settings(window: Window) -> list[dict[str, Any]]:
    """List the changes to `window` that give smaller and smaller inputs, starting with no change."""
    distinct_settings = [window.smaller(1)]
    for settings in map(window.smaller, _SIZE_FACTORS):
        if settings not in distinct_settings:  # Rounding may give several factors the same size.
            distinct_settings.append(settings)
    return [{}, *distinct_settings[1:]]


def _load_resized_draft(
    original: ExportDraft, window_settings: dict[str, Any], load_variant: Callable[[list[Override]], ExportDraft]
) -> ExportDraft:
    """Load `original` with other `window_settings`, and reuse its traced network."""
    overrides = parse_overrides({f"predict.window.{name}": value for name, value in window_settings.items()})
    draft = load_variant(overrides)
    return replace(draft, graphs=DetectorGraphs(draft.detector, lambda _: original.graphs.network))


def _measure_latencies(candidates: list[FastestCandidate], dataset: Dataset) -> None:
    """Set the `seconds` of each of `candidates` to its median latency on the images of `dataset`."""
    models = [load_draft_model(candidate.draft) for candidate in candidates]
    latencies = measure_median_latencies(models, [image.path for image in dataset.images])
    for candidate, seconds in zip(candidates, latencies, strict=True):
        candidate.seconds = seconds


def _log_candidates(candidates: list[FastestCandidate], selected: FastestCandidate) -> None:
    """Log a table of `candidates` with their latency and accuracy, and mark the `selected` one."""
    name_width = max(len(str(candidate)) for candidate in candidates)
    for candidate in candidates:
        changes = [change for change in candidate.changes if change.is_decisive and change.after is not None]
        values = "  ".join(f"{change.name} {change.after:.3f}" for change in changes)
        remark = "<- chosen" if candidate is selected else candidate.rejection or ""
        log_message(f"{candidate!s:{name_width}}  {1000 * candidate.seconds:7.1f} ms  {values}  {remark}".rstrip())
