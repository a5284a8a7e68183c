"""The rule for output paths that every command applies before it starts work: a file is replaced only on request."""

import os
from collections.abc import Iterable
from pathlib import Path

from muntin.io.errors import OutputIsInputError
from muntin.io.files import is_hidden_name, is_occupied, is_stream
from muntin.utils.errors import OutputExistsError
from muntin.utils.types import PathLike


def check_output_file(path: PathLike, *, overwrite: bool, inputs: Iterable[PathLike] = ()) -> None:
    """Raise `OutputExistsError` unless the command may write the file `path`.

    A missing or empty file, a pipe and a device are always accepted. Any other file requires `overwrite`.

    Args:
        inputs: The files and directories that the command reads. Even `overwrite` does not replace one of these
            files, or a file inside one of these directories.
    """
    path = Path(path)
    if path.is_dir():
        raise OutputExistsError(f"{path}: already exists, and is a directory. Name a file.", path=path)
    if not is_occupied(path) or is_stream(path):
        return
    if any(_is_within_input(path, Path(source)) for source in inputs):
        raise OutputIsInputError(
            f"{path}: already exists, and is among this command's inputs. Choose another name.", path=path
        )
    if not overwrite:
        raise OutputExistsError(f"{path}: already exists. Choose another name, or pass --overwrite.", path=path)


def check_output_directory(path: PathLike) -> None:
    """Raise `OutputExistsError` unless `path` is missing, or is a directory that holds only hidden files."""
    path = Path(path)
    is_empty = path.is_dir() and all(is_hidden_name(entry.name) for entry in path.iterdir())
    if os.path.lexists(path) and not is_empty:
        raise OutputExistsError(f"{path}: already exists. Choose a new or empty directory.", path=path)


def _is_within_input(file: Path, source: Path) -> bool:
    """Return whether `file` is the file `source`, or is inside the directory `source`."""
    if os.path.isdir(source):  # noqa: PTH112  # Unlike `Path.is_dir`, this accepts names that no file can have.
        parents = [*file.absolute().parents, *file.resolve().parents]
        return any(parent.samefile(source) for parent in parents)
    return os.path.exists(source) and file.samefile(source)  # noqa: PTH110
