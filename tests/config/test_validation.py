"""An invalid pipeline is reported with its file, its line and the nearest valid name."""

import re

import pytest

from muntin.config.registry import Registry
from muntin.model import Network
from muntin.utils.errors import IncompatibleStageError, InvalidPipelineError, UnknownNameError
from support.example_pipeline import EXAMPLE_PIPELINE, load_pipeline
from support.structures import make_task


@pytest.mark.parametrize(
    ("old_text", "new_text", "line_number", "key", "expected_text"),
    [
        ("predict:", "predcit:", 6, "predcit", "Did you mean 'predict'?"),
        ("  anchors:", "  ancors:", 4, "model.ancors", "Did you mean 'anchors'?"),
        ("iou: 0.3", "\n    io: 0.3", 9, "predict.select.io", "Did you mean 'iou'?"),
        ("loss: mixed", "loss: mixd", 5, "model.heads.0.loss", "Did you mean 'mixed'?"),
        ("iou: 0.3", "iou: 3", 8, "predict.select.iou", "1, not 3"),
        ("iou: 0.3", "iou: .nan", 8, "predict.select.iou", "nan"),
        ("{use: window}", "{}", 4, "model.anchors.use", "`model.anchors.use`"),
        ("{use: window}", "[window]", 4, "model.anchors", "`key: value`"),
        ("model:", "format: 3\nmodel:", 2, "format", "format 3"),
        ("predict:", "train: {steps: 5, minutes: 1}\npredict:", 6, "train", "`minutes` or `steps`"),
    ],
)
def test_invalid_value_is_reported_with_its_key_and_line(tmp_path, old_text, new_text, line_number, key, expected_text):
    with pytest.raises(InvalidPipelineError) as error:
        load_pipeline(tmp_path, EXAMPLE_PIPELINE.replace(old_text, new_text))
    location = f"{tmp_path / 'pipeline.yaml'}:{line_number}"
    assert (error.value.key, error.value.location) == (key, location)
    first_line = str(error.value).splitlines()[0]
    assert first_line.startswith(f"{location}: ")
    assert expected_text in first_line


def test_unknown_stage_is_reported_with_its_line_and_the_nearest_name(tmp_path):
    with pytest.raises(UnknownNameError, match="Did you mean 'overfeat'") as error:
        load_pipeline(tmp_path, EXAMPLE_PIPELINE.replace("use: overfeat", "use: overfit"))
    assert (error.value.category, error.value.name) == ("features stage", "overfit")
    assert str(error.value).startswith(f"{tmp_path / 'pipeline.yaml'}:3: ")


@pytest.mark.parametrize(
    ("assignment", "stage_name", "expected_text"),
    [
        ("model.anchors=image", "image", "`pool`"),
        ("model.anchors=multibox", "multibox", r"`sizes`.*\b5\b.*\b1\b"),
        ("model.features=[{use: timm, name: test_resnet}]", "window", "window"),
        ("model.features=[{use: timm, name: resnet81}]", "timm", "'resnet18'"),
        ("model.features=[overfeat, overfeat]", "overfeat", "first"),
        ("model.features=[pyramid]", "pyramid", "backbone"),
        ("model.heads=[classify_localize, classify_localize]", "classify_localize", "score"),
        ("model.heads=[{use: landmark, method: regress, presence: false}]", "landmark", "score"),
        ("model.heads=[{use: landmark, method: regress}]", "landmark", "classes"),
    ],
)
def test_incompatible_stage_is_reported_by_name(tmp_path, assignment, stage_name, expected_text):
    pipeline = load_pipeline(tmp_path, EXAMPLE_PIPELINE, assignment)
    with pytest.raises(
        IncompatibleStageError, match=f"'{re.escape(stage_name)}' cannot be used here: .*{expected_text}"
    ):
        Network.assemble(pipeline.model, make_task(class_count=2, point_count=2), Registry())
