"""Stopping a run, and resuming or finishing it."""

import json
import subprocess
import sys
import time

import pytest
import torch

import muntin
from muntin.evaluation.training_log import read_training_log
from muntin.model.run import Run
from muntin.training.errors import DataChangedError
from support.blobs import draw_blob_image, read_split_indices
from support.pipelines import SMALL_PIPELINE, write_pipeline
from support.training import assert_same_checkpoints, call_before_each_step, copy_labelled_images

MAIN_WITH_FREQUENT_CHECKPOINTS = """
from muntin import train
from muntin.cli.main import main
from muntin.training import loop
loop.MIN_CHECKPOINT_INTERVAL_SECONDS = 0
loop.MAX_CHECKPOINT_TIME_FRACTION = 0.5
main()
"""


def list_logged_steps(run):
    return [json.loads(line)["step"] for line in run.metrics_log_path.read_text().splitlines()]


def test_interrupted_run_prints_its_resume_command_and_resumes_exactly(train, interrupted, cli, capsys):
    run = interrupted()
    assert f"step 2. To resume: muntin train --resume {run.directory}" in capsys.readouterr().err
    status, _, stderr = cli("train", "--resume", run.directory)
    assert status == 0
    assert "from step 2" in stderr
    assert_same_checkpoints(run, train(steps=4))


@pytest.mark.slow
def test_killed_run_resumes_to_the_weights_and_log_of_an_uninterrupted_one(train, blobs, tmp_path):
    run = Run(tmp_path / "killed")
    arguments = [
        "train",
        blobs,
        "-p",
        write_pipeline(tmp_path, SMALL_PIPELINE),
        "--steps",
        "50",
        "--out",
        run.directory,
    ]
    with subprocess.Popen([sys.executable, "-c", MAIN_WITH_FREQUENT_CHECKPOINTS, *arguments]) as process:
        while process.poll() is None and len(read_training_log(run.metrics_log_path)) < 2:
            time.sleep(0.02)
        process.kill()
    assert 0 < run.read_checkpoint().state["step"] < 50
    uninterrupted_run = train(steps=50)
    muntin.train(resume=run.directory)
    assert_same_checkpoints(run, uninterrupted_run)
    assert list_logged_steps(run) == [10, 20, 30, 40, 50]


def test_resuming_is_refused_if_a_training_image_or_its_labels_changed(interrupted, mutable_blobs):
    run = interrupted(data=mutable_blobs)
    training_indices, _ = read_split_indices(run)
    relabelled, redrawn, removed = [index for index in sorted(training_indices) if index % 3][:3]

    def assert_resuming_is_refused(change, image_index):
        with pytest.raises(DataChangedError) as error:
            muntin.train(resume=run.directory)
        assert f": 1 {change} ({mutable_blobs.with_name(f'{image_index}.png')})." in str(error.value)
        assert f"--from {run.directory}" in str(error.value)

    original_labels = mutable_blobs.read_text()
    content = json.loads(original_labels)
    next(annotation for annotation in content["annotations"] if annotation["image_id"] == relabelled)["bbox"][0] += 1
    mutable_blobs.write_text(json.dumps(content))
    assert_resuming_is_refused("with other labels", relabelled)
    mutable_blobs.write_text(original_labels)

    image_path = mutable_blobs.with_name(f"{redrawn}.png")
    original_image = image_path.read_bytes()
    draw_blob_image([]).save(image_path)
    assert_resuming_is_refused("with other pixels", redrawn)
    image_path.write_bytes(original_image)

    mutable_blobs.with_name(f"{removed}.png").unlink()
    assert_resuming_is_refused("removed", removed)


@pytest.mark.parametrize("moves_data", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_moved_run_resumes_exactly_with_or_without_its_data(interrupted, train, blobs, tmp_path, moves_data):
    labels_path = copy_labelled_images(blobs, tmp_path / "project/data") if moves_data else blobs
    interrupted(data=labels_path, out=tmp_path / "project/runs/first")
    project_directory = (tmp_path / "project").rename(tmp_path / "renamed")
    assert_same_checkpoints(muntin.train(resume=project_directory / "runs/first"), train(steps=4))


def test_resuming_a_finished_run_changes_nothing(trained, cli):
    modification_time = trained.model.stat().st_mtime_ns
    status, _, stderr = cli("train", "--resume", trained.directory)
    assert status == 0
    assert f"--from {trained.directory}" in stderr
    assert trained.model.stat().st_mtime_ns == modification_time


def test_finish_exports_a_stopped_run_without_further_steps(interrupted, trained, cli):
    run = interrupted(from_run=trained.directory, pipeline=None, export=True)
    stopped_checkpoint = run.read_checkpoint()
    status, stdout, _ = cli("train", "--resume", run.directory, "--finish")
    assert (status, stdout) == (0, f"{run.model}\n")
    final_checkpoint = run.read_checkpoint()
    torch.testing.assert_close(final_checkpoint.weights, stopped_checkpoint.weights, atol=0, rtol=0)
    assert not final_checkpoint.state
    assert run.thresholds_path.exists()
    assert run.report_path.exists()


@pytest.mark.slow
def test_export_of_a_stopped_run_tunes_thresholds_on_its_validation_images(interrupted, trained):
    run = interrupted(from_run=trained.directory, pipeline=None)
    muntin.export(run.directory, out=run.directory / "early.onnx")
    early_model = muntin.load(run.directory / "early.onnx")
    finished_model = muntin.load(trained.model)
    assert early_model.metadata.thresholds == pytest.approx(finished_model.metadata.thresholds, abs=0.05)
    assert 0.25 not in early_model.metadata.thresholds
    assert early_model.training_record.threshold_images == finished_model.training_record.threshold_images


@pytest.mark.slow
def test_validation_images_may_be_deleted_while_a_run_is_stopped_or_training(interrupted, trained, mutable_blobs, cli):
    run = interrupted(data=mutable_blobs, from_run=trained.directory, pipeline=None, export=True)
    _, validation_indices = read_split_indices(run)
    first_path, second_path = [mutable_blobs.with_name(f"{index}.png") for index in sorted(validation_indices)[:2]]
    first_path.unlink()
    with call_before_each_step(lambda _: second_path.unlink(missing_ok=True)):
        status, _, stderr = cli("train", "--resume", run.directory)
    assert status == 0
    assert f"{first_path}, {second_path}." in stderr
    assert run.read_validation_metrics()["images"] == 8
    assert run.model.exists()


@pytest.mark.slow
def test_resuming_tolerates_a_newline_in_a_class_name_and_a_damaged_log(interrupted, trained, mutable_blobs):
    mutable_blobs.write_text(mutable_blobs.read_text().replace('"disc"', '"red\\ndisc"'))
    run = interrupted(data=mutable_blobs, from_run=trained.directory, pipeline=None, steps=12, export=True)
    run.metrics_log_path.write_text('\n\r\n{"step": 1, "seconds": 0.1, "loss": 2}\n\n{"step')
    muntin.train(resume=run.directory)
    assert list_logged_steps(run) == [1, 10, 12]
    assert [name.split() for name in muntin.load(run.model).classes] == [["red", "disc"], ["鱼"]]
