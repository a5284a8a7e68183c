"""A run's directory has one writer, and an earlier run survives until the new one is complete."""

import os
import signal
import subprocess
import sys
import time
from itertools import count
from pathlib import Path

import pytest

import muntin
from muntin.model.run import Run
from muntin.onnx_export.errors import ParityError
from muntin.runs.directory import STAGED_PREFIX
from muntin.runs.errors import NotARunError, RunLockedError
from muntin.runs.locking import LOCK_FILE_NAME, lock_run_directory
from muntin.training.errors import DivergenceError
from muntin.utils.errors import FileError, InvalidPipelineError, OutputExistsError
from support.files import write_coco_subset
from support.paths import MUNTIN_COMMAND
from support.pipelines import SMALL_PIPELINE, write_pipeline
from support.training import copy_run

MAIN_WITH_FILE_SIZE_LIMIT = """
import resource, signal, sys
from muntin.cli.main import main
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[1]))
sys.dont_write_bytecode = True
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
main(sys.argv[2:])
"""


def read_visible_files(directory):
    """Return the content of each file under `directory` by its relative path, except for hidden entries."""
    paths = [path.relative_to(directory) for path in directory.rglob("*") if path.is_file()]
    return {path.as_posix(): (directory / path).read_bytes() for path in paths if not path.parts[0].startswith(".")}


@pytest.fixture
def earlier_run(trained, tmp_path):
    return copy_run(trained, tmp_path / "earlier")


@pytest.fixture
def few_blobs(blobs, tmp_path):
    return write_coco_subset(blobs, tmp_path / "few.json", range(6))


def test_run_is_replaced_only_with_overwrite_and_a_valid_pipeline(earlier_run, train, few_blobs):
    earlier_files = read_visible_files(earlier_run.directory)
    with pytest.raises(OutputExistsError, match="--overwrite"):
        train(steps=1, out=earlier_run.directory)
    with pytest.raises(InvalidPipelineError):
        train(steps=1, out=earlier_run.directory, overwrite=True, set={"train.rl": 1})
    assert read_visible_files(earlier_run.directory) == earlier_files
    train(few_blobs, steps=1, out=earlier_run.directory, overwrite=True)
    assert earlier_run.checkpoint_path.read_bytes() != earlier_files[earlier_run.checkpoint_path.name]


@pytest.mark.parametrize("has_lock_file", [False, True])
@pytest.mark.parametrize("overwrite", [False, True])
def test_directory_that_is_not_a_run_is_never_overwritten(train, tmp_path, overwrite, has_lock_file):
    directory = tmp_path / "unrelated"
    directory.mkdir()
    (directory / "data.json").write_text("unrelated")
    if has_lock_file:
        (directory / LOCK_FILE_NAME).touch()
    with pytest.raises(NotARunError):
        train(steps=1, out=directory, overwrite=overwrite)
    assert read_visible_files(directory) == {"data.json": b"unrelated"}
    assert (directory / LOCK_FILE_NAME).exists() == has_lock_file


def test_earlier_run_survives_divergence_interruption_and_failed_verification(
    earlier_run, train, interrupted, monkeypatch
):
    earlier_files = read_visible_files(earlier_run.directory)
    options = {"out": earlier_run.directory, "overwrite": True, "from_run": earlier_run.directory, "pipeline": None}
    with pytest.raises(DivergenceError):
        train(steps=30, set={"train.lr": 1e30}, **options)
    interrupted(**options)

    def fail_verification(*_, **__):
        raise ParityError("The outputs differ.")

    monkeypatch.setattr("muntin.onnx_export.run_export.verify_draft", fail_verification)
    with pytest.raises(ParityError) as error:
        train(steps=1, export=True, set={"data.val_share": 0}, **options)
    assert str(earlier_run.model) in str(error.value)
    assert read_visible_files(earlier_run.directory) == earlier_files


def test_fine_tuning_in_place_replaces_all_files_of_the_run_at_the_end(earlier_run, interrupted):
    directory = earlier_run.directory
    (directory / "notes.txt").write_text("unrelated")
    earlier_files = read_visible_files(directory)
    interrupted(
        from_run=directory, out=directory, pipeline=None, overwrite=True, export=True, set={"data.val_share": 0}
    )
    run = muntin.train(resume=directory)

    files = read_visible_files(directory)
    assert files["notes.txt"] == b"unrelated"
    assert not list(directory.glob(f"{STAGED_PREFIX}*"))
    for path in (run.model, run.checkpoint_path, run.report_path):
        assert files[path.name] != earlier_files[path.name]
    assert not run.validation_metrics_path.exists()
    assert not run.thresholds_path.exists()
    assert STAGED_PREFIX not in run.report_path.read_text()
    assert list(run.records_directory.iterdir()) == [run.get_record_path(run.model.read_bytes())]
    assert muntin.verify(directory, run.model, run.parity_directory / "0.png").detections > 0


def test_unfinished_overwrite_is_logged_when_the_earlier_run_is_loaded(earlier_run, interrupted, plan, capsys):
    interrupted(out=earlier_run.directory, overwrite=True)
    capsys.readouterr()
    pipeline = plan(pipeline=None, from_run=earlier_run.directory, steps=1).resolver.pipeline
    assert pipeline.model.features[1].settings["width"] == 16  # The unfinished run has 32.
    resume_command = f"muntin train --resume {earlier_run.directory} "
    assert capsys.readouterr().err.count(resume_command) == 1
    earlier_run.load_detector()
    earlier_run.load_detector()
    assert capsys.readouterr().err.count(resume_command) == 1


