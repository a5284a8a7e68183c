"""Matching the detections of a data set to its labelled objects, and classifying each false positive."""

from collections.abc import Sequence

import numpy as np

from muntin.data.samples import Objects
from muntin.evaluation.greedy_matching import IOU_THRESHOLDS, GreedyMatcher
from muntin.evaluation.matching import DETECTION_CAP, Matching, MatchType, Outcomes
from muntin.evaluation.overlaps import Overlaps, find_box_overlaps
from muntin.structures import Array, Detections, Geometry

_AREA_RANGES = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}
_FOREGROUND_IOU = IOU_THRESHOLDS[0]
_BACKGROUND_IOU = 0.1
_PAIRS_PER_CHUNK = 20_000

ShapeField = tuple[str, Geometry]
"""The name of the field that holds the shapes of the objects, and its geometry."""


def match_detections(
    targets: Sequence[Objects], detections: Sequence[Detections], class_count: int, shape_field: ShapeField | None
) -> Matching:
    """Match the `detections` of each image to its `targets`, as COCO does.

    Args:
        shape_field: The field whose overlaps and areas are used. With None, those of the boxes are.
    """
    image_indices = np.repeat(np.arange(len(detections)), list(map(len, detections)))
    labels = np.concatenate([image_detections.labels for image_detections in detections])
    scores = np.concatenate([image_detections.scores for image_detections in detections])
    object_image_indices = np.repeat(np.arange(len(targets)), list(map(len, targets)))
    object_labels = np.concatenate([objects.labels for objects in targets])
    is_crowd = np.concatenate([objects.ignored for objects in targets])

    overlaps = _find_overlaps(targets, detections, shape_field)
    is_same_class = labels[overlaps.detection_indices] == object_labels[overlaps.object_indices]
    matcher = GreedyMatcher(overlaps.select_pairs(is_same_class), scores, is_crowd)

    def match_subset(is_counted: Array, is_detection_outside: Array) -> tuple[Array, Outcomes]:
        """Match to the objects in `is_counted`. An unmatched detection in `is_detection_outside` is ignored."""
        matched_objects = matcher.match_detections(is_counted)
        is_true_positive = np.append(is_counted, False)[matched_objects]
        is_ignored = np.where(matched_objects >= 0, ~is_true_positive, is_detection_outside[:, None])
        object_counts = np.bincount(object_labels[is_counted], minlength=class_count)
        return matched_objects[:, 0], Outcomes(is_true_positive, is_ignored, object_counts)

    detection_areas = _compute_areas(detections, shape_field)
    object_areas = _compute_areas(targets, shape_field)
    outcomes_by_size = {}
    for size, (min_area, max_area) in _AREA_RANGES.items():
        is_object_inside = (object_areas >= min_area) & (object_areas <= max_area)
        is_detection_outside = (detection_areas < min_area) | (detection_areas > max_area)
        _, outcomes_by_size[size] = match_subset(is_object_inside & ~is_crowd, is_detection_outside)
    matched_objects, outcomes = match_subset(~is_crowd, np.zeros(len(scores), bool))

    is_single_object = ~is_crowd[overlaps.object_indices]
    same_class_pairs = overlaps.select_pairs(is_single_object & is_same_class)
    other_class_pairs = overlaps.select_pairs(is_single_object & ~is_same_class)
    match_types, object_indices = _classify_errors(same_class_pairs, other_class_pairs, len(scores))
    is_true_positive = outcomes.is_true_positive[:, 0]
    match_types[outcomes.is_ignored[:, 0]] = MatchType.IGNORED
    match_types[is_true_positive] = MatchType.TRUE_POSITIVE
    object_indices[is_true_positive] = matched_objects[is_true_positive]
    object_scores = np.full(len(object_labels), -1, np.float32)
    object_scores[object_indices[is_true_positive]] = scores[is_true_positive]
    # The appended entry maps -1 to itself.
    indices_without_crowds = np.append(np.cumsum(~is_crowd) - 1, -1)
    return Matching(
        image_count=len(detections),
        class_count=class_count,
        image_indices=image_indices,
        labels=labels,
        scores=scores,
        match_types=match_types,
        object_indices=indices_without_crowds[object_indices],
        is_near_other_class=np.bincount(other_class_pairs.detection_indices, minlength=len(scores)) > 0,
        is_over_cap=_rank_within_groups(image_indices * class_count + labels, scores) >= DETECTION_CAP,
        is_crowded=max(map(len, targets)) > DETECTION_CAP,
        outcomes=outcomes,
        outcomes_by_size=outcomes_by_size,
        object_image_indices=object_image_indices[~is_crowd],
        object_labels=object_labels[~is_crowd],
        object_scores=object_scores[~is_crowd],
    )


