"""Choosing the class of a pretrained detector (the source) that each of the user's classes starts from."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from muntin.data import log_message
from muntin.model import Head, Targets, compute_iou
from muntin_plugins.coco_classes import COCO_CLASSES, find_coco_index

MIN_MATCH_SCORE = 0.15
_MIN_IOU = 0.5


class SourcePredictions(NamedTuple):
    """The predictions of the pretrained detector for a batch, with the batch's labels."""

    boxes: Tensor
    """[B, N, 4]"""
    objectness: Tensor
    """[B, N], from 0 to 1."""
    scores: Tensor
    """[B, N, source classes], from 0 to 1."""
    targets: Targets


def find_added_classes(class_names: Sequence[str], earlier: Head) -> dict[int, str]:
    """Return, by label, those of `class_names` for which the head `earlier` has no column."""
    return {label: name for label, name in enumerate(class_names) if f"class {name}" not in earlier.columns}


def match_classes(
    name_by_label: dict[int, str],
    source_names: Sequence[str],
    predictions: Iterable[SourcePredictions],
    min_score: float = MIN_MATCH_SCORE,
) -> dict[int, int]:
    """Return the index in `source_names` for each label in `name_by_label` that has a match, and log the matches.

    A class that COCO has is matched by name. Any other takes the source class that scores its objects highest, if
    their mean score reaches `min_score`. `predictions` is read only if there is such a class.
    """
    source_index_by_label = {}
    if list(source_names) == COCO_CLASSES:
        for label, name in name_by_label.items():
            coco_index = find_coco_index(name)
            if coco_index is not None:
                source_index_by_label[label] = coco_index

    unmatched_labels = name_by_label.keys() - source_index_by_label.keys()
    if unmatched_labels:
        for label, mean_scores in _compute_mean_scores(predictions).items():
            if label in unmatched_labels and mean_scores.max() >= min_score:
                source_index_by_label[label] = int(mean_scores.argmax())

    if source_index_by_label:
        matches = sorted(source_index_by_label.items())
        descriptions = [f"{name_by_label[label]} from {source_names[index]}" for label, index in matches]
        log_message(f"Classes that start from the detector's own: {', '.join(descriptions)}.")
    return source_index_by_label


def _compute_mean_scores(predictions: Iterable[SourcePredictions]) -> dict[int, Tensor]:
    """Compute, by label, the mean [source classes] scores of the most confident box in `predictions` on each object.

    An object that no predicted box overlaps scores 0.
    """
    scores_by_label: dict[int, list[Tensor]] = defaultdict(list)
    for boxes, objectness, scores, targets in predictions:
        for image_index, object_index in targets.real.nonzero().tolist():
            is_on_object = compute_iou(targets.boxes[image_index, object_index], boxes[image_index]) > _MIN_IOU
            confidence, anchor_index = (is_on_object * objectness[image_index]).max(0)
            label = int(targets.labels[image_index, object_index])
            scores_by_label[label].append(scores[image_index, anchor_index] * (confidence > 0))
    return {label: torch.stack(object_scores).mean(0) for label, object_scores in scores_by_label.items()}
