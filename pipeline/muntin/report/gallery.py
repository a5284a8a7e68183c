"""Images with their true positives, false positives and missed objects, and the slider that sets their threshold."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from muntin.data import LabelledImage, Objects
from muntin.evaluation.evaluation import Evaluation
from muntin.evaluation.matching import MatchType
from muntin.evaluation.point_errors import find_nearest_detections
from muntin.evaluation.results import Results
from muntin.evaluation.thresholds import THRESHOLD_GRID
from muntin.report.image_names import ImageNames
from muntin.report.pictures import (
    FULL_PICTURE_SIDE,
    OverlayPolygon,
    Picture,
    PictureRegion,
    PolygonRole,
    compute_region_around,
    format_svg_polygons,
    get_whole_region,
)
from muntin.structures import LANDMARKS, VISIBLE, Array, Detections, Task
from muntin.utils.formatting import format_name_list, format_percentage

MAX_DRAWN_COUNT = 500
"""A picture draws at most this many objects, and as many detections and points."""

_GALLERY_SIZE = 12
_MIN_VISIBLE_FRACTION = 0.01  # Of the image's longer side.
_DETAIL_SIDE = 560
_SLIDER_THRESHOLDS = THRESHOLD_GRID.astype(np.float32)


@dataclass(frozen=True, eq=False)
class _ImageMatches:
    """The scored objects and detections of one image.

    Attributes:
        object_scores: The score of each object's true positive, or -1. `objects` is sorted by it.
    """

    image: LabelledImage
    task: Task
    objects: Objects
    object_scores: Array
    detections: Detections
    is_true_positive: Array

    @classmethod
    def from_results(cls, results: Results, image_index: int) -> Self:
        matching = results.matching
        image = results.data.images[image_index]
        match_types = matching.match_types[matching.image_indices == image_index]
        is_scored = match_types != MatchType.IGNORED
        object_scores = matching.object_scores[matching.object_image_indices == image_index]
        order = object_scores.argsort(kind="stable")
        objects = image.objects[~image.objects.ignored][order]
        detections = results.detections[image_index][is_scored]
        is_true_positive = match_types[is_scored] == MatchType.TRUE_POSITIVE
        return cls(image, results.data.task, objects, object_scores[order], detections, is_true_positive)

    def find_errors(self, thresholds: Array) -> tuple[Array, Array]:
        """Return the masks of the missed objects and of the false positives, at [classes] `thresholds`."""
        is_missed = self.object_scores < thresholds[self.objects.labels]
        is_reported = self.detections.scores >= thresholds[self.detections.labels]
        return is_missed, is_reported & ~self.is_true_positive

    def describe_errors(self, thresholds: Array) -> str:
        """Return the caption that counts the errors of each class, at [classes] `thresholds`."""
        is_missed, is_false_positive = self.find_errors(thresholds)
        classes = self.task.classes
        counts = Counter(f"{classes[label]} not found" for label in self.objects.labels[is_missed].tolist())
        counts.update(f"{classes[label]} wrong" for label in self.detections.labels[is_false_positive].tolist())
        if not counts:
            return "No wrong or missed object"
        return format_name_list([f"{count} {error}" for error, count in counts.most_common()])


def build_gallery(evaluation: Evaluation, names: ImageNames) -> list[Picture]:
    """Draw the 12 images with the most errors at the stored thresholds, then the worst point, then the most objects."""
    matching = evaluation.results.matching
    error_counts = matching.count_errors_by_image(evaluation.thresholds)
    max_point_errors = np.zeros(matching.image_count)
    for image_index in range(matching.image_count):
        offsets = _compute_point_offsets(evaluation.results, image_index)
        max_point_errors[image_index] = np.linalg.norm(offsets[:, :2] - offsets[:, 2:], axis=1).max(initial=0)
    object_counts = np.bincount(matching.object_image_indices, minlength=matching.image_count)
    image_indices = np.lexsort((-object_counts, -max_point_errors, -error_counts))[:_GALLERY_SIZE].tolist()
    return [build_picture(evaluation, index, evaluation.thresholds, names, has_slider=True) for index in image_indices]


def build_picture(
    evaluation: Evaluation,
    image_index: int,
    thresholds: Array,
    names: ImageNames,
    *,
    has_slider: bool = False,
    region: PictureRegion | None = None,
) -> Picture:
    """Draw the image at `image_index` with its errors at [classes] `thresholds`.

    Args:
        has_slider: Whether to include what each of the slider's thresholds shows too.
        region: The part of the image to show. By default all of it, or a detail if its errors are too small to see.
    """
    matches = _ImageMatches.from_results(evaluation.results, image_index)
    image = matches.image
    region = region or _choose_region(matches, thresholds)
    lowest_thresholds = np.minimum(thresholds, _SLIDER_THRESHOLDS[0]) if has_slider else thresholds
    object_polygons = _build_object_polygons(matches, region, thresholds)
    detection_polygons = _build_detection_polygons(matches, region, thresholds, lowest_thresholds)
    offsets = _compute_point_offsets(evaluation.results, image_index)

    notes = []
    if region != get_whole_region(image):
        notes.append(f"A detail at x {region.x}, y {region.y}. The counts are for the whole image.")
    counts = {"objects": len(object_polygons), "detections": len(detection_polygons), "points": len(offsets)}
    for noun, count in counts.items():
        if count > MAX_DRAWN_COUNT:
            notes.append(f"Drawn: {MAX_DRAWN_COUNT} of {count} {noun}.")
    step_captions = []
    if has_slider:
        step_captions = [matches.describe_errors(np.full_like(thresholds, step)) for step in _SLIDER_THRESHOLDS]
    return Picture(
        image.path,
        names[image.path],
        region,
        FULL_PICTURE_SIDE,
        caption=matches.describe_errors(thresholds),
        note=" ".join(notes),
        # The highest score is drawn last, so it lies on top.
        polygons=object_polygons[:MAX_DRAWN_COUNT] + detection_polygons[:MAX_DRAWN_COUNT][::-1],
        point_offsets=offsets[:MAX_DRAWN_COUNT].round(1).tolist(),
        step_captions=step_captions,
    )


def build_slider(evaluation: Evaluation) -> dict[str, Any]:
    """Return the slider's range, and the totals over all images at the stored thresholds and at each of its own.

    The keys of the totals are the ids of the elements that show them.
    """
    matching = evaluation.results.matching

    def format_totals(true_positive_count: int, false_positive_count: int) -> dict[str, int | str]:
        prediction_count = true_positive_count + false_positive_count
        precision = format_percentage(true_positive_count / prediction_count) if prediction_count else "\N{EN DASH}"
        return {
            "true-positives": true_positive_count,
            "false-positives": false_positive_count,
            "missed": matching.object_count - true_positive_count,
            "precision": precision,
            "recall": format_percentage(true_positive_count / matching.object_count),
        }

    step_counts = [counts.sum(0).tolist() for counts in matching.count_detections_above(_SLIDER_THRESHOLDS)]
    is_true_positive = matching.is_true_positive[matching.is_counted(evaluation.thresholds)]
    return {
        "thresholds": THRESHOLD_GRID.tolist(),
        "initial": round(float(np.median(evaluation.thresholds)), 2),
        "stored": format_totals(int(is_true_positive.sum()), int((~is_true_positive).sum())),
        "steps": list(map(format_totals, *step_counts, strict=True)),
    }


def _choose_region(matches: _ImageMatches, thresholds: Array) -> PictureRegion:
    """Return the whole image, or a detail around its first error if that would be too small to see."""
    whole_region = get_whole_region(matches.image)
    is_missed, is_false_positive = matches.find_errors(thresholds)
    object_boxes = matches.objects.boxes
    boxes = np.concatenate([object_boxes[is_missed], matches.detections.boxes[is_false_positive], object_boxes])
    min_visible_side = _MIN_VISIBLE_FRACTION * max(whole_region.width, whole_region.height)
    if len(boxes) and (boxes[0, 2:] - boxes[0, :2]).max() < min_visible_side:
        return compute_region_around(boxes[0], _DETAIL_SIDE, matches.image)
    return whole_region


def _build_object_polygons(matches: _ImageMatches, region: PictureRegion, thresholds: Array) -> list[OverlayPolygon]:
    """Return the labels in `region`, lowest score first. Each is visible while it is missed."""
    is_in_region = region.intersects(matches.objects.boxes)
    objects = matches.objects[is_in_region]
    vertex_lists = format_svg_polygons(objects.boxes, objects.compute_outlines(matches.task))
    polygons = []
    for vertices, label, score in zip(vertex_lists, objects.labels, matches.object_scores[is_in_region], strict=True):
        title = matches.task.classes[label]
        is_missed = score < thresholds[label]
        polygons.append(OverlayPolygon(vertices, title, "object", is_missed, _count_passed_steps(score)))
    return polygons


def _build_detection_polygons(
    matches: _ImageMatches, region: PictureRegion, thresholds: Array, lowest_thresholds: Array
) -> list[OverlayPolygon]:
    """Return the detections in `region` that reach `lowest_thresholds`, highest score first."""
    is_drawn = matches.detections.scores >= lowest_thresholds[matches.detections.labels]
    is_drawn &= region.intersects(matches.detections.boxes)
    detections = matches.detections[is_drawn]
    vertex_lists = format_svg_polygons(detections.boxes, detections.outlines)
    polygons = []
    for vertices, label, score, is_true_positive in zip(
        vertex_lists, detections.labels, detections.scores, matches.is_true_positive[is_drawn], strict=True
    ):
        title = f"{matches.task.classes[label]} {score:.2f}"
        role: PolygonRole = "true-positive" if is_true_positive else "false-positive"
        polygons.append(OverlayPolygon(vertices, title, role, score >= thresholds[label], _count_passed_steps(score)))
    return polygons


def _count_passed_steps(score: np.float32) -> int:
    """Return the number of the slider's thresholds that `score` reaches."""
    return int(np.searchsorted(_SLIDER_THRESHOLDS, score, side="right"))


def _compute_point_offsets(results: Results, image_index: int) -> Array:
    """Return [n, 4]: the x and y of each labelled point of the image at `image_index`, and of the predicted one."""
    if not results.has_points:
        return np.zeros((0, 4))
    objects, detections = find_nearest_detections(results.targets[image_index], results.detections[image_index])
    labelled = objects.fields[LANDMARKS]
    predicted = detections.fields[LANDMARKS]
    is_labelled = labelled[..., 2] == VISIBLE
    return np.hstack([labelled[is_labelled, :2], predicted[is_labelled, :2]]).astype(float)
