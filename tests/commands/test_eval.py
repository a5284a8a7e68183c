"""`muntin eval`, and the thresholds that it evaluates."""

import json
import shutil

import onnx
import pytest

import muntin
import scoring
from muntin import CheckFailedError, InvalidArgumentError, OutputExistsError, UnknownNameError, UnusedOptionError
from muntin.config.document import parse_value
from muntin.evaluation.errors import NoSharedClassError
from support.blobs import BLOB_CLASSES, BLOB_POINTS, write_blobs
from support.files import write_coco_subset, write_json

UNSEEN_COUNT = 30


@pytest.fixture(scope="module")
def unseen_labels(tmp_path_factory):
    return write_blobs(tmp_path_factory.mktemp("unseen"), UNSEEN_COUNT, seed=1)


@pytest.fixture(scope="module")
def unseen_metrics(trained, unseen_labels):
    return muntin.eval(trained.model, unseen_labels, fail_under=0.5)


@pytest.fixture(scope="module")
def few_labels(unseen_labels):
    """The first three of the unseen images."""
    return write_coco_subset(unseen_labels, unseen_labels.with_name("few.json"), range(3))


@pytest.fixture(scope="module")
def model_labels(trained, tmp_path_factory):
    """The model's own detections on nine unseen images."""
    path = write_blobs(tmp_path_factory.mktemp("predicted"), 9, seed=1).with_name("predicted.json")
    muntin.label(trained.model, path.parent, format="coco", out=path)
    return path


def read_coco_subset(labels_path, directory, image_count):
    """Return a COCO document of the first `image_count` images of `labels_path`, with absolute file names."""
    return json.loads(write_coco_subset(labels_path, directory / "subset.json", range(image_count)).read_text())


def read_threshold_initializer(model_file):
    (tensor,) = [tensor for tensor in onnx.load(model_file).graph.initializer if tensor.name == "thresholds"]
    return onnx.numpy_helper.to_array(tensor)


def test_eval_equals_pycocotools_on_output_of_predict(trained, blobs, cli):
    status, stdout, _ = cli("eval", trained.model, blobs, "--json", "--split", "train")
    metrics = json.loads(stdout)
    reference = scoring.score_model(trained.model, blobs)
    expected = [reference["AP"], reference["AP50"], reference["point_error"]]
    assert [metrics["AP"], metrics["AP50"], metrics["point_error_px"]] == pytest.approx(expected, abs=1e-4)
    assert (status, list(metrics["classes"]), list(metrics["points"])) == (0, BLOB_CLASSES, BLOB_POINTS)
    assert metrics["AP_interval"][0] < metrics["AP"] < metrics["AP_interval"][1]
    assert metrics["F1"] > 0.95
    assert metrics["images_that_chose_thresholds"] == trained.read_validation_metrics()["images"] > 0


@pytest.mark.parametrize(
    ("minimum", "min_score", "expected_status"), [("0.3", 0.5, 0), ("0.3", 1, 1), ("AP50=0.5", 1, 0)]
)
def test_fail_under_sets_exit_status(trained, few_labels, cli, minimum, min_score, expected_status):
    assert (
        cli("eval", trained.model, few_labels, "--fail-under", minimum, "--min-score", min_score)[0] == expected_status
    )


def test_fail_under_rejects_unknown_metric_and_value_out_of_range():
    with pytest.raises(UnknownNameError) as caught:
        muntin.eval("model.onnx", "labels.json", fail_under="AP5=0.5")
    assert caught.value.name == "AP5"
    with pytest.raises(InvalidArgumentError, match="50") as caught:
        muntin.eval("model.onnx", "labels.json", fail_under="50")
    assert caught.value.parameter == "fail_under"


def test_fail_under_fails_on_model_labels(trained, model_labels, cli):
    status, stdout, stderr = cli("eval", trained.model, model_labels, "--fail-under", 0.1, "--json")
    assert (status, json.loads(stdout)["F1"]) == (1, 1)
    assert "model-labelled" in stderr


def test_fail_under_fails_without_training_record(trained, few_labels, unseen_metrics, tmp_path):
    assert unseen_metrics["grade"] == "good"
    with pytest.raises(CheckFailedError, match="--embed-record") as caught:
        muntin.eval(shutil.copy(trained.model, tmp_path), few_labels, fail_under=0.5)
    assert (caught.value.result["grade"], caught.value.result["images_seen_in_training"]) == ("fair", None)


def test_eval_prefers_test_split_and_joins_classes_by_name(trained, blobs, tmp_path):
    labels = read_coco_subset(blobs, tmp_path, 48)
    for image in labels["images"]:
        image["split"] = "test" if image["id"] < 9 else "train"
    labels["categories"].reverse()
    labels_path = write_json(tmp_path / "labels.json", **labels)
    metrics = muntin.eval(trained.model, labels_path)
    assert (metrics["split"], metrics["images"] + metrics["images_seen_in_training"]) == ("test", 9)
    metrics = muntin.eval(trained.model, labels_path, split="all")
    assert metrics["AP"] == pytest.approx(trained.read_validation_metrics()["AP"], abs=1e-3)
    assert f"{metrics['images']} of these images chose the thresholds" in str(metrics)


