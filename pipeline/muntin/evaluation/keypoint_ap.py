"""COCO's keypoint AP, which matches by object keypoint similarity (OKS). hotcoco computes it."""

from collections.abc import Sequence
from typing import Any

import hotcoco
import numpy as np

from muntin.data.coco import CocoBuilder, encode_coco_boxes, encode_coco_keypoints
from muntin.evaluation.results import Results
from muntin.structures.task import LANDMARKS

DEFAULT_SIGMA = 0.05
"""The OKS sigma of a point outside COCO's skeleton. COCO's range from 0.025 for an eye to 0.107 for a hip."""

_SYMMETRIC_SIGMAS = {
    "eye": 0.025,
    "ear": 0.035,
    "shoulder": 0.079,
    "elbow": 0.072,
    "wrist": 0.062,
    "hip": 0.107,
    "knee": 0.087,
    "ankle": 0.089,
}
_COCO_SIGMAS = {"nose": 0.026} | {
    f"{side}_{part}": sigma for part, sigma in _SYMMETRIC_SIGMAS.items() for side in ("left", "right")
}


def get_oks_sigmas(point_names: Sequence[str]) -> list[float]:
    """Return COCO's sigmas if `point_names` are its 17 points in any order, and otherwise `DEFAULT_SIGMA` for each."""
    if set(point_names) == _COCO_SIGMAS.keys():
        return [_COCO_SIGMAS[name] for name in point_names]
    return [DEFAULT_SIGMA] * len(point_names)


def compute_keypoint_ap(results: Results) -> float | None:
    """Return the keypoint AP of `results`, with box areas as object areas. None if no object has a labelled point."""
    records = _list_detection_records(results)
    if not records:
        return 0.0
    ground_truth = _build_ground_truth(results)
    evaluator = hotcoco.COCOeval(ground_truth, ground_truth.load_res(records), "keypoints")
    evaluator.params.kpt_oks_sigmas = get_oks_sigmas(results.data.task.points)
    evaluator.evaluate()
    evaluator.accumulate()
    assert evaluator.eval is not None
    # The axes are IoU, recall, class, area range and cap. A class without objects has -1.
    precisions = np.asarray(evaluator.eval["precision"])[..., 0, -1]
    precisions = precisions[precisions >= 0]
    return float(precisions.mean()) if precisions.size else None


def _list_detection_records(results: Results) -> list[dict[str, Any]]:
    """Return the detections of `results` in COCO's result format."""
    records = []
    for image_index, detections in enumerate(results.detections):
        labels = detections.labels.tolist()
        scores = detections.scores.tolist()
        for label, score, points in zip(labels, scores, detections.fields[LANDMARKS], strict=True):
            keypoints = points.ravel().tolist()
            records.append({"image_id": image_index, "category_id": label, "score": score, "keypoints": keypoints})
    return records


def _build_ground_truth(results: Results) -> hotcoco.COCO:
    builder = CocoBuilder()
    for label, name in enumerate(results.data.task.classes):
        builder.add_category(label, name)
    for image_index, objects in enumerate(results.targets):
        builder.add_image(image_index, size=(0, 0))
        for row, box in enumerate(encode_coco_boxes(objects.boxes).tolist()):
            keypoints = encode_coco_keypoints(objects.fields[LANDMARKS][row])
            is_crowd = bool(objects.ignored[row])
            builder.add_annotation(image_index, int(objects.labels[row]), box, is_crowd=is_crowd, keypoints=keypoints)
    return hotcoco.COCO(builder.to_dict())
