"""`--from` keeps the given settings and the learned weights, and derives the other settings again."""

import json

import numpy as np
import pytest
from PIL import Image

from muntin.model.errors import ArchitectureMismatchError
from muntin.training.components import build_components, load_starting_weights
from support.blobs import draw_blob_image, write_blobs
from support.detector_file import DETECTOR_PATH
from support.files import write_coco_subset, write_json
from support.paths import RELEASED_DIRECTORY
from support.pipelines import TINY_BACKBONE, run_detector
from support.training import copy_labelled_images

BOX_LABELS_PATH = RELEASED_DIRECTORY / "blobs/boxes.json"


def test_adding_a_class_keeps_the_detections_of_the_others(train, trained, mutable_blobs):
    content = json.loads(mutable_blobs.read_text())
    content["categories"] = [content["categories"][0] | {"id": 7, "name": "new"}, *reversed(content["categories"])]
    content["annotations"][0]["category_id"] = 7
    run = train(write_json(mutable_blobs, **content), pipeline=None, from_run=trained.directory, steps=1)
    detector, _ = run.load_detector()
    assert detector.task.classes == ("new", "鱼", "disc")

    image = draw_blob_image([(0, 30, 40, 15), (1, 90, 50, 15)])
    expected = run_detector(trained.load_detector()[0], image)
    actual = run_detector(detector, image)
    left_edge_by_label = sorted(zip(actual["labels"], actual["boxes"][:, 0], strict=True))
    assert left_edge_by_label == [(1, pytest.approx(75, abs=2)), (2, pytest.approx(15, abs=2))]
    assert sorted(actual["scores"]) == pytest.approx(sorted(expected["scores"]), abs=0.05)


def test_class_that_the_new_labels_lack_is_logged(plan, trained, mutable_blobs, capsys):
    content = json.loads(mutable_blobs.read_text())
    content["annotations"] = [annotation for annotation in content["annotations"] if annotation["category_id"] == 0]
    plan(write_json(mutable_blobs, **content), pipeline=None, from_run=trained.directory, steps=1)
    assert "labels lack: 鱼." in capsys.readouterr().err


def test_fine_tuning_into_another_architecture_is_rejected(plan, trained):
    settings = {"model.features.1.width": 32}
    components = build_components(plan(pipeline=None, from_run=trained.directory, steps=1, set=settings))
    with pytest.raises(ArchitectureMismatchError):
        load_starting_weights(components)


def test_fine_tuning_keeps_the_architecture_that_the_new_data_would_not_select(train, plan, tmp_path):
    content = json.loads(write_blobs(tmp_path, 12).read_text())
    for annotation in content["annotations"]:
        del annotation["keypoints"]
    uniform_labels = write_json(tmp_path / "uniform.json", **content)
    for index, annotation in enumerate(content["annotations"]):
        side = 120 if index % 2 else 20
        annotation["bbox"] = [0, 0, side, side]
    varied_labels = write_json(tmp_path / "varied.json", **content)
    settings = {"model.features.0.name": TINY_BACKBONE["name"], "model.features.0.pretrained": False, "model.size": 256}
    first_run = train(varied_labels, pipeline="detect", steps=1, set=settings | {"train.batch": 1})

    def get_max_stride(resolver):
        return resolver.pipeline.model.features[0].settings["max_stride"]

    assert get_max_stride(first_run.load_resolver()) is None
    assert get_max_stride(plan(uniform_labels, pipeline="detect", steps=1, set=settings).resolver) == 16
    for pipeline in (None, "detect"):
        fine_tuning_plan = plan(uniform_labels, pipeline=pipeline, steps=1, from_run=first_run.directory)
        assert get_max_stride(fine_tuning_plan.resolver) is None
        load_starting_weights(build_components(fine_tuning_plan))


def test_given_settings_last_through_two_rounds_and_derived_ones_follow_the_data(train, plan, tmp_path, capsys):
    settings = {
        "model.features.0.weights": str(DETECTOR_PATH),
        "data.val_share": 0,
        "train.batch": 2,
        "train.augment.0.shift": 0.2,
        "predict.thresholds": {"disc": 0.7, "鱼": 0.6},
        "predict.max_detections": 7,
    }
    few_labels = write_coco_subset(BOX_LABELS_PATH, tmp_path / "few.json", range(6))
    first_run = train(few_labels, pipeline="coco", steps=1, set=settings)
    capsys.readouterr()
    second_run = train(BOX_LABELS_PATH, pipeline=None, from_run=first_run.directory, steps=1)
    assert "train.batch=2" in capsys.readouterr().err
    first_lr, second_lr = [run.load_resolver().pipeline.train.pretrained_lr for run in (first_run, second_run)]
    assert second_lr == pytest.approx(first_lr * 24 / 6)

    third_plan = plan(BOX_LABELS_PATH, pipeline=None, from_run=second_run.directory, set={"data.classes": ["disc"]})
    pipeline = third_plan.resolver.pipeline
    assert pipeline.train.batch == 2
    assert pipeline.train.augment[0].settings["shift"] == 0.2
    assert pipeline.predict.max_detections == 7
    assert pipeline.predict.thresholds == {"disc": 0.7}
    assert pipeline.train.steps > 1


@pytest.mark.parametrize("first_range", [(1000, 5000), pytest.param((0, 65535), marks=pytest.mark.slow)])
def test_16_bit_mapping_of_the_first_round_that_has_one_is_kept(train, plan, tmp_path, capsys, first_range):
    def write_16_bit_copy(name, level_range):
        labels_path = copy_labelled_images(BOX_LABELS_PATH, tmp_path / name)
        for image in json.loads(labels_path.read_text())["images"]:
            image_path = labels_path.with_name(image["file_name"])
            grey = np.asarray(Image.open(image_path).convert("L"), float)
            Image.fromarray(np.interp(grey, (grey.min(), grey.max()), level_range).astype(np.uint16)).save(image_path)
        return labels_path

    options = {"pipeline": None, "steps": 1, "set": {"data.val_share": 0}}
    run_directory = RELEASED_DIRECTORY / "4f4ddf5/coco"  # This run has seen only 8-bit images.
    for labels_path in (write_16_bit_copy("first", first_range), BOX_LABELS_PATH):
        run = train(labels_path, from_run=run_directory, **options)
        assert run.read_checkpoint().task.range_16_bit == first_range
        run_directory = run.directory
    last_plan = plan(write_16_bit_copy("last", (2000, 9000)), from_run=run_directory, **options)
    assert last_plan.training.task.range_16_bit == first_range
    assert ("clips 24 " in capsys.readouterr().err) == (first_range[1] < 9000)