def test_eval_rejects_labels_without_shared_class(trained, few_labels, tmp_path):
    labels_path = tmp_path / "labels.json"
    labels_path.write_text(few_labels.read_text().replace('"name": "', '"name": "other '))
    with pytest.raises(NoSharedClassError, match="other disc"):
        muntin.eval(trained.model, labels_path)


def test_eval_scores_only_requested_classes(trained, unseen_labels, unseen_metrics, few_labels, cli):
    metrics = json.loads(cli("eval", trained.model, unseen_labels, "--classes", "鱼", "--json")[1])
    expected = unseen_metrics["classes"]["鱼"]
    assert (metrics["classes"], metrics["AP"]) == ({"鱼": expected}, expected["AP"])
    with pytest.raises(UnknownNameError) as caught:
        muntin.eval(trained.model, few_labels, classes="disk")
    assert caught.value.name == "disk"


def test_min_score_changes_recall_and_not_ap(trained, unseen_labels, unseen_metrics):
    metrics = muntin.eval(trained.model, unseen_labels, min_score=1, classes="disc, 鱼")
    assert (metrics["recall"], metrics["AP"]) == (0, unseen_metrics["AP"])


def test_eval_scores_only_corrected_images_of_pre_labels(trained, model_labels):
    labels = json.loads(model_labels.read_text())
    corrected = labels["annotations"][:3]
    for annotation in corrected:
        annotation["bbox"][0] += 3
    corrected_count = len({annotation["image_id"] for annotation in corrected})
    labels_path = write_json(model_labels.with_name("corrected.json"), **labels)
    metrics = muntin.eval(trained.model, labels_path, fail_under={"F1": 0.5})
    assert (metrics["images"], metrics["model_labelled_images"]) == (corrected_count, 9 - corrected_count)
    assert not metrics["model_labelled"]


@pytest.mark.parametrize("is_declared", [False, True])
def test_class_without_labels_is_scored_only_if_declared(trained, unseen_labels, tmp_path, is_declared):
    labels = read_coco_subset(unseen_labels, tmp_path, 9)
    discs = [annotation for annotation in labels["annotations"] if annotation["category_id"] == 0]
    disc_fraction = len(discs) / len(labels["annotations"])
    labels |= {"annotations": discs, "categories": labels["categories"][: 2 if is_declared else 1]}
    metrics = muntin.eval(trained.model, write_json(tmp_path / "discs.json", **labels))
    assert disc_fraction < 1
    assert metrics["precision"] == pytest.approx(disc_fraction if is_declared else 1)
    assert metrics["undeclared_classes"] == ([] if is_declared else ["鱼"])
    assert ("not scored: 鱼." in str(metrics)) != is_declared


def test_eval_scores_labelled_points_and_names_others(trained, unseen_labels, unseen_metrics, tmp_path):
    labels = read_coco_subset(unseen_labels, tmp_path, UNSEEN_COUNT)
    for category in labels["categories"]:
        category["keypoints"] = ["right"]
    for annotation in labels["annotations"]:
        annotation["keypoints"] = annotation["keypoints"][3:]
    metrics = muntin.eval(trained.model, write_json(tmp_path / "right.json", **labels), report=tmp_path / "a.html")
    assert metrics["points"] == {"right": pytest.approx(unseen_metrics["points"]["right"])}
    assert (metrics["unscored_outputs"], metrics["grade"]) == (["left"], "fair")


@pytest.mark.parametrize(("command_name", "model_count"), [("eval", 1), ("compare", 2)])
def test_report_replaces_file_only_with_overwrite(trained, few_labels, tmp_path, command_name, model_count):
    command = getattr(muntin, command_name)
    arguments = [trained.model] * model_count + [few_labels]
    report_path = tmp_path / "report.html"
    report_path.write_text("notes")
    with pytest.raises(OutputExistsError, match="--overwrite"):
        command(*arguments, report=report_path)
    assert report_path.read_text() == "notes"
    with pytest.raises(OutputExistsError):
        command(*arguments, report=trained.report_path, overwrite=True)
    with pytest.raises(UnusedOptionError):
        command(*arguments, overwrite=True)
    command(*arguments, report=report_path, overwrite=True)
    assert "<h1>" in report_path.read_text()


def test_thresholds_are_stored_in_run_and_model_and_can_be_chosen_again(trained, tmp_path):
    thresholds = json.loads(trained.thresholds_path.read_text())
    assert parse_value(trained.pipeline_path.read_text(), "")["predict"]["thresholds"] is None
    stored = read_threshold_initializer(trained.model)
    assert stored == pytest.approx([thresholds[name] for name in BLOB_CLASSES])
    assert muntin.load(trained.model).metadata.thresholds == list(thresholds.values()) != [0.25, 0.25]
    muntin.export(trained.directory, out=tmp_path / "strict.onnx", set=["predict.recall=0.1"])
    assert (read_threshold_initializer(tmp_path / "strict.onnx") > stored).all()
