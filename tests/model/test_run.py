"""Reading and writing the files of a run."""

import os

import pytest

from muntin.model.checkpoint import Checkpoint
from muntin.runs.errors import DamagedRunError
from muntin.utils.errors import FileError
from support.training import copy_run


@pytest.fixture
def run(trained, tmp_path):
    return copy_run(trained, tmp_path / "run")


def test_pipeline_file_stores_every_default(trained):
    text = trained.pipeline_path.read_text()
    for setting in ("format: 2", "method: vote", "iou: 0.6", "use: task_aligned", "max_detections: 100"):
        assert setting in text


def test_pipeline_file_that_no_longer_fits_the_weights_is_reported(run):
    run.pipeline_path.write_text(run.pipeline_path.read_text().replace("width: 16", "width: 32"))
    with pytest.raises(DamagedRunError) as error:
        run.load_detector()
    assert error.value.path == run.pipeline_path


def test_truncated_checkpoint_is_reported(run):
    run.checkpoint_path.write_bytes(run.checkpoint_path.read_bytes()[:999])
    with pytest.raises(DamagedRunError) as error:
        run.load_detector()
    assert error.value.path == run.checkpoint_path


@pytest.mark.parametrize("file_name", ["data.json", "split.json"])
@pytest.mark.parametrize("content", ['{"train": ["a', "[1]", '{"train": ["a"], "val": []}'])
def test_damaged_split_is_reported_in_one_line(run, cli, file_name, content):
    run.model.unlink()  # The run now counts as stopped during its export, and resuming it reads the split.
    (run.directory / file_name).write_text(content)
    status, _, stderr = cli("train", "--resume", run.directory)
    assert status == 1
    [line] = stderr.splitlines()
    assert str(run.directory / file_name) in line


def test_checkpoint_write_to_a_full_disk_keeps_the_previous_checkpoint(run, monkeypatch):
    def fail_fsync(_):
        raise OSError(28, "No space left on device")

    earlier_content = run.checkpoint_path.read_bytes()
    earlier_paths = set(run.directory.iterdir())
    monkeypatch.setattr(os, "fsync", fail_fsync)
    with pytest.raises(FileError, match="No space left"):
        Checkpoint(run.read_checkpoint().task, {}, {}).write(run.checkpoint_path)
    assert set(run.directory.iterdir()) == earlier_paths
    assert run.checkpoint_path.read_bytes() == earlier_content
