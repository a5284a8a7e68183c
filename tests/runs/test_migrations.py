"""The runs, pipeline files and models of the earlier releases still open in full."""

import json
from pathlib import Path

import pytest

import muntin
from muntin.config.document import parse_value
from muntin.config.resolver import PipelineResolver
from muntin.model.run import Run
from muntin.training.components import build_components, load_starting_weights
from support.blobs import get_plan_indices, read_split_indices
from support.paths import RELEASED_DIRECTORY
from support.structures import assert_same_detections
from support.training import copy_run

FIRST_RELEASE = RELEASED_DIRECTORY
SECOND_RELEASE = RELEASED_DIRECTORY / "4f4ddf5"
LABELS_PATH = RELEASED_DIRECTORY / "blobs/labels.json"


@pytest.fixture
def copy_released_run(tmp_path):
    """A function that copies a released run, and points the copy at the real directory of its images."""

    def copy_and_relocate(directory):
        run = copy_run(Run(directory), tmp_path / directory.name)
        for path in (run.pipeline_path, run.digests_path, run.split_path):
            if path.exists():
                path.write_text(path.read_text().replace("/blobs/", f"{LABELS_PATH.parent.as_posix()}/"))
        return run

    return copy_and_relocate


def assert_released_detections(model_path, release, name, tolerance=0.01):
    """Assert that `model_path` gives the detections that the directory `release` recorded under `name`."""
    expected_by_image = json.loads((release / "detections.json").read_text())[name]
    assert any(expected_by_image.values())
    model = muntin.load(model_path)
    for image_name, expected in expected_by_image.items():
        assert_same_detections(model(LABELS_PATH.with_name(image_name)).to_json(), expected, tolerance)


@pytest.mark.parametrize(("name", "file_name"), [("finished", "finished/model.onnx"), ("boxes", "boxes.onnx")])
def test_first_release_model_predicts_the_same_and_has_no_training_record(name, file_name, tmp_path):
    assert_released_detections(FIRST_RELEASE / file_name, FIRST_RELEASE, name)
    metrics = muntin.eval(FIRST_RELEASE / file_name, LABELS_PATH, report=tmp_path / "report.html")
    assert metrics["images"] == 24
    assert metrics["images_seen_in_training"] is None
    assert "<h1>Perhaps tested on its own training images" in (tmp_path / "report.html").read_text()


def test_first_release_run_verifies_and_exports_the_same_model_with_a_training_record(copy_released_run, tmp_path):
    run = copy_released_run(FIRST_RELEASE / "finished")
    assert muntin.verify(run.directory, run.model, LABELS_PATH.with_name("1.png")).detections > 0
    model_path = tmp_path / "exported.onnx"
    muntin.export(run.directory, out=model_path, embed_record=True)
    assert_released_detections(model_path, FIRST_RELEASE, "finished")
    assert muntin.load(model_path).metadata.thresholds == muntin.load(run.model).metadata.thresholds
    metrics = muntin.eval(model_path, LABELS_PATH)
    assert metrics["images"] == metrics["images_that_chose_thresholds"] == 6
    assert metrics["images_seen_in_training"] == 18


@pytest.mark.parametrize("name", ["finished", "stopped"])
def test_first_release_run_is_fine_tuned_with_its_split(copy_released_run, train, name):
    earlier_run = copy_released_run(FIRST_RELEASE / name)
    # That release stored no split, but listed the 18 training images first.
    indices = [int(Path(path).stem) for path in json.loads(earlier_run.digests_path.read_text())]
    run = train(LABELS_PATH, pipeline=None, from_run=earlier_run.directory, steps=1, seed=5)
    assert read_split_indices(run) == [set(indices[:18]), set(indices[18:])]


def test_first_release_stopped_run_resumes_to_the_model_of_that_release(copy_released_run):
    run = muntin.train(resume=copy_released_run(FIRST_RELEASE / "stopped").directory)
    assert_released_detections(run.model, FIRST_RELEASE, "resumed", tolerance=0.05)
    assert run.read_validation_metrics()["images"] == 6


def test_first_release_stopped_run_resumes_although_its_label_digests_differ(copy_released_run, train, capsys):
    run = copy_released_run(FIRST_RELEASE / "stopped")
    digests = json.loads(run.digests_path.read_text())
    run.digests_path.write_text(json.dumps({path: [file_digest, "0"] for path, (file_digest, _) in digests.items()}))
    assert train(None, out=None, pipeline=None, resume=run.directory).read_checkpoint().state == {}
    assert "labels of 24 images" in capsys.readouterr().err


