"""`muntin inspect`, on a pipeline and on a model."""

import json
from datetime import date

import pytest

import muntin
from support import occupancy_head
from support.blobs import BLOB_CLASSES
from support.model_files import copy_with_metadata
from support.networks import assemble_network
from support.paths import RELEASED_DIRECTORY
from support.pipelines import SMALL_PIPELINE
from support.structures import make_task


def test_inspect_counts_parameters_and_multiplies_and_writes_nothing(blobs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = muntin.inspect(
        blobs, pipeline="window", set={"model.features.0.widths": [4, 8, 8], "predict.window": "naive"}
    )
    assert result["parameters"] == (75 + 1) * 4 + (100 + 1) * 8 + (8 + 1) * 8 + (8 + 1) * 7
    assert result["multiplies"] == 75 * 4 * 100 + 100 * 8 + 8 * 8 + 8 * 7
    assert [stage["shapes"] for stage in result["stages"]] == [[[8, 1, 1]], [[1, 4]], [[7, 1, 1]]]
    assert "features overfeat" in str(result)
    assert list(tmp_path.iterdir()) == []


def test_inspect_counts_the_multiplies_of_an_image_map(blobs):
    model = {
        "features": [{"use": "overfeat", "widths": [4, 8, 8]}],
        "anchors": "grid",
        "heads": ["classify_localize", "occupancy"],
        "size": 32,
    }
    result = muntin.inspect(blobs, pipeline={"plugins": [occupancy_head.__file__], "model": model}, steps=1)
    stage = result["stages"][-1]
    ((_, height, width),) = stage["shapes"]
    assert stage["multiplies"] == height * width * (8 * 4 + 9 * 8 * 8 + 8 * 4)


def test_inspect_shows_the_pipeline_that_train_stores(blobs, train):
    inspected_pipeline = muntin.inspect(blobs, pipeline=SMALL_PIPELINE, steps=2)["pipeline"]
    assert inspected_pipeline == train(steps=2).load_resolver().pipeline.model_dump(mode="json")


@pytest.mark.parametrize(
    ("setting", "suggestion"),
    [("predict.window=naive", "`tiled`"), ("model.anchors=window", "`tiled`"), ("data.classes=[disk]", "'disc'")],
)
def test_inspect_reports_the_same_error_as_train(blobs, cli, tmp_path, setting, suggestion):
    options = [blobs, "-p", "detect", "--set", "model.features.0.pretrained=false", "--set", setting]
    status, _, inspect_stderr = cli("inspect", *options)
    _, _, train_stderr = cli("train", *options, "--out", tmp_path / "run")
    assert status == 1
    assert suggestion in inspect_stderr
    assert inspect_stderr.splitlines()[-1] == train_stderr.splitlines()[-1]


def test_model_card_matches_the_run_and_holds_no_path(trained, cli):
    card = json.loads(cli("inspect", trained.model, "--json")[1])
    metrics = trained.read_validation_metrics()
    assert list(card["thresholds"]) == card["classes"] == BLOB_CLASSES
    assert card["starting_weights"] == []
    assert {"AP", "images"} < card["validation"].keys()
    assert card["validation"] == pytest.approx({name: metrics[name] for name in card["validation"]}, abs=1e-4)
    assert (date.today() - date.fromisoformat(card["date"])).days <= 1
    assert "/" not in json.dumps(card)


def test_model_card_escapes_class_names_in_markdown(trained, tmp_path, cli):
    model_path = copy_with_metadata(trained.model, tmp_path / "a.onnx", classes=["<b>|", "a\nb"])
    assert r"| \<b\>\| 0.25, a b 0.25 |" in cli("inspect", model_path, "--markdown")[1]


def test_model_card_of_released_file_marks_missing_entries(cli):
    assert cli("inspect", RELEASED_DIRECTORY / "boxes.onnx")[1].count("not recorded") == 3


def test_pretrained_backbone_reports_its_source_and_licence():
    network = assemble_network("detect", make_task())
    source = "huggingface.co/timm/mobilenetv4_conv_small.e2400_r224_in1k"
    assert network.get_weight_origins() == [{"source": source, "licence": "apache-2.0"}]
