import json

import pytest

from muntin.utils.errors import InvalidArgumentError
from support.files import write_json


@pytest.mark.parametrize("preset", [None, "large"])
def test_labels_with_points_select_a_preset_with_a_landmark_head(plan, blobs, mutable_blobs, preset):
    content = json.loads(mutable_blobs.read_text())
    for annotation in content["annotations"]:
        del annotation["keypoints"]
    box_labels = write_json(mutable_blobs, **content)
    settings = {"model.features.0.name": "test_resnet", "model.features.0.pretrained": False}
    for labels_path, expected in [(blobs, ["classify_localize", "landmark"]), (box_labels, ["classify_localize"])]:
        heads = plan(labels_path, pipeline=preset, steps=1, set=settings).resolver.pipeline.model.heads
        assert [head.use for head in heads] == expected


def test_patience_that_cannot_run_out_within_the_budget_is_rejected(plan):
    with pytest.raises(InvalidArgumentError, match=r"\b9\b.*\b200\b.*\b100\b") as error:
        plan(steps=100, patience=9)
    assert error.value.parameter == "patience"
