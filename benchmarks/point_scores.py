"""Measure whether a point's score drops when the point is mislocated, outside the image or occluded.

    python benchmarks/point_scores.py MODEL LABELS.json

The labels must have one object an image. For each case it prints the median score, and the probability that a correct
point scores higher than a point of that case (AUROC).
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image

import muntin

MAX_ERROR_FRACTION = 0.03
"""The largest error of a correct point, as a fraction of the object's longer side."""
OCCLUDER_RADIUS_FRACTION = 0.08
"""Half the side of the grey square that occludes a point, as a fraction of the object's longer side."""
OCCLUSIONS_PER_IMAGE = 5


def predict_points(model: muntin.Model, image: Image.Image) -> np.ndarray:
    """Return the [points, 3] x, y and score of the highest-scoring detection in `image`."""
    return model(image, min_score=0).landmarks[0]


def occlude_point(image: Image.Image, x: float, y: float, radius: float) -> Image.Image:
    """Return a copy of `image` with a grey square of side 2 * `radius` centred on (`x`, `y`)."""
    occluded_image = image.copy()
    occluded_image.paste("grey", [round(x - radius), round(y - radius), round(x + radius), round(y + radius)])
    return occluded_image


def collect_scores(model_path: Path, labels_path: Path) -> dict[str, list[float]]:
    """Return the scores of the labelled points in each case: "right", "wrong", "cut off" and "covered"."""
    model = muntin.load(model_path)
    coco = json.loads(labels_path.read_text())
    image_paths = {image["id"]: labels_path.parent / image["file_name"] for image in coco["images"]}
    rng = np.random.default_rng(0)
    scores_by_case = defaultdict(list)
    for annotation in coco["annotations"]:
        image = Image.open(image_paths[annotation["image_id"]]).convert("RGB")
        object_size = max(annotation["bbox"][2:])
        max_error = MAX_ERROR_FRACTION * object_size
        true_points = np.reshape(annotation["keypoints"], (-1, 3))
        is_labelled = true_points[:, 2] > 0

        points = predict_points(model, image)
        is_mislocated = np.linalg.norm(points[:, :2] - true_points[:, :2], axis=1) > max_error
        scores_by_case["right"] += points[is_labelled & ~is_mislocated, 2].tolist()
        scores_by_case["wrong"] += points[is_labelled & is_mislocated, 2].tolist()

        # Shift the image left until a third of the points are outside it.
        shift = round(np.quantile(true_points[is_labelled, 0], 1 / 3))
        shifted_image = image.transform(image.size, Image.Transform.AFFINE, (1, 0, shift, 0, 1, 0), fillcolor="grey")
        is_outside = is_labelled & (true_points[:, 0] < shift - max_error)
        scores_by_case["cut off"] += predict_points(model, shifted_image)[is_outside, 2].tolist()

        for point_index in rng.permutation(np.flatnonzero(is_labelled))[:OCCLUSIONS_PER_IMAGE]:
            x, y = true_points[point_index, :2]
            occluded_image = occlude_point(image, x, y, OCCLUDER_RADIUS_FRACTION * object_size)
            scores_by_case["covered"].append(float(predict_points(model, occluded_image)[point_index, 2]))
    return scores_by_case


def compute_auroc(positive_scores: list[float], negative_scores: list[float]) -> float:
    """Return the probability that a positive scores higher than a negative. A tie counts as half."""
    signs = np.sign(np.subtract.outer(positive_scores, negative_scores))
    return np.mean((signs + 1) / 2)


def main(model_path: Path, labels_path: Path) -> None:
    scores_by_case = collect_scores(model_path, labels_path)
    for case, scores in scores_by_case.items():
        auroc = compute_auroc(scores_by_case["right"], scores)
        print(f"{case}: {len(scores)} points, median score {np.median(scores):.2f}, AUROC {auroc:.2f}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
