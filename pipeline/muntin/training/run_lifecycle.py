"""Locking a run's directory to train in it, and replacing an earlier run only once the new one is complete."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from muntin.io.files import is_hidden_name, remove_partial_files
from muntin.model.run import Run
from muntin.runs.errors import NotARunError
from muntin.runs.locking import LOCK_FILE_NAME, commit_staged_run, finish_pending_replacement, lock_run_directory
from muntin.training.hardware import get_process_rank
from muntin.utils.console import log_message
from muntin.utils.errors import OutputExistsError


@contextmanager
def create_run(run: Run, overwrite: bool, data_directory: str | None = None) -> Iterator[Run]:
    """Lock the directory of `run`, and yield the run to train into.

    Args:
        run: The run to create. If training in a new directory fails before its first checkpoint, its files are removed.
        overwrite: Whether the directory may hold an earlier run. The yielded run is then staged, and replaces the
            earlier one when the context exits without an error.
        data_directory: The name of a subdirectory into which the caller writes labels. It is removed with the files.
    """
    if get_process_rank() != 0:  # Only the main process writes.
        yield run
        return
    if not (run.directory / LOCK_FILE_NAME).exists():  # A directory that is rejected must not get a lock file.
        _check_output_directory(run, overwrite)
    with lock_run_directory(run.directory):
        has_earlier_run = _check_output_directory(run, overwrite)
        try:
            with _write_run(run.directory, staged=has_earlier_run) as target_run:
                yield target_run
        except BaseException:
            if not (has_earlier_run or run.has_checkpoint):
                _remove_failed_run(run, data_directory)
            raise


@contextmanager
def open_stopped_run(run: Run) -> Iterator[Run]:
    """Lock the directory of `run`, and yield the run to resume: the staged one if there is one, or else `run`."""
    finish_pending_replacement(run.directory)
    staged_run = Run(run.directory, staged=True)
    stopped_run = staged_run if staged_run.has_checkpoint else run
    stopped_run.read_checkpoint()  # This raises before a directory that holds no run gets a lock file.
    if get_process_rank() != 0:
        yield stopped_run
        return
    with lock_run_directory(run.directory), _write_run(run.directory, stopped_run.is_staged) as target_run:
        yield target_run


def _check_output_directory(run: Run, overwrite: bool) -> bool:
    """Return whether the directory of `run` holds an earlier run.

    Raise if it holds anything else, or if it holds a run and `overwrite` is false.
    """
    directory = run.directory
    if not directory.exists():
        return False
    if directory.is_dir() and all(is_hidden_name(path.name) for path in directory.iterdir()):
        return False
    has_initial_files = run.pipeline_path.is_file() and run.parity_directory.is_dir()
    has_lock_and_checkpoint = (directory / LOCK_FILE_NAME).exists() and run.checkpoint_path.is_file()
    if not (has_initial_files or has_lock_and_checkpoint):
        raise NotARunError(f"{directory}: exists and is not a run. Choose a new or empty directory.", path=directory)
    if not overwrite:
        raise OutputExistsError(
            f"{directory}: already holds a run. Choose another directory, or pass --overwrite.", path=directory
        )
    return True


def _remove_failed_run(run: Run, data_directory: str | None) -> None:
    """Delete the files of `run`, its copies of plugins and pretrained files, and its `data_directory`."""
    with suppress(OSError):  # The error that stopped the training is the one to report.
        run.remove_files()
    subdirectories = [run.plugins_directory, run.pretrained_directory]
    if data_directory:
        subdirectories.append(run.directory / data_directory)
    for subdirectory in subdirectories:
        shutil.rmtree(subdirectory, ignore_errors=True)


@contextmanager
def _write_run(directory: Path, staged: bool) -> Iterator[Run]:
    """Yield the run in the locked `directory`, cleared of partly written files. If `staged`, commit it on success."""
    run = Run(directory, staged=staged)
    for path in run.paths:
        remove_partial_files(path)
    yield run
    if staged:
        commit_staged_run(directory)
        log_message(f"The new run has replaced the earlier one in {directory}.")
