"""The rules that derive settings from the data and the budget."""

from pathlib import Path

import numpy as np
import pytest

from muntin.config.registry import StageEntry
from muntin.data import Dataset, LabelledImage
from muntin.model.defaults import resolve_defaults
from muntin_plugins.features.pyramid import Pyramid
from muntin_plugins.rotated import ROTATED_FIELDS
from support.derived_settings import (
    SMALL_BACKBONE,
    derive_pipeline,
    get_affine_settings,
    make_box_dataset,
    make_point_dataset,
)
from support.networks import resolve_preset
from support.structures import make_objects, make_task

LARGE_IMAGE_SIZE = (5000, 4000)


def get_backbone_settings(pipeline):
    return pipeline.model.features[0].settings


def test_small_objects_get_larger_inputs_and_random_crops():
    small = derive_pipeline(make_box_dataset([40]), "detect", "train.steps=3000")
    large = derive_pipeline(make_box_dataset([700]), "detect", "train.steps=3000")
    assert small.model.size > 2 * large.model.size
    assert get_affine_settings(small)["patch"] == 160
    assert get_affine_settings(large)["patch"] == 0


@pytest.mark.parametrize(("sides", "level_count"), [([40], 2), ([40, 700], 3)])
def test_only_large_objects_get_a_third_level(sides, level_count):
    assert len(derive_pipeline(make_box_dataset(sides)).model.features[1].settings["strides"]) == level_count


def test_batch_size_keeps_the_pixels_of_a_step_about_constant():
    small = derive_pipeline(make_box_dataset([900]), "detect", "model.size=192").train
    large = derive_pipeline(make_box_dataset([900]), "detect", "model.size=320").train
    assert (small.batch, large.batch) == (11, 4)
    assert small.lr > large.lr


def test_images_are_not_enlarged_for_tiny_objects():
    assert derive_pipeline(make_box_dataset([3], image_size=(320, 240))).model.size == 320
    assert derive_pipeline(make_box_dataset([3], image_size=(6000, 20))).model.scale == 1


def test_small_object_with_points_keeps_40_input_pixels():
    assert derive_pipeline(make_point_dataset([0] * 9, length=60), "landmarks").model.size * 60 / 1280 >= 39


@pytest.mark.parametrize(
    ("degrees", "has_quarter_turns"),
    [(np.arange(0, 360, 7), True), (np.arange(-40, 40), False), ([-9, 9, 171, 189] * 9, False)],
    ids=["from above", "one direction", "left or right"],
)
def test_quarter_turns_need_objects_in_all_orientations(degrees, has_quarter_turns):
    pipeline = derive_pipeline(make_point_dataset(degrees), "landmarks")
    assert get_affine_settings(pipeline)["quarter_turns"] == has_quarter_turns


@pytest.mark.parametrize(("sides", "expected_scale"), [([50, 51], 0.1), ([30, 300], 0.5)])
def test_zoom_follows_the_spread_of_the_sizes(sides, expected_scale):
    assert get_affine_settings(derive_pipeline(make_box_dataset(sides)))["scale"] == expected_scale


@pytest.mark.parametrize("budget_format", ["train.minutes={}", "train.steps={}000"])
@pytest.mark.parametrize(
    ("image_count", "budget", "expected_freeze"), [(2000, 60, 4), (400, 10, 4), (200, 60, 16), (2000, 2, 16)]
)
def test_backbone_is_unfrozen_given_both_data_and_time(image_count, budget, expected_freeze, budget_format):
    dataset = make_box_dataset([20, 90], image_count=image_count)
    pipeline = derive_pipeline(dataset, "detect", budget_format.format(budget))
    assert get_backbone_settings(pipeline)["freeze"] == expected_freeze


@pytest.mark.parametrize(("sides", "freeze", "max_stride"), [([40], 4, 16), ([700], 16, None), ([20, 90], 16, None)])
def test_only_small_objects_of_even_size_unfreeze_the_backbone_and_drop_its_last_stage(sides, freeze, max_stride):
    settings = get_backbone_settings(derive_pipeline(make_box_dataset(sides)))
    assert (settings["freeze"], settings["max_stride"]) == (freeze, max_stride)