def _find_overlaps(
    targets: Sequence[Objects], detections: Sequence[Detections], shape_field: ShapeField | None
) -> Overlaps:
    """Return the pairs that reach `_BACKGROUND_IOU`, with indices that run over all images."""
    parts = []
    detection_offset = object_offset = 0
    for objects, image_detections in zip(targets, detections, strict=True):
        pairs = find_box_overlaps(image_detections.boxes, objects.boxes, objects.ignored)
        if shape_field:
            _replace_with_shape_ious(pairs, objects, image_detections, shape_field)
        detection_indices, object_indices, ious = pairs.select_pairs(pairs.ious >= _BACKGROUND_IOU)
        parts.append(Overlaps(detection_indices + detection_offset, object_indices + object_offset, ious))
        detection_offset += len(image_detections)
        object_offset += len(objects)
    return Overlaps.concatenate(parts)


def _replace_with_shape_ious(
    pairs: Overlaps, objects: Objects, detections: Detections, shape_field: ShapeField
) -> None:
    """Overwrite the box IoUs of one image's `pairs` with those of the shapes. A crowd is always its box."""
    name, geometry = shape_field
    pair_indices = (~objects.ignored[pairs.object_indices]).nonzero()[0]
    for start in range(0, len(pair_indices), _PAIRS_PER_CHUNK):
        chunk = pair_indices[start : start + _PAIRS_PER_CHUNK]
        predicted = detections.fields[name][pairs.detection_indices[chunk]]
        labelled = objects.fields[name][pairs.object_indices[chunk]]
        pairs.ious[chunk] = geometry.overlaps(predicted.astype(float), labelled.astype(float))


def _compute_areas(images: Sequence[Objects] | Sequence[Detections], shape_field: ShapeField | None) -> Array:
    """Return the area in pixels of every object or detection in `images`, as one flat array."""
    if shape_field:
        name, geometry = shape_field
        return geometry.compute_areas(np.concatenate([image.fields[name] for image in images]))
    boxes = np.concatenate([image.boxes for image in images]).astype(float)
    areas: Array = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    return areas


def _classify_errors(same_class: Overlaps, other_class: Overlaps, detection_count: int) -> tuple[Array, Array]:
    """Return the `MatchType` that each detection has if it is unmatched, and the object that the error is about.

    Args:
        same_class: The pairs of a detection and an object of its own class.
        other_class: The pairs with objects of other classes.
    """
    match_types = np.full(detection_count, MatchType.BACKGROUND.value)
    object_indices = np.full(detection_count, -1)
    same_class_ious, same_class_objects = same_class.find_best_objects(detection_count)
    other_class_ious, other_class_objects = other_class.find_best_objects(detection_count)
    is_badly_placed = (same_class_ious >= _BACKGROUND_IOU) & (same_class_ious < _FOREGROUND_IOU)
    # A later rule overrides an earlier one.
    for match_type, detection_mask, best_objects in [
        (MatchType.DUPLICATE, same_class_ious >= _FOREGROUND_IOU, same_class_objects),
        (MatchType.WRONG_CLASS, other_class_ious >= _FOREGROUND_IOU, other_class_objects),
        (MatchType.BADLY_PLACED, is_badly_placed, same_class_objects),
    ]:
        match_types[detection_mask] = match_type
        object_indices[detection_mask] = best_objects[detection_mask]
    return match_types, object_indices


def _rank_within_groups(group_ids: Array, scores: Array) -> Array:
    """Return the rank of each of [N] `scores` among those with the same one of `group_ids`. The highest has rank 0."""
    order = np.lexsort((-scores, group_ids))
    sorted_ids = group_ids[order]
    ranks = np.empty(len(scores), np.int64)
    ranks[order] = np.arange(len(scores)) - np.searchsorted(sorted_ids, sorted_ids)
    return ranks
