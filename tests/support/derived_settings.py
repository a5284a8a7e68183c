"""Datasets without image files, and the pipelines that the default rules derive for them."""

from pathlib import Path

import numpy as np

from muntin.data import VISIBLE, Dataset, LabelledImage
from muntin.model.defaults import resolve_defaults
from support.detector_file import DETECTOR_PATH
from support.networks import resolve_preset
from support.structures import make_objects, make_task

COCO_WEIGHTS = f"model.features.0.weights={DETECTOR_PATH}"
SMALL_BACKBONE = "model.features.0.name=test_resnet"


def make_box_dataset(sides, image_size=(1280, 960), image_count=40):
    """Create a dataset whose images each have one square object for each of `sides`."""
    objects = make_objects([[0, 0, side, side] for side in sides])
    return Dataset([LabelledImage(Path("a.png"), image_size, objects)] * image_count, make_task())


def make_point_dataset(degrees, length=200):
    """Create a dataset with one object in each image, whose two points are `length` apart at one of `degrees`."""
    box = [400 - length / 2] * 2 + [400 + length / 2] * 2
    images = []
    for angle in np.radians(degrees):
        offset = length / 2 * np.array([np.cos(angle), np.sin(angle)])
        points = [[*(400 - offset), VISIBLE], [*(400 + offset), VISIBLE]]
        images.append(LabelledImage(Path("a.png"), (1280, 960), make_objects([box], landmarks=[points])))
    return Dataset(images, make_task(point_count=2))


def derive_pipeline(dataset, preset="detect", *settings):
    """Resolve `preset` for `dataset`. The rules do not depend on the backbone's name, so a fast one stands in."""
    backbone_setting = COCO_WEIGHTS if preset == "coco" else SMALL_BACKBONE
    resolver = resolve_preset(preset, [backbone_setting, *settings])
    resolve_defaults(resolver, dataset)
    return resolver.pipeline


def get_affine_settings(pipeline):
    return pipeline.train.augment[0].settings