def test_first_release_stopped_run_without_its_labels_counts_every_image_as_trained_on():
    split = Run(FIRST_RELEASE / "stopped").read_split()
    assert len(split.train) == 24
    assert split.val == []


def test_first_release_pipeline_file_resolves_to_the_same_settings(train):
    run = train(LABELS_PATH, pipeline=FIRST_RELEASE / "pipeline.yaml", steps=1)
    actual = parse_value(run.pipeline_path.read_text(), "actual")
    expected = parse_value((FIRST_RELEASE / "stopped/pipeline.yaml").read_text(), "expected")
    expected["format"] = 2
    expected["data"] |= {"train": str(LABELS_PATH), "skeleton": None, "bands": None}
    expected["model"]["size_factor"] = 1
    expected["model"]["features"][1]["depth"] = 0
    expected["model"]["heads"][0]["share_weights"] = True
    expected["model"]["heads"][1] |= {"share_weights": True, "margin": 0.03}
    expected["train"] |= {"steps": 1, "patience": None}
    expected["train"]["augment"][0]["stretch"] = 0
    expected["predict"]["mirror"] = False
    del actual["derived"]
    assert actual["train"].pop("optimiser")["use"] == "muon"
    assert actual == expected


@pytest.mark.parametrize(
    ("name", "file_name"),
    [("finished", "finished/model.onnx"), ("coco", "coco/model.onnx"), ("rotated", "rotated.onnx")],
)
def test_second_release_model_predicts_the_same_and_knows_its_training_images(name, file_name):
    assert_released_detections(SECOND_RELEASE / file_name, SECOND_RELEASE, name)
    metrics = muntin.eval(SECOND_RELEASE / file_name, LABELS_PATH)
    assert metrics["images"] == 6
    assert metrics["images_seen_in_training"] == 18


@pytest.mark.slow
@pytest.mark.parametrize("name", ["finished", "coco"])
def test_second_release_run_exports_the_same_model(copy_released_run, tmp_path, name):
    muntin.export(copy_released_run(SECOND_RELEASE / name).directory, out=tmp_path / "exported.onnx")
    assert_released_detections(tmp_path / "exported.onnx", SECOND_RELEASE, name)


@pytest.mark.slow
def test_second_release_stopped_run_resumes_to_the_model_of_that_release(copy_released_run):
    run = muntin.train(resume=copy_released_run(SECOND_RELEASE / "stopped").directory)
    assert_released_detections(run.model, SECOND_RELEASE, "resumed", tolerance=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["finished", "stopped", "coco"])
def test_second_release_run_is_fine_tuned_with_its_split(copy_released_run, plan, name):
    earlier_run = copy_released_run(SECOND_RELEASE / name)
    labels_path = LABELS_PATH if name == "finished" else LABELS_PATH.with_name("boxes.json")
    training_plan = plan(labels_path, pipeline=None, from_run=earlier_run.directory, steps=1, seed=5)
    assert get_plan_indices(training_plan) == read_split_indices(earlier_run)
    components = build_components(training_plan)
    load_starting_weights(components)
    with components.open_hardware() as hardware:
        assert components.run_trial_step(hardware).loss > 0


def test_format_1_run_derives_again_only_what_its_rules_could_have_derived(copy_released_run, plan, capsys):
    def plan_fine_tuning(name):
        return plan(LABELS_PATH, pipeline=None, from_run=copy_released_run(SECOND_RELEASE / name).directory, steps=2400)

    coco_plan = plan_fine_tuning("coco")
    assert {"train.lr", "train.pretrained_lr", "train.augment.0.scale"} <= coco_plan.derived_settings.keys()
    assert coco_plan.resolver.pipeline.train.pretrained_lr == 0.0009  # It was 0.0018, for 300 steps.
    pipeline = plan_fine_tuning("finished").resolver.pipeline
    assert (pipeline.train.pretrained_lr, pipeline.model.size, pipeline.train.batch) == (0.5, 64, 8)
    assert "--set model.size=auto --set train.batch=auto" in capsys.readouterr().err


def test_format_1_file_outside_a_run_keeps_all_of_its_settings():
    pipeline = PipelineResolver(SECOND_RELEASE / "stopped/pipeline.yaml").pipeline
    assert (pipeline.format, pipeline.train.lr, pipeline.train.pretrained_lr) == (2, 0.008, 0.04)
