"""The write lock of a run's directory, and the crash-safe replacement of a run by a staged one.

The staged run is trained under hidden names. A journal of its files is then written atomically, and they are renamed.
If the process is killed in between, the next process to open the directory completes the renames from the journal.
"""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from muntin.io.files import write_atomically
from muntin.runs.directory import STAGED_PREFIX, RunDirectory
from muntin.runs.errors import RunLockedError
from muntin.runs.records import remove_record_if_orphaned
from muntin.utils.errors import FileError

LOCK_FILE_NAME = ".muntin.lock"
_JOURNAL_FILE_NAME = ".renames.json"


@contextmanager
def lock_run_directory(directory: Path) -> Iterator[None]:
    """Create `directory`, and hold its exclusive write lock. Raise `RunLockedError` if another process holds it.

    The operating system releases the lock if the process dies. If nothing is written, the lock file is removed, and
    so is the directory if this call created it.
    """
    directory_existed = directory.exists()
    lock_path = directory / LOCK_FILE_NAME
    lock = FileLock(lock_path, blocking=False)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout as error:
        raise RunLockedError(
            f"{directory}: another muntin is writing to it. Wait, or choose another directory.", path=directory
        ) from error
    except OSError as error:
        raise FileError(f"{directory}: cannot be written: {error.strerror}.", path=directory) from error
    try:
        _apply_journal(directory)
        yield
    finally:
        lock.release()
        if all(path == lock_path for path in directory.iterdir()):
            lock_path.unlink(missing_ok=True)
            if not directory_existed:
                directory.rmdir()


def commit_staged_run(directory: Path) -> None:
    """Replace the run in `directory` with the staged one. The caller must hold the lock.

    A file of the earlier run that has no staged counterpart is deleted.
    """
    staged_paths = RunDirectory(directory, staged=True).paths
    journal = {path.name.removeprefix(STAGED_PREFIX): path.exists() for path in staged_paths}
    with remove_record_if_orphaned(RunDirectory(directory).model):
        write_atomically(directory / _JOURNAL_FILE_NAME, json.dumps(journal).encode())
        _apply_journal(directory)


def finish_pending_replacement(directory: Path) -> None:
    """Complete a `commit_staged_run` in `directory` that was interrupted, if there is one."""
    if (directory / _JOURNAL_FILE_NAME).exists():
        with lock_run_directory(directory):
            pass  # Taking the lock applies the journal.


def _apply_journal(directory: Path) -> None:
    """Perform the outstanding renames and deletions in the journal of `directory`, and then delete the journal."""
    journal_path = directory / _JOURNAL_FILE_NAME
    if not journal_path.exists():
        return
    for journal_entry, has_replacement in json.loads(journal_path.read_bytes()).items():
        name = Path(journal_entry).name  # An edited journal must not reach outside the directory.
        staged_path = directory / f"{STAGED_PREFIX}{name}"
        final_path = directory / name
        if staged_path.is_dir():
            shutil.rmtree(final_path, ignore_errors=True)
        if staged_path.exists():
            staged_path.replace(final_path)
        elif not has_replacement:
            final_path.unlink(missing_ok=True)
    journal_path.unlink()
