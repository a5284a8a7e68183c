"""Fixtures for the tests of training."""

from functools import cache

import pytest

from muntin.config.resolver import parse_overrides
from muntin.training.components import build_components
from muntin.training.plan import plan_training
from support.training import copy_labelled_images, create_offline_settings


@pytest.fixture(scope="session")
def build_preset(blobs):
    """A function that builds new components of a preset for the blobs, with any further settings by dotted key."""

    @cache
    def plan_preset(preset, **settings):
        defaults = create_offline_settings(preset) | {"data.train": blobs, "train.steps": 9, "train.batch": 4}
        return plan_training(preset, parse_overrides(defaults | settings))

    return lambda preset="tiny", **settings: build_components(plan_preset(preset, **settings))


@pytest.fixture
def mutable_blobs(blobs, tmp_path):
    """The label file of a copy of the blobs, which the test may modify."""
    return copy_labelled_images(blobs, tmp_path / "data")
