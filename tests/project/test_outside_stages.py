"""A plugin's stage gets the same defaults and capabilities as a built-in one."""

import json

import numpy as np
import pytest
import torch

import muntin
from muntin.config.pipeline import TrainSection
from muntin.config.registry import Registry, StageEntry
from muntin.config.resolver import Override, PipelineResolver, find_pipeline, parse_overrides
from muntin.model import Features, Level
from muntin.model.defaults import resolve_defaults
from muntin_plugins.optimisers.muon import MuonWithAdamW
from support.derived_settings import derive_pipeline, get_affine_settings, make_box_dataset, make_point_dataset
from support.detector_file import DETECTOR_PATH
from support.pipelines import SMALL_PIPELINE, TINY_BACKBONE, build_untrained_detector
from support.plugin_files import write_manual_file
from support.structures import make_task

DATASETS = {
    "small": make_box_dataset([40]),
    "mixed": make_box_dataset([20, 700]),
    "tiles": make_box_dataset([10], (5000, 4000)),
    "points": make_point_dataset(range(0, 360, 7)),
}
# A landmarks preset can only train on points.
PRESET_CASES = [
    (preset, dataset_name)
    for preset in sorted(Registry().presets)
    for dataset_name in (["points"] if preset.endswith("landmarks") else DATASETS)
]
PRETRAINED_HEAD_PLUGIN = """
import torch
import muntin
from muntin_plugins.heads.classify_localize import ClassifyLocalize

class Known(ClassifyLocalize):
    pretrained = True

    def load_pretrained(self):
        torch.nn.init.constant_(self.last[0].weight, 0.02)

@muntin.hookimpl
def muntin_stages():
    return {"head": {"known": Known}}
"""


def read_json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize(("preset", "dataset_name"), PRESET_CASES)
def test_renamed_copies_of_built_in_stages_get_same_settings(preset, dataset_name):
    settings = [f"model.features.0.weights={DETECTOR_PATH}"] if preset.startswith("coco") else []
    original = PipelineResolver(find_pipeline(preset), parse_overrides(settings))
    entries = {}
    overrides = parse_overrides(settings)
    for kind, key, stage in original.pipeline.iterate_stages():
        if not stage.is_default:
            name = f"my_{stage.use}"
            subclass = type("Copy", (original.load_stage_class(kind, stage),), {})
            entries[kind, name] = StageEntry(kind, name, subclass, "outside")
            overrides.append(Override((*key, "use"), name, ""))
    renamed = PipelineResolver(find_pipeline(preset), overrides, list(entries.values()))
    resolve_defaults(renamed, DATASETS[dataset_name])
    resolve_defaults(original, DATASETS[dataset_name])
    assert renamed.pipeline.model.anchors.use.startswith("my_")
    assert renamed.pipeline.model_dump_json().replace('"my_', '"') == original.pipeline.model_dump_json()


@pytest.mark.parametrize("dataset_name", ["small", "tiles"])
def test_manual_anchors_get_built_in_defaults(dataset_name, tmp_path):
    write_manual_file(tmp_path, "upright.py")
    actual = derive_pipeline(DATASETS[dataset_name], write_manual_file(tmp_path, "people.yaml"))
    expected = derive_pipeline(DATASETS[dataset_name])
    assert (actual.train, actual.predict) == (expected.train, expected.predict)
    assert get_affine_settings(actual)["patch"] > 0
    assert actual.predict.select.settings["vote"]


@pytest.mark.parametrize(("image_count", "expected_width"), [(10, 24), (2000, 64)])
def test_manual_backbone_suggests_its_width(tmp_path, image_count, expected_width):
    write_manual_file(tmp_path, "small.py")
    resolver = PipelineResolver(write_manual_file(tmp_path, "small.yaml"))
    resolve_defaults(resolver, make_box_dataset([40], image_count=image_count))
    assert resolver.pipeline.model.features[0].settings["width"] == expected_width


