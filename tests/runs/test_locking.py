"""Replacing a run by a staged one."""

from itertools import count
from pathlib import Path

import pytest

from muntin.model.run import Run
from muntin.runs.directory import STAGED_PREFIX, RunDirectory
from muntin.runs.locking import commit_staged_run, lock_run_directory
from support.paths import STORED_RUN_DIRECTORY

STAGED_FILE_COUNT = 4


@pytest.fixture
def run(tmp_path):
    """A run of placeholder files, and a staged run beside it that has a checkpoint but no model file."""
    run = Run(tmp_path)
    staged_run = RunDirectory(tmp_path, staged=True)
    for directory, content in [(run, b"earlier"), (staged_run, b"new")]:
        directory.parity_directory.mkdir()
        (directory.parity_directory / f"{content.decode()}.png").write_bytes(content)
        directory.split_path.write_bytes(content)
        directory.pipeline_path.write_bytes(content)
    run.checkpoint_path.write_bytes(b"earlier")
    staged_run.checkpoint_path.write_bytes(RunDirectory(STORED_RUN_DIRECTORY).checkpoint_path.read_bytes())
    run.model.write_bytes(b"earlier model")
    run.records_directory.mkdir()
    run.get_record_path(b"earlier model").touch()
    return run


@pytest.mark.parametrize("completed_count", range(STAGED_FILE_COUNT))
def test_commit_that_is_killed_between_renames_is_completed_by_the_next_reader(run, monkeypatch, completed_count):
    replace = Path.replace
    rename_indices = count()

    def replace_or_exit(path, target):
        if path.name.startswith(STAGED_PREFIX) and next(rename_indices) == completed_count:
            raise SystemExit
        return replace(path, target)

    with monkeypatch.context() as patch, pytest.raises(SystemExit), lock_run_directory(run.directory):
        patch.setattr(Path, "replace", replace_or_exit)
        commit_staged_run(run.directory)

    assert run.read_checkpoint().weights
    assert not list(run.directory.glob(f"{STAGED_PREFIX}*"))
    assert not run.model.exists()
    assert run.split_path.read_bytes() == run.pipeline_path.read_bytes() == b"new"
    assert [path.name for path in run.parity_directory.iterdir()] == ["new.png"]


@pytest.mark.parametrize("copy_name", [None, "copy.onnx", "model.backup"])
def test_commit_deletes_the_record_of_the_replaced_model_unless_a_copy_needs_it(run, copy_name):
    if copy_name:
        (run.directory / copy_name).write_bytes(run.model.read_bytes())
    run.get_record_path(b"another export").touch()
    with lock_run_directory(run.directory):
        commit_staged_run(run.directory)
    assert run.get_record_path(b"earlier model").exists() == bool(copy_name)
    assert run.get_record_path(b"another export").exists()
