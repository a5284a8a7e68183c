"""`muntin anchors --fit`."""

import json

import muntin
from muntin.config.document import parse_value
from muntin.report.text import describe_anchors
from support.files import write_coco_subset, write_json


def test_fitted_anchors_cover_more_objects_and_print_as_valid_settings(blobs, plan, tmp_path):
    labels = json.loads(write_coco_subset(blobs, tmp_path / "labels.json", range(48)).read_text())
    for annotation in labels["annotations"]:
        annotation["bbox"][3] /= 6
    labels_path = write_json(tmp_path / "labels.json", **labels)
    result = muntin.anchors(fit=labels_path)
    assert result["before"]["covered"] < 0.2
    assert result["after"]["covered"] > 0.7
    assert max(result["ratios"]) > 4
    anchors = parse_value(describe_anchors(result), "")["model"]["anchors"]
    settings = {"model.anchors": anchors, "model.features.0.pretrained": False}
    pipeline = plan(labels_path, pipeline="ssd", steps=1, set=settings).resolver.pipeline
    assert tuple(pipeline.model.anchors.settings["ratios"]) == tuple(result["ratios"])
