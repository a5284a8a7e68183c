"""Overrides, paths and defaults."""

import pytest
from pydantic import ValidationError

from muntin.config.resolver import find_pipeline
from muntin.utils.errors import InvalidPipelineError, UnknownNameError
from support.example_pipeline import EXAMPLE_PIPELINE, load_pipeline
from support.paths import RELEASED_DIRECTORY


def test_override_sets_any_key_including_those_of_default_stages(tmp_path):
    pipeline = load_pipeline(
        tmp_path,
        EXAMPLE_PIPELINE,
        "model.heads.0.loss=squared",
        "model.features[0].widths=[4, 8, 8]",
        "train.assigner.threshold=0.6",
        "train.lr=1e-4",
        "predict.select=best",
    )
    assert pipeline.model.heads[0].settings["loss"] == "squared"
    assert pipeline.model.features[0].settings["widths"] == (4, 8, 8)
    assert (pipeline.train.assigner.use, pipeline.train.assigner.settings["threshold"]) == ("iou", 0.6)
    assert pipeline.train.lr == 1e-4
    assert pipeline.predict.select.use == "best"


def test_override_of_use_keeps_the_settings_that_the_new_stage_accepts(tmp_path):
    naive_window = load_pipeline(tmp_path, EXAMPLE_PIPELINE, "predict.window.use=naive").predict.window
    whole_window = load_pipeline(tmp_path, EXAMPLE_PIPELINE, "predict.window.use=whole").predict.window
    assert naive_window.settings["scales"] == (1, 0.7, 0.5)
    assert whole_window.settings == {"size": None}


@pytest.mark.parametrize(
    ("assignment", "key", "expected_text"),
    [
        ("train.rl=1", "train.rl", "'lr'"),
        ("trian.lr=1", "trian", "'train'"),
        ("train.lr", None, "KEY=VALUE"),
        ("train.lr=[", None, "YAML"),
        ("model.heads.3.loss=mixed", "model.heads.3", "below 1"),
        ("predict.select.iou.x=1", "predict.select.iou.x", "`iou`"),
    ],
)
def test_invalid_override_is_reported_with_its_option(tmp_path, assignment, key, expected_text):
    with pytest.raises(InvalidPipelineError, match=expected_text) as error:
        load_pipeline(tmp_path, EXAMPLE_PIPELINE, assignment)
    assert error.value.key == key
    assert str(error.value).startswith(f"--set {assignment}: ")


def test_path_is_relative_to_the_file_or_for_an_override_to_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path.parent)
    data = load_pipeline(tmp_path, EXAMPLE_PIPELINE + "data: {train: a.json}", "data.val=b.json").data
    assert data.train == tmp_path / "a.json"
    assert data.val == tmp_path.parent / "b.json"


def test_unknown_preset_is_reported_with_the_nearest_name():
    with pytest.raises(UnknownNameError, match="Did you mean 'landmarks'"):
        find_pipeline("landmark")


def test_auto_requests_the_default_and_null_means_none(plan):
    def resolve_pipeline(*assignments):
        settings = ["model.size=256", "model.features.0.name=test_resnet", *assignments]
        return plan(RELEASED_DIRECTORY / "blobs/boxes.json", pipeline="detect", set=settings).resolver.pipeline

    keys = ["model.features.0.max_stride", "model.features.1.width", "train.lr", "train.batch", "predict.window"]
    default_pipeline = resolve_pipeline()
    assert default_pipeline.model.features[0].settings["max_stride"] == 16
    assert resolve_pipeline(*(f"{key}=auto" for key in keys)).model_dump() == default_pipeline.model_dump()
    assert resolve_pipeline("model.features.0.max_stride=null").model.features[0].settings["max_stride"] is None


def test_resolved_pipeline_is_immutable(tmp_path):
    with pytest.raises(ValidationError, match="frozen"):
        load_pipeline(tmp_path, EXAMPLE_PIPELINE).predict.thresholds = {}