@pytest.mark.parametrize("receptive_field", [14, 28])
def test_sliding_window_scales_follow_receptive_field(receptive_field):
    class SingleConvolution(Features):
        def __init__(self):
            super().__init__()
            self.levels = [Level(8, stride=2, offset=receptive_field / 2, window=receptive_field)]
            self.conv = torch.nn.Conv2d(3, 8, receptive_field, stride=2)

        def forward(self, maps):
            return [self.conv(maps[-1])]

    entry = StageEntry("features", "single", SingleConvolution, "outside")
    resolver = PipelineResolver(find_pipeline("window"), [Override(("model", "features"), ["single"], "")], [entry])
    resolve_defaults(resolver, make_box_dataset([56], (200, 200)))
    assert list(resolver.pipeline.predict.window.settings["scales"]) == [receptive_field / 56]


def test_pretrained_head_is_loaded_and_uses_pretrained_lr(train, tmp_path):
    plugin_path = tmp_path / "known.py"
    plugin_path.write_text(PRETRAINED_HEAD_PLUGIN)
    settings = {"plugins": [str(plugin_path)], "model.heads.0.use": "known", "train.pretrained_lr": 1e-6}
    weights = train(steps=3, set=settings).read_checkpoint().weights["heads.0.last.0.weight"]
    torch.testing.assert_close(weights, torch.full_like(weights, 0.02), atol=1e-6, rtol=0)


def test_optimiser_stage_sets_lr_schedule(train):
    optimiser = {"use": "adamw", "warmup": 1, "cooldown": 0.01, "min_lr": 0}
    run = train(steps=20, set={"train.optimiser": optimiser, "train.batch": 2})
    mean_lrs = [record["lr"] for record in read_json_lines(run.metrics_log_path)]  # Each over ten steps.
    assert mean_lrs == pytest.approx([0.005 * 4.5 / 20, 0.005 * 14.5 / 20])


def test_muon_trains_hidden_weights_of_stages():
    detector, _ = build_untrained_detector(SMALL_PIPELINE["model"], make_task(point_count=2))
    network = detector.network
    for stage in (*network.features, *network.heads):
        stage.hidden_weights = list
    weight = network.heads[0].last[0].weight
    network.heads[0].hidden_weights = lambda: [weight]
    _, muon = MuonWithAdamW().build(network, TrainSection(lr=0.01, pretrained_lr=1), torch.float32)
    assert [id(parameter) for group in muon.param_groups for parameter in group["params"]] == [id(weight)]


def build_box_head(features, share_weights):
    heads = [{"use": "classify_localize", "share_weights": share_weights}]
    detector, _ = build_untrained_detector({"features": features, "anchors": "grid", "heads": heads}, make_task())
    return detector.network.heads[0]


@pytest.mark.parametrize("share_weights", [True, False])
def test_head_shares_weights_as_configured(share_weights):
    fine_layer, coarse_layer = build_box_head(
        [TINY_BACKBONE, {"use": "pyramid", "strides": [8, 16]}], share_weights
    ).last
    assert (fine_layer.weight is coarse_layer.weight) == share_weights


def test_shared_weights_require_equal_channels():
    with pytest.raises(muntin.IncompatibleStageError, match="channels"):
        build_box_head([TINY_BACKBONE], share_weights=True)


def test_manual_writer_converts_and_predicts(trained, blobs, tmp_path):
    plugin_path = write_manual_file(tmp_path, "boxes.py")
    muntin.convert(blobs, to="boxes", out=tmp_path / "labels.txt", pipeline=plugin_path)
    labels = read_json_lines(tmp_path / "labels.txt")
    assert len(labels) == len(json.loads(blobs.read_text())["annotations"])
    assert labels[0]["source"] == ""

    image_path = blobs.with_name("1.png")
    muntin.predict(trained.model, image_path, format="boxes", out=tmp_path / "predictions.txt", pipeline=plugin_path)
    predictions = read_json_lines(tmp_path / "predictions.txt")
    np.testing.assert_array_equal(
        [record["box"] for record in predictions], muntin.load(trained.model)(image_path).boxes
    )
    assert predictions[0]["source"]