@pytest.mark.slow
def test_second_writer_is_refused_and_a_kill_releases_the_lock(earlier_run, blobs, train, tmp_path):
    directory = earlier_run.directory
    earlier_files = read_visible_files(directory)
    pipeline_path = write_pipeline(tmp_path, SMALL_PIPELINE)
    arguments = ["train", blobs, "-p", pipeline_path, "--steps", "100000", "--out", directory, "--overwrite"]
    with subprocess.Popen([*MUNTIN_COMMAND, *arguments]) as process:
        try:
            while process.poll() is None and not Run(directory, staged=True).has_checkpoint:
                time.sleep(0.05)
            with pytest.raises(RunLockedError):
                train(steps=1, out=directory, overwrite=True)
            with pytest.raises(RunLockedError):
                muntin.train(resume=directory)
            with pytest.raises(RunLockedError):
                muntin.export(directory, out=earlier_run.model, overwrite=True)
        finally:
            process.kill()
    assert read_visible_files(directory) == earlier_files

    for name in ("..next.checkpoint.safetensors.0a.partial", ".being-exported.onnx.0a.partial"):
        (directory / name).touch()
    train(steps=1, out=directory, overwrite=True)
    assert read_visible_files(directory) != earlier_files
    assert [path.name for path in directory.glob("*.partial")] == [".being-exported.onnx.0a.partial"]


def test_two_trainings_cannot_share_a_new_directory(train, tmp_path):
    with lock_run_directory(tmp_path / "new"), pytest.raises(RunLockedError):
        train(steps=1, out=tmp_path / "new")


def test_failure_before_the_first_checkpoint_removes_the_directory(train, blobs, tmp_path):
    labelled_images = [(blobs.with_name("1.png"), {"boxes": [[1, 1, 30, 30]], "labels": ["disc"]})]
    with pytest.raises(InvalidPipelineError):
        train(labelled_images, out=tmp_path / "failed", set={"train.rl": 1})
    assert not (tmp_path / "failed").exists()


def test_overwrite_does_not_replace_the_labels_that_it_trains_on(earlier_run, blobs, train):
    labels_path = write_coco_subset(blobs, earlier_run.validation_metrics_path, range(6))
    content = labels_path.read_bytes()
    with pytest.raises(OutputExistsError) as error:
        train(labels_path, steps=1, out=earlier_run.directory, overwrite=True)
    assert error.value.path == labels_path
    assert labels_path.read_bytes() == content


def test_demo_does_not_replace_a_directory_that_it_did_not_create(earlier_run):
    (earlier_run.directory / "found").mkdir()
    with pytest.raises(OutputExistsError) as error:
        muntin.demo(out=earlier_run.directory, overwrite=True)
    assert Path(error.value.path) == earlier_run.directory / "found"


def test_full_disk_at_any_write_of_a_training_keeps_the_earlier_run(earlier_run, train, few_blobs, monkeypatch):
    earlier_files = read_visible_files(earlier_run.directory)
    settings = {"train.batch": 1, "model.features": [{"use": "overfeat", "widths": [4, 8, 8]}], "train.augment": []}
    fsync = os.fsync

    def fail_after_write_count(write_count):
        write_indices = count()

        def fsync_or_fail(file_descriptor):
            if next(write_indices) >= write_count:
                raise OSError(28, "No space left on device")
            fsync(file_descriptor)

        monkeypatch.setattr(os, "fsync", fsync_or_fail)

    for write_count in count():
        fail_after_write_count(write_count)
        try:
            train(few_blobs, steps=1, out=earlier_run.directory, overwrite=True, set=settings)
            break
        except FileError as error:
            assert "No space left" in str(error)
            assert read_visible_files(earlier_run.directory) == earlier_files
    assert write_count >= 9
    assert not list(earlier_run.directory.rglob("*.partial"))


@pytest.mark.slow
@pytest.mark.parametrize("handler", ["SIG_IGN", "SIG_DFL"], ids=["write fails", "process dies"])
@pytest.mark.parametrize("command", ["export", "eval", "train"])
def test_write_that_exceeds_the_file_size_limit_keeps_the_earlier_file(earlier_run, blobs, handler, command):
    directory = earlier_run.directory
    report_path = directory / "test.html"
    report_path.write_bytes(earlier_run.report_path.read_bytes())
    earlier_files = read_visible_files(directory)
    arguments = {
        "export": [directory, "--out", earlier_run.model, "--overwrite"],
        "eval": [earlier_run.model, blobs, "--report", report_path, "--overwrite"],
        "train": [blobs, "--from", directory, "--out", directory, "--overwrite", "--steps", "1"],
    }[command]
    process = subprocess.run(
        [sys.executable, "-c", MAIN_WITH_FILE_SIZE_LIMIT, handler, command, *arguments], capture_output=True, text=True
    )
    assert process.returncode == (1 if handler == "SIG_IGN" else -signal.SIGXFSZ)
    assert "Traceback" not in process.stderr
    assert ("File too large" in process.stderr) == (handler == "SIG_IGN")
    assert read_visible_files(directory) == earlier_files
