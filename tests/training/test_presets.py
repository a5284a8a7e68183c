"""Each preset learns to detect an object, and gains from more labels."""

import numpy as np
import pytest
import torch

import muntin
from muntin.config.registry import Registry
from muntin.config.resolver import PipelineResolver, find_pipeline
from muntin.model import compute_iou
from muntin.model.run import Run
from support.blobs import BLOB_CLASSES, BLOB_POINTS, compute_blob_points, draw_blob_image
from support.detector_file import DETECTOR_PATH
from support.files import write_coco_subset, write_json
from support.pipelines import TINY_BACKBONE, run_detector

IMAGE_SIDE = 64
TRAINING_IMAGE_COUNT = 48
FIRST_ROUND_IMAGE_COUNT = 6
UNSEEN_IMAGE_INDICES = range(1000, 1040)


def get_object(index):
    """Return the label, x, y and radius of the one large object in image `index`, which every preset can learn."""
    x, y, radius = np.random.default_rng(index).integers([20, 20, 11], [45, 45, 20]).tolist()
    return index % 2, x, y, radius


def draw_image(index):
    return draw_blob_image([get_object(index)], (IMAGE_SIDE, IMAGE_SIDE), index)


def write_labels(directory, has_points):
    """Write the training images and their COCO file to `directory`, and return the path of that file."""
    images, annotations = [], []
    for index in range(TRAINING_IMAGE_COUNT):
        label, x, y, radius = get_object(index)
        draw_image(index).save(directory / f"{index}.png")
        images.append({"id": index, "file_name": f"{index}.png", "width": IMAGE_SIDE, "height": IMAGE_SIDE})
        annotation = {"image_id": index, "category_id": label, "bbox": [x - radius, y - radius, 2 * radius, 2 * radius]}
        if has_points:
            annotation["keypoints"] = [value for point in compute_blob_points(x, y, radius) for value in (*point, 2)]
        annotations.append(annotation)
    point_names = {"keypoints": BLOB_POINTS} if has_points else {}
    categories = [{"id": label, "name": name} | point_names for label, name in enumerate(BLOB_CLASSES)]
    return write_json(directory / "labels.json", images=images, annotations=annotations, categories=categories)


def compute_box_error(index, box, label):
    """Return 1 - IoU of a detection with the object in image `index`, or 1 if its `label` is wrong."""
    expected_label, x, y, radius = get_object(index)
    iou = compute_iou(torch.tensor(box), torch.tensor([x - radius, y - radius, x + radius, y + radius]))
    return 1 - float(iou) if label == expected_label else 1


def measure_errors(run):
    """Return the mean box error of the best detection of `run` on unseen images, and its mean relative point error."""
    detector, _ = run.load_detector()
    box_errors, point_errors = [], []
    for index in UNSEEN_IMAGE_INDICES:
        outputs = run_detector(detector, draw_image(index), min_score=0)
        best_index = outputs["scores"].argmax()
        box_errors.append(compute_box_error(index, outputs["boxes"][best_index], outputs["labels"][best_index]))
        if "landmarks" in outputs:
            _, x, y, radius = get_object(index)
            offsets = outputs["landmarks"][best_index, :, :2] - compute_blob_points(x, y, radius)
            point_errors.append(np.linalg.norm(offsets, axis=1).mean() / (2 * radius))
    return np.mean(box_errors), np.mean(point_errors or [0])


@pytest.mark.parametrize(
    ("preset", "step_count"),
    [
        ("tiny", 80),
        pytest.param("window", 150, marks=pytest.mark.slow),
        pytest.param("detect", 60, marks=pytest.mark.slow),
        pytest.param("nano", 60, marks=pytest.mark.slow),
        pytest.param("localize", 150, marks=pytest.mark.slow),
        pytest.param("ssd", 60, marks=pytest.mark.slow),
        pytest.param("landmarks", 60, marks=pytest.mark.slow),
        pytest.param("large", 60, marks=pytest.mark.slow),
    ],
)
def test_preset_learns_and_its_exported_model_finds_unseen_objects(tmp_path, cli, preset, step_count):
    labels_path = write_labels(tmp_path, has_points=preset == "landmarks")
    run = Run(tmp_path / "run")
    settings = [] if preset == "window" else ["--set", f"model.size={IMAGE_SIDE}", "--set", "train.batch=4"]
    status, stdout, _ = cli(
        "train", labels_path, "-p", preset, "--steps", step_count, "--out", run.directory, *settings
    )
    assert (status, stdout) == (0, f"{run.model}\n")

    model = muntin.load(run.model)
    box_errors = []
    for index in UNSEEN_IMAGE_INDICES[:10]:
        detections = model(draw_image(index), min_score=0)
        box_errors.append(compute_box_error(index, detections.boxes[0], detections.labels[0]))
    assert np.mean(box_errors) < 0.5


@pytest.mark.slow
@pytest.mark.parametrize("preset", sorted(Registry().presets))
def test_second_round_with_eight_times_the_labels_is_no_worse(train, tmp_path, preset):
    settings = {"data.val_share": 0, "model.size": IMAGE_SIDE, "train.batch": 4, "predict.max_detections": 5}
    backbone = PipelineResolver(find_pipeline(preset)).pipeline.model.features[0].use
    if backbone == "timm":
        settings |= {"model.features.0.name": TINY_BACKBONE["name"], "model.features.0.pretrained": False}
    elif backbone == "onnx":
        settings |= {"model.features.0.weights": str(DETECTOR_PATH), "model.features.0.freeze": 0}
        settings["train.pretrained_lr"] = (
            0.3  # Its weights are random, so they need a higher rate than pretrained ones.
        )
    else:
        settings |= {"model.features.0.widths": [8, 32, 32], "train.batch": 16}
    all_labels = write_labels(tmp_path, has_points="landmarks" in preset)
    few_labels = write_coco_subset(all_labels, tmp_path / "few.json", range(FIRST_ROUND_IMAGE_COUNT))
    step_count = 250 if preset == "localize" else 100  # With one prediction per image, a step learns far less.

    first_run = train(few_labels, pipeline=preset, steps=step_count, set=settings)
    second_run = train(all_labels, pipeline=None, from_run=first_run.directory, steps=step_count)

    first_box_error, first_point_error = measure_errors(first_run)
    second_box_error, second_point_error = measure_errors(second_run)
    assert second_box_error <= first_box_error
    assert second_point_error <= first_point_error
    assert second_box_error < 0.5  # Otherwise two models that learned nothing would pass.
