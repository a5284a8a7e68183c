"""No metric or verdict of `muntin eval` rests on an image that the model trained on or labelled."""

import json
import re

import pytest

import muntin
import scoring
from support.blobs import read_split_indices, write_blobs
from support.files import write_coco_subset, write_json


def read_report_title(report_path):
    return re.search("<h1>(.*?)</h1>", report_path.read_text())[1]


@pytest.fixture(scope="module")
def unseen_blobs(tmp_path_factory):
    return write_blobs(tmp_path_factory.mktemp("unseen"), 60, seed=1)


def test_eval_excludes_and_counts_training_images(trained, blobs, cli, tmp_path):
    train_indices, val_indices = read_split_indices(trained)
    assert train_indices == set(range(48)) - val_indices
    assert len(val_indices) == 10
    metrics = muntin.eval(trained.model, blobs)
    assert (metrics["images"], metrics["images_seen_in_training"]) == (10, 38)
    assert not metrics["scored_on_training_images"]
    reference = scoring.score_model(trained.model, write_coco_subset(blobs, tmp_path / "val.json", val_indices))
    assert metrics["AP"] == pytest.approx(reference["AP"], abs=1e-4)
    assert "38 more images" in cli("eval", trained.model, blobs)[1]
    assert muntin.eval(trained.model, blobs, split="train")["images"] == 48


def test_eval_on_only_training_images_gives_no_verdict(trained, blobs, cli, tmp_path):
    train_indices = sorted(read_split_indices(trained)[0])[:12]
    labels_path = write_coco_subset(blobs, tmp_path / "seen.json", train_indices)
    status, stdout, _ = cli("eval", trained.model, labels_path, "--report", tmp_path / "report.html")
    assert status == 0
    assert read_report_title(tmp_path / "report.html") == "Not tested on new images"
    assert "trained on 12 of these images" in stdout
    assert "AP50 1.000" in stdout
    assert cli("eval", trained.model, labels_path, "--fail-under", 0.1)[0] == 1
    assert cli("eval", trained.model, labels_path, "--fail-under", 0.1, "--split", "train")[0] == 0


def test_eval_on_model_labels_gives_no_verdict(trained, unseen_blobs, cli, tmp_path):
    labels_path = tmp_path / "predicted.json"
    muntin.label(trained.model, unseen_blobs.parent, format="coco", out=labels_path)
    status, stdout, _ = cli("eval", trained.model, labels_path, "--report", tmp_path / "report.html")
    assert status == 0
    assert "marked as model-labelled" in stdout
    assert read_report_title(tmp_path / "report.html").startswith("Tested only against a model")


def test_verdict_names_classes_that_model_lacks(trained, unseen_blobs, tmp_path):
    report_path = tmp_path / "report.html"
    muntin.eval(trained.model, unseen_blobs, report=report_path)
    assert read_report_title(report_path).startswith("Ready")

    labels_path = write_coco_subset(unseen_blobs, tmp_path / "labels.json", range(60))
    document = json.loads(labels_path.read_text())
    document["categories"].append(document["categories"][0] | {"id": 7, "name": "platelet"})
    document["annotations"].append(document["annotations"][0] | {"category_id": 7, "bbox": [0, 0, 9, 9]})
    metrics = muntin.eval(trained.model, write_json(labels_path, **document), report=report_path, overwrite=True)
    assert metrics["unknown_classes"] == ["platelet"]
    assert not read_report_title(report_path).startswith("Ready")
    assert "platelet" in report_path.read_text().partition("</header>")[0]
