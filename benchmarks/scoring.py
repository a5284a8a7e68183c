"""Score an exported model on a COCO file, with pycocotools and none of muntin's own metrics.

python benchmarks/scoring.py MODEL LABELS.json
"""

import io
import json
import subprocess
import sys
from collections.abc import Iterable
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from racing import MUNTIN_COMMAND

type DetectionsByImage = dict[int, list[dict]]
"""The detections of each image id, in the JSON format of `muntin predict`."""


def predict_images(model_path: Path, image_paths: list[Path]) -> list[list[dict]]:
    """Run `muntin predict`, and return each image's detections down to a score of 0.001."""
    command = [*MUNTIN_COMMAND, "predict", model_path, *image_paths, "--min-score", "0.001"]
    lines = subprocess.check_output(command).splitlines()
    return [json.loads(line)["detections"] for line in lines]


def score_model(model: Path, labels: Path) -> dict[str, float]:
    """Return the box AP and AP50 of the ONNX file `model` on the COCO file `labels`, and any point errors."""
    with redirect_stdout(io.StringIO()):
        ground_truth = COCO(labels)
        image_paths = [labels.parent / image["file_name"] for image in ground_truth.imgs.values()]
        detections_by_image = dict(zip(ground_truth.imgs, predict_images(model, image_paths), strict=True))
        box_metrics = compute_box_ap(ground_truth, detections_by_image)
        return box_metrics | compute_point_errors(ground_truth, detections_by_image)


def build_coco_results(detections_by_image: DetectionsByImage, categories: Iterable[dict]) -> list[dict]:
    """Convert `detections_by_image` to COCO's results format, with the ids of `categories`."""
    category_ids = {category["name"]: category["id"] for category in categories}
    results = []
    for image_id, detections in detections_by_image.items():
        for detection in detections:
            result = {
                "image_id": image_id,
                "category_id": category_ids[detection["label"]],
                "score": detection["score"],
                "bbox": _convert_to_xywh(detection["box"]),
            }
            results.append(result)
    return results


def compute_box_ap(ground_truth: COCO, detections_by_image: DetectionsByImage) -> dict[str, float]:
    """Return COCO's box "AP" and "AP50"."""
    results = build_coco_results(detections_by_image, ground_truth.cats.values())
    evaluator = COCOeval(ground_truth, ground_truth.loadRes(results), "bbox")
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    return {"AP": float(evaluator.stats[0]), "AP50": float(evaluator.stats[1])}


def compute_point_errors(ground_truth: COCO, detections_by_image: DetectionsByImage) -> dict[str, float]:
    """Return the mean and the median error of the labelled points in pixels, or an empty dict if there are none.

    In an image with n objects, each object is matched to the nearest box among the n highest-scoring detections.
    """
    errors = []
    for image_id, detections in detections_by_image.items():
        annotations = [annotation for annotation in ground_truth.imgToAnns[image_id] if "keypoints" in annotation]
        candidate_boxes = [_convert_to_xywh(detection["box"]) for detection in detections[: len(annotations)]]
        for annotation in annotations:
            box_distances = np.abs(np.subtract(candidate_boxes, annotation["bbox"])).sum(1)
            predicted_points = np.array(detections[box_distances.argmin()]["landmarks"])
            true_points = np.reshape(annotation["keypoints"], (-1, 3))
            distances = np.linalg.norm(predicted_points[:, :2] - true_points[:, :2], axis=1)
            errors.extend(distances[true_points[:, 2] > 0])
    if not errors:
        return {}
    return {"point_error": float(np.mean(errors)), "median_point_error": float(np.median(errors))}


def _convert_to_xywh(box: list[float]) -> list[float]:
    x1, y1, x2, y2 = box
    return [x1, y1, x2 - x1, y2 - y1]


def main(model_path: Path, labels_path: Path) -> None:
    metrics = score_model(model_path, labels_path)
    print(json.dumps({name: round(value, 3) for name, value in metrics.items()}))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