def test_user_settings_win():
    settings = ["train.augment.0.patch=0", "model.features.0.freeze=0", "train.lr=1e-3"]
    pipeline = derive_pipeline(make_box_dataset([40]), "detect", *settings)
    assert get_affine_settings(pipeline)["patch"] == 0
    assert get_backbone_settings(pipeline)["freeze"] == 0
    assert pipeline.train.lr == 1e-3


@pytest.mark.parametrize("preset", ["ssd", "localize"])
def test_anchors_that_follow_the_view_get_no_random_crops(preset):
    assert get_affine_settings(derive_pipeline(make_box_dataset([40]), preset))["patch"] == 0


def test_tiny_objects_in_large_images_get_tiles_and_cached_crops():
    pipeline = derive_pipeline(make_box_dataset([10], LARGE_IMAGE_SIZE))
    assert (pipeline.predict.window.use, pipeline.model.scale, pipeline.train.crop) == ("tiled", 1, 256)
    assert pipeline.predict.window.settings["zoom_out"] is False


def test_tiles_zoom_out_if_some_objects_are_large():
    pipeline = derive_pipeline(make_box_dataset([32] * 9 + [900], LARGE_IMAGE_SIZE))
    assert pipeline.predict.window.settings["zoom_out"] is True
    assert pipeline.model.scale == 0.5


def test_large_objects_in_large_images_get_no_tiles():
    assert derive_pipeline(make_box_dataset([200], LARGE_IMAGE_SIZE)).predict.window.use == "whole"


def test_user_window_wins_and_decides_on_cached_crops():
    whole = derive_pipeline(make_box_dataset([10], LARGE_IMAGE_SIZE), "detect", "predict.window=whole")
    tiled = derive_pipeline(make_box_dataset([100]), "detect", "predict.window={use: tiled, overlap: 0.5}")
    assert (whole.predict.window.use, whole.train.crop) == ("whole", None)
    assert (tiled.predict.window.settings["overlap"], tiled.train.crop) == (0.5, 256)


def test_short_budget_gets_smaller_inputs_unless_the_objects_are_tiny():
    def derive_input_sizes(side, step_counts):
        dataset = make_box_dataset([side])
        return [derive_pipeline(dataset, "detect", f"train.steps={steps}").model.size for steps in step_counts]

    assert derive_input_sizes(60, [300, 1400, 3000, 9000]) == [288, 384, 416, 416]
    short_size, long_size = derive_input_sizes(20, [300, 9000])
    assert short_size == long_size


def test_minutes_and_the_equivalent_steps_give_the_same_model():
    by_minutes = resolve_preset("detect", ["train.minutes=2"])
    resolve_defaults(by_minutes, make_box_dataset([60]), steps_per_minute=200)
    by_steps = resolve_preset("detect", ["train.steps=400"])
    resolve_defaults(by_steps, make_box_dataset([60]))
    assert by_minutes.pipeline.model == by_steps.pipeline.model
    assert by_minutes.pipeline.train.assigner == by_steps.pipeline.train.assigner
    assert by_steps.pipeline.train.assigner.settings["iou_power"] == 2


@pytest.mark.parametrize(
    ("image_count", "steps", "is_enough"), [(40, 499, False), (40, 500, True), (5000, 2000, False)]
)
def test_useful_budget_shows_each_image_a_few_times(image_count, steps, is_enough):
    resolver = resolve_preset("detect", [SMALL_BACKBONE, f"train.steps={steps}"])
    survey = resolve_defaults(resolver, make_box_dataset([60], image_count=image_count)).survey
    assert (survey.min_useful_steps <= steps) == is_enough


@pytest.mark.parametrize("preset", ["detect", "coco"])
@pytest.mark.parametrize("image_count", [40, 20_000])
def test_derived_budget_acts_as_a_given_one(preset, image_count):
    dataset = make_box_dataset([60, 300], image_count=image_count)
    derived = derive_pipeline(dataset, preset)
    given = derive_pipeline(dataset, preset, f"train.steps={derived.train.steps}")
    assert derived.model_dump() == given.model_dump()


