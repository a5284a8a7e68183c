"""Atomic writes: after a kill or a full disk the old version remains, and no truncated file has its name."""

import os
import shutil
import sys
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from muntin.io.errors import FileWriteError
from muntin.utils.errors import InvalidArgumentError, OutputExistsError

_BINARY_SUFFIXES = {".h5", ".hdf5", ".parquet", ".pickle", ".pkl", ".npy", ".npz", ".xlsx", ".xls", ".gz", ".zip"}
_DEVICE_DIRECTORIES = ("/dev", "/dev/fd", "/proc/self/fd")
_MAX_PARTIAL_NAME_CHARACTERS = 50  # A file name has at most 255 bytes.


def stream_text(parts: Iterable[str], out: Path | None, overwrite: bool = False) -> None:
    """Write `parts` to the new file `out`, or to standard output if it is None.

    Each part is flushed, because the reader of a pipe is waiting for it.
    """
    if out is None:
        for part in parts:
            sys.stdout.write(part)
            sys.stdout.flush()
        return
    if out.suffix.lower() in _BINARY_SUFFIXES:
        raise InvalidArgumentError(
            f"{out}: this format is written as text, never as {out.suffix}. Name a .csv or .json file.", parameter="out"
        )
    with open_new_file(out, overwrite) as file:
        for part in parts:
            file.write(part.encode(errors="surrogateescape"))
            file.flush()


def write_atomically(path: Path, content: bytes) -> None:
    """Replace the file `path` with `content` in one rename, creating its parent directories."""
    with open_atomically(path) as file:
        file.write(content)


@contextmanager
def open_atomically(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` when the block succeeds. A pipe or a device is written directly."""
    with _convert_write_errors(path):
        if is_stream(path):
            with path.open("ab") as file:
                yield file
            return
        # A symbolic link is followed, unless that would replace the content of another file.
        target = path if is_occupied(path) else Path(os.path.realpath(path))
        with _reserve_partial_path(target) as partial_path:
            with partial_path.open("xb") as file:
                if target.is_file():
                    shutil.copymode(target, partial_path)
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial_path.replace(target)


@contextmanager
def open_new_file(path: Path, overwrite: bool = False) -> Iterator[BinaryIO]:
    """Open `path` atomically. Without `overwrite`, replace no file, even one that appears during the write."""
    if not overwrite:
        check_path_unoccupied(path)
    with open_atomically(path) as file:
        yield file
        if not overwrite:
            check_path_unoccupied(path)


@contextmanager
def create_directory_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary directory that is renamed to `path` when the block succeeds.

    If `path` is already a directory, the entries are moved into it instead, and replace none of its own.
    """
    target = Path(os.path.realpath(path))
    # An existing directory may be a mount point, and a rename cannot cross file systems.
    sibling = target / "new" if target.is_dir() else target
    with _convert_write_errors(path), _reserve_partial_path(sibling) as partial_directory:
        partial_directory.mkdir()
        yield partial_directory
        if not target.is_dir():
            partial_directory.rename(target)
            return
        # Files move last, because they describe the subdirectories.
        for entry in sorted(partial_directory.iterdir(), key=Path.is_file):
            check_path_unoccupied(target / entry.name)
            entry.replace(target / entry.name)


def remove_partial_files(path: Path) -> None:
    """Delete the temporary files that killed writes of `path` left. No other process may be writing `path`."""
    for partial_path in path.parent.glob(f".{path.name}.*.partial"):
        partial_path.unlink()


def is_stream(path: Path) -> bool:
    """Return whether `path` is a pipe or a device.

    /dev/stdout counts even if it is redirected to a file, because the calling process holds that file open.
    """
    is_device = path.absolute().parent.as_posix() in _DEVICE_DIRECTORIES
    return path.exists() and not path.is_dir() and (is_device or not path.is_file())


def is_occupied(path: Path) -> bool:
    """Return whether writing to `path` would lose data. An empty file, as `mktemp` creates, holds none."""
    return path.is_dir() or (path.exists() and path.stat().st_size > 0)


def is_hidden_name(name: str) -> bool:
    """Return whether `name` is that of a hidden file, or of the metadata directory that macOS adds to archives."""
    return name.startswith((".", "__MACOSX"))


def find_unused_path(path: Path) -> Path:
    """Return `path` if it does not exist, or else a sibling with a number, such as `photo-2.jpg`, that does not."""

    def add_number(number: int) -> Path:
        return path.with_stem(f"{path.stem}-{number}") if number > 1 else path

    def is_unused(number: int) -> bool:
        return not os.path.lexists(add_number(number))

    # An exponential search stays fast for thousands of images with one name.
    upper_bound = 1
    while not is_unused(upper_bound):
        upper_bound *= 2
    return add_number(bisect_left(range(upper_bound), True, lo=1, key=is_unused))


def check_path_unoccupied(path: Path) -> None:
    """Raise `OutputExistsError` if `path` is a directory or a regular file with content."""
    if is_occupied(path) and not is_stream(path):
        raise OutputExistsError(f"{path}: already exists. Choose another --out.", path=path)


def remove_paths(settings: Any) -> Any:
    """Return nested `settings` without their `Path` values, which would disclose details of this machine."""
    if isinstance(settings, dict):
        return {key: remove_paths(value) for key, value in settings.items() if not isinstance(value, Path)}
    if isinstance(settings, list | tuple):
        return [remove_paths(value) for value in settings if not isinstance(value, Path)]
    return settings


@contextmanager
def _reserve_partial_path(target: Path) -> Iterator[Path]:
    """Yield a unique hidden path beside `target`. Whatever is still at that path after the block is deleted."""
    target.parent.mkdir(parents=True, exist_ok=True)
    partial_path = target.with_name(f".{target.name[:_MAX_PARTIAL_NAME_CHARACTERS]}.{os.urandom(4).hex()}.partial")
    try:
        yield partial_path
    finally:
        if partial_path.is_dir():
            shutil.rmtree(partial_path)
        else:
            partial_path.unlink(missing_ok=True)


@contextmanager
def _convert_write_errors(path: Path) -> Iterator[None]:
    """Raise an `OSError` of the block as a `FileWriteError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise FileWriteError(f"{path}: cannot be written: {error.strerror or error}.", path=path) from error
