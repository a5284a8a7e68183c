"""The fixtures that all test packages share."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Some tests import onnxruntime before muntin.
IS_WORKER = "PYTEST_XDIST_WORKER" in os.environ
if IS_WORKER:
    os.environ["OMP_NUM_THREADS"] = "1"  # There is one worker process for each core.

import tempfile
from itertools import count

import pytest
from hypothesis import settings

import muntin
from muntin.utils.openmp import load_torch

load_torch()  # With the product's OpenMP settings, without which the tests are very slow on a busy machine.

from muntin.cli.main import main
from muntin.model.run import Run
from muntin.training.finalization import export_and_report
from muntin.training.options import build_training_overrides
from muntin.training.plan import plan_training
from muntin_plugins.features import onnx_detector
from support.blobs import write_blobs
from support.paths import STORED_RUN_DIRECTORY
from support.pipelines import SMALL_PIPELINE, write_pipeline
from support.training import interrupt_training

if not IS_WORKER:  # The tests share traced graphs with each other, but not with the user.
    TORCH_HOME = tempfile.TemporaryDirectory()
    os.environ["TORCH_HOME"] = TORCH_HOME.name
onnx_detector.RELEASE_URL = "file:///no-test-may-download"

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def blobs(tmp_path_factory):
    """The path of a COCO file of 48 generated images, with boxes and points. Tests must not modify its directory."""
    return write_blobs(tmp_path_factory.mktemp("blobs"), image_count=48)


@pytest.fixture(scope="session")
def trained(tmp_path_factory, blobs):
    """A finished run that detects the blobs and their points. Tests must not modify it.

    It barely changes stored weights, so that no test depends on how a short training turns out on a particular CPU.
    """
    output_directory = tmp_path_factory.mktemp("trained") / "run"
    settings = {"data.val_share": 0.2, "train.lr": 1e-6}
    return muntin.train(blobs, out=output_directory, from_run=STORED_RUN_DIRECTORY, steps=20, set=settings)


@pytest.fixture
def plan(blobs):
    """A function with the options of `muntin.train` that returns the `TrainingPlan`, and trains nothing."""

    def create_plan(data=blobs, *more, pipeline=SMALL_PIPELINE, from_run=None, **options):
        overrides, _ = build_training_overrides(data, more, **options)
        return plan_training(pipeline, overrides, Run(from_run) if from_run else None)

    return create_plan


@pytest.fixture
def train(blobs, tmp_path, monkeypatch):
    """`muntin.train`, by default with `SMALL_PIPELINE` on the blobs into a new directory.

    Unless `export` is set, it skips the export and the report, and so does any later training in the test.
    """
    run_numbers = count()

    def train_run(data=blobs, export=False, **options):
        finish_run = export_and_report if export else lambda run, plan: None
        monkeypatch.setattr("muntin.training.workflow.export_and_report", finish_run)
        defaults = {"out": tmp_path / f"run{next(run_numbers)}", "pipeline": write_pipeline(tmp_path, SMALL_PIPELINE)}
        return muntin.train(data, **defaults | options)

    return train_run


@pytest.fixture
def interrupted(train, tmp_path):
    """A function like `train`, by default for 4 steps, that gets Ctrl-C during step 2 and returns the stopped run."""

    def train_and_interrupt(**options):
        options = {"out": tmp_path / "stopped", "steps": 4} | options
        with interrupt_training(step=2):
            train(**options)
        return Run(options["out"])

    return train_and_interrupt


@pytest.fixture
def cli(capsys):
    """A function that runs a command in this process, and returns its exit status, stdout and stderr."""

    def run_command(*arguments):
        capsys.readouterr()
        status = 0
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as exit_request:
            status = exit_request.code or 0
        return status, *capsys.readouterr()

    return run_command
