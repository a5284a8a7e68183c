"""Explaining a file or directory that no reader recognises."""

from pathlib import Path

from muntin.config.registry import Registry
from muntin.data.errors import UnknownFormatError
from muntin.data.reading.label_files import TEXT_SUFFIXES, files_in, head
from muntin.io.images import IMAGE_SUFFIXES

_ARCHIVE_SUFFIXES = {".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z", ".rar"}
_ARCHIVE_DESCRIPTION = "an archive. Unpack it, and give its directory."
_MAX_FILES_PER_DIRECTORY = 5


def reject_archive(path: Path) -> None:
    """Raise `UnknownFormatError` if `path` is an archive."""
    if path.suffix.lower() in _ARCHIVE_SUFFIXES and path.is_file():
        raise UnknownFormatError(f"{path}: is {_ARCHIVE_DESCRIPTION}", path=path)


def describe_unrecognised_path(path: Path, registry: Registry) -> str:
    """Return a sentence on what `path` holds and what to do about it. The plugins of `registry` are asked first."""
    description: str | None = registry.hooks.muntin_describe_unsupported_format(path=path)
    if description:
        return description
    archive = next(files_in(path, _ARCHIVE_SUFFIXES), None)
    if archive:
        return f"{archive} is {_ARCHIVE_DESCRIPTION}"
    text_files = list(files_in(path, TEXT_SUFFIXES, each=_MAX_FILES_PER_DIRECTORY))
    for file in text_files:
        first_character = head(file).lstrip()[:1]
        if not first_character:
            return f"{file} is empty."
        if file.suffix.lower() == ".json" and first_character not in "[{":
            return f"{file} is not valid JSON: it starts with '{first_character}'."
    if not text_files and any(files_in(path, IMAGE_SUFFIXES)):
        return "It has images, but no JSON, XML, CSV or text file. Give the file or directory of their labels."
    return "To see why, pass --format."
