"""Deleting the training record of a model file that is replaced."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from muntin.runs.directory import RunDirectory


@contextmanager
def remove_record_if_orphaned(model_path: Path) -> Iterator[None]:
    """Wrap the replacement or deletion of `model_path`, and then delete the record of its earlier content.

    The record stays if any file in the same directory still has that content, whatever its name. A model finds its
    record only in its own directory or in that of its link target, so no other file can depend on it.
    """
    run = RunDirectory(model_path.parent)
    earlier_content = None
    with suppress(OSError):
        if run.records_directory.is_dir() and model_path.is_file():
            earlier_content = model_path.read_bytes()
    yield
    if earlier_content is None:
        return
    with suppress(OSError):  # If a file cannot be compared, the record stays.
        if not any(_has_content(path, earlier_content) for path in run.directory.iterdir()):
            run.get_record_path(earlier_content).unlink()


def _has_content(path: Path, content: bytes) -> bool:
    return path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content
