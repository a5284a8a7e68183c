"""Observing, interrupting and comparing trainings."""

import shutil
import signal
from contextlib import contextmanager
from unittest.mock import patch

import pytest
import torch
from safetensors.torch import load_file

from muntin.model.run import Run
from muntin.training.trainer import Trainer
from support.detector_file import DETECTOR_PATH

DISTINCT_PRESETS = ["detect", "landmarks", "ssd", "localize", "window", "large", "coco", "rotated"]
"""The presets that between them use every built-in backbone stage, head and assigner."""


@contextmanager
def call_before_each_step(callback):
    """Call `callback(trainer)` at the start of each training step in the context."""
    take_step = Trainer.take_step

    def take_observed_step(trainer):
        callback(trainer)
        return take_step(trainer)

    with patch.object(Trainer, "take_step", take_observed_step):
        yield


@contextmanager
def interrupt_training(step):
    """Send Ctrl-C during `step`, which counts from 1, and expect the training in the context to stop."""

    def send_signal(trainer):
        if trainer.step + 1 == step:
            signal.raise_signal(signal.SIGINT)

    with call_before_each_step(send_signal), pytest.raises(KeyboardInterrupt):
        yield


def assert_same_checkpoints(actual_run, expected_run, tolerance=0):
    """Assert that the checkpoints of two runs have the same tensors, within the absolute `tolerance`."""
    actual = load_file(actual_run.checkpoint_path)
    expected = load_file(expected_run.checkpoint_path)
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)


def create_offline_settings(preset):
    """Return the overrides with which `preset` builds a small network of its own architecture without any download."""
    if preset == "window":
        return {}
    if preset == "coco":
        return {"model.features.0.weights": DETECTOR_PATH}
    return {"model.features.0.pretrained": False, "model.size": 64}


def copy_run(run, directory):
    """Copy `run` to the new `directory`, so that a test may modify it."""
    return Run(shutil.copytree(run.directory, directory))


def copy_labelled_images(labels_path, directory):
    """Copy the directory of `labels_path` to the new `directory`, and return the path of the copied label file."""
    return shutil.copytree(labels_path.parent, directory) / labels_path.name
