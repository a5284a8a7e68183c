"""Training the `coco` preset, which starts from a pretrained detector's ONNX file."""

import json
import shutil

import pytest
import torch

import muntin
import scoring
from support.detector_file import DETECTOR_PATH, YOLOX_NANO_PATH
from support.files import write_coco_subset, write_json
from support.paths import SHARED_DIRECTORY, requires_shared_data

WEIGHTS_KEY = "model.features.0.weights"
SPLITS_DIRECTORY = SHARED_DIRECTORY / "splits"


def write_box_subset(source_path, path, image_count, class_name=None):
    """Write the boxes of the first `image_count` images of a COCO file, or of those that show `class_name`."""
    content = json.loads(source_path.read_text())
    categories = [{"id": category["id"], "name": category["name"]} for category in content["categories"]]
    images = content["images"]
    if class_name:
        (category_id,) = [category["id"] for category in categories if category["name"] == class_name]
        image_ids = {record["image_id"] for record in content["annotations"] if record["category_id"] == category_id}
        first_ids = sorted(image_ids)[:image_count]
        images = [image for image in images if image["id"] in first_ids]
    images = [image | {"file_name": str(source_path.parent / image["file_name"])} for image in images[:image_count]]
    image_ids = {image["id"] for image in images}
    annotations = []
    for record in content["annotations"]:
        if record["image_id"] in image_ids:
            annotations.append(
                {key: record[key] for key in ("image_id", "category_id", "bbox", "iscrowd") if key in record}
            )
    return write_json(path, images=images, annotations=annotations, categories=categories)


def test_run_learns_points_and_resumes_and_fine_tunes_without_the_file(train, interrupted, tmp_path):
    weights_path = shutil.copy(DETECTOR_PATH, tmp_path / "detector.onnx")
    settings = {WEIGHTS_KEY: weights_path, "model.size": 96, "train.batch": 4}
    expected_weights = train(pipeline="coco", steps=4, set=settings).read_checkpoint().weights
    stopped_run = interrupted(pipeline="coco", set=settings)
    weights_path.unlink()
    moved_directory = stopped_run.directory.rename(tmp_path / "moved")

    resumed_run = train(None, out=None, pipeline=None, resume=moved_directory)
    torch.testing.assert_close(resumed_run.read_checkpoint().weights, expected_weights, rtol=0, atol=0)

    fine_tuned_run = train(pipeline=None, from_run=moved_directory, steps=1, set={"train.lr": 1e-9})
    shutil.rmtree(moved_directory)
    assert "landmarks" in fine_tuned_run.load_detector()[0].output_names
    key = "heads.0.last.0.weight"
    torch.testing.assert_close(fine_tuned_run.read_checkpoint().weights[key], expected_weights[key])


@pytest.mark.parametrize(("class_names", "is_advised"), [(["person", "forklift"], True), (["disc", "square"], False)])
def test_training_advises_the_preset_if_coco_has_the_classes(train, blobs, tmp_path, capsys, class_names, is_advised):
    path = write_coco_subset(blobs, tmp_path / "labels.json", range(20))
    content = json.loads(path.read_text())
    content["categories"] = [{"id": label, "name": name} for label, name in enumerate(class_names)]
    content["annotations"] = [annotation | {"keypoints": []} for annotation in content["annotations"]]
    train(write_json(path, **content), pipeline="tiny", steps=1, set={"model.size": 64})
    assert ("-p coco" in capsys.readouterr().err) == is_advised


@pytest.mark.slow
@requires_shared_data
def test_fifteen_images_give_a_useful_model_whole_tiled_and_in_int8(tmp_path):
    train_path = write_box_subset(SPLITS_DIRECTORY / "street/train.json", tmp_path / "train.json", 15, "person")
    test_path = SPLITS_DIRECTORY / "street/test.json"
    settings = {WEIGHTS_KEY: YOLOX_NANO_PATH, "data.classes": ["person"]}
    run = muntin.train(train_path, out=tmp_path / "run", pipeline="coco", steps=100, set=settings)
    assert muntin.eval(run.model, test_path)["AP50"] > 0.65
    muntin.export(run.directory, out=tmp_path / "tiled.onnx", window="tiled")
    assert muntin.eval(tmp_path / "tiled.onnx", test_path)["AP50"] > 0.55
    muntin.export(run.directory, out=tmp_path / "int8.onnx", int8=True, max_ap_loss=0.03)
    assert muntin.eval(tmp_path / "int8.onnx", test_path)["AP50"] > 0.55


@pytest.mark.slow
@requires_shared_data
def test_unknown_class_starts_from_the_class_that_matches_its_objects(tmp_path, capsys):
    raccoon_path = SPLITS_DIRECTORY / "raccoon/train.json"
    test_path = SPLITS_DIRECTORY / "raccoon/test.json"
    settings = {WEIGHTS_KEY: YOLOX_NANO_PATH, "train.lr": 1e-9}
    untrained_run = muntin.train(raccoon_path, out=tmp_path / "untrained", pipeline="coco", steps=1, set=settings)
    assert "raccoon from cat" in capsys.readouterr().err
    assert scoring.score_model(untrained_run.model, test_path)["AP50"] > 0.7


@pytest.mark.slow
@requires_shared_data
def test_second_round_with_more_labels_and_a_new_class_raises_the_ap(tmp_path):
    raccoon_path = SPLITS_DIRECTORY / "raccoon/train.json"
    first_labels = write_box_subset(raccoon_path, tmp_path / "few-raccoons.json", 18)
    second_labels = [
        write_box_subset(raccoon_path, tmp_path / "raccoons.json", 160),
        write_box_subset(SPLITS_DIRECTORY / "glue-tubes/train.json", tmp_path / "tubes.json", 30),
    ]
    settings = {WEIGHTS_KEY: YOLOX_NANO_PATH, "model.size": 224}
    first_run = muntin.train(first_labels, out=tmp_path / "first", pipeline="coco", steps=150, set=settings)
    second_run = muntin.train(second_labels, out=tmp_path / "second", from_run=first_run.directory, steps=150)
    test_path = SPLITS_DIRECTORY / "raccoon/test.json"
    assert muntin.eval(second_run.model, test_path)["AP"] > muntin.eval(first_run.model, test_path)["AP"]
    assert muntin.eval(second_run.model, SPLITS_DIRECTORY / "glue-tubes/test.json")["AP50"] > 0.8