@pytest.mark.parametrize(
    ("angles", "expected_degrees"),
    [
        ([0] * 50 + [90] * 50, 0),
        ([30] * 100, 0),
        ([-4, 4, 86, 94] * 25, 8),
        ([0] * 83 + [-40, -30, -20, -12, 12, 20, 30, 40] * 2, 45),
        (range(180), 180),
    ],
    ids=["upright", "one direction", "slight tilts", "a tilted minority", "every direction"],
)
def test_rotation_follows_the_spread_of_rotated_labels(angles, expected_degrees):
    images = []
    for angle in angles:
        corners = np.array([-60 - 20j, 60 - 20j, 60 + 20j, -60 + 20j]) * np.exp(1j * np.radians(angle)) + 400 + 400j
        objects = make_objects([[340, 340, 460, 460]], corners=[np.stack([corners.real, corners.imag], 1)])
        images.append(LabelledImage(Path("a.png"), (1280, 960), objects))
    pipeline = derive_pipeline(Dataset(images, make_task(fields=ROTATED_FIELDS)), "rotated")
    assert get_affine_settings(pipeline)["degrees"] == expected_degrees


@pytest.mark.parametrize("is_detector", [False, True])
def test_built_stage_decides_whether_it_is_a_pretrained_detector(is_detector):
    class Switchable(Pyramid):
        def __init__(self, levels, *, detector: bool = False):
            super().__init__(levels)
            self.pretrained_detector = detector

    settings = {"model.features.1": {"use": "switchable", "detector": is_detector}}
    resolver = resolve_preset("tiny", settings, [StageEntry("features", "switchable", Switchable, "test")])
    assert resolve_defaults(resolver, make_box_dataset([60])).survey.pretrained_detector == is_detector


def test_short_budget_is_reported_before_training(train, capsys):
    train(steps=2)
    stderr = capsys.readouterr().err
    assert stderr.index("about 2 steps") < stderr.index("Training on")


@pytest.mark.parametrize(("image_count", "expected_lr"), [(15, 0.0015), (300, 0.015)])
def test_pretrained_detector_keeps_its_size_and_learns_slower_on_few_images(image_count, expected_lr):
    pipeline = derive_pipeline(make_box_dataset([60], image_count=image_count), "coco", "train.steps=300")
    assert (pipeline.model.size, pipeline.train.pretrained_lr) == (416, expected_lr)


@pytest.mark.parametrize(("shift", "expected_margin"), [(0, 0.03), (50, 0.28)])
def test_margin_follows_the_labelled_points_outside_their_boxes(shift, expected_margin):
    dataset = make_point_dataset([0] * 9)
    for image in dataset.images:
        image.objects.fields["landmarks"][0, 1, 0] += shift
    assert derive_pipeline(dataset, "landmarks").model.heads[1].settings["margin"] == expected_margin


def test_large_preset_has_larger_inputs_and_fewer_steps_per_minute():
    dataset = make_box_dataset([60])
    default = resolve_defaults(resolve_preset("detect", ["train.minutes=10"]), dataset, steps_per_minute=1000).survey
    large = resolve_defaults(resolve_preset("large", ["train.minutes=10"]), dataset, steps_per_minute=1000).survey
    assert (default.input_size, large.input_size) == (416, 512)
    assert default.steps == 10_000
    assert 3000 < large.steps < 6000


@pytest.mark.parametrize(
    ("preset", "expected"),
    [
        ("detect", "nano"),
        ("large", "nano"),
        *((name, None) for name in ("nano", "tiny", "window", "localize", "landmarks")),
    ],
)
def test_faster_preset_is_offered_only_for_larger_box_detectors(preset, expected):
    resolver = resolve_preset(preset, ["train.steps=1000"])
    dataset = make_point_dataset([0] * 9) if preset == "landmarks" else make_box_dataset([60])
    survey = resolve_defaults(resolver, dataset).survey
    name, _ = resolver.registry.hooks.muntin_faster_preset(survey=survey) or (None, None)
    assert name == expected


def test_batch_size_follows_the_gpu_memory():
    def derive_batch_size(gigabytes):
        resolver = resolve_preset("large", ["model.size=640"])
        resolve_defaults(resolver, make_box_dataset([60]), gpu_bytes=gigabytes * 2**30)
        return resolver.pipeline.train.batch

    assert 2 <= derive_batch_size(4) < derive_batch_size(0) < derive_batch_size(16) < derive_batch_size(80) == 64
