"""Listing directories, in a deterministic order and without hidden entries."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import NamedTuple

from muntin.io.files import is_hidden_name
from muntin.utils.console import log_message

SIDECAR_SUFFIXES = {".csv", ".json", ".jsonl", ".txt", ".xml", ".yaml", ".yml", ".names", ".cache"}
SIDECAR_SUFFIXES |= {".aae", ".data", ".labels", ".db", ".html", ".ini", ".log", ".md", ".xmp"}
"""The suffixes of labels, notes and metadata. Such files are no inputs, so they are skipped without a message."""


class DirectoryListing(NamedTuple):
    """The files directly inside one directory."""

    path: Path
    file_names: list[str]
    """In sorted order."""
    problems: list[str]
    """One message if the directory cannot be listed, or one for each link in it that cannot be followed."""


def walk_directories(root: Path, depth: int | None = None) -> Iterator[DirectoryListing]:
    """List `root` and its subdirectories breadth first, in name order and without hidden entries.

    A `depth` of 1 lists only `root`. Symbolic links are followed, and each directory is listed only once.
    """
    directories = [root]
    visited_paths = {os.path.realpath(root)}
    for _ in count() if depth is None else range(depth):
        next_directories = []
        for directory in directories:
            listing, subdirectories = _list_directory(directory)
            yield listing
            # Links come last, so that a directory is listed under its real name.
            for entry in sorted(subdirectories, key=os.DirEntry.is_symlink):
                real_path = os.path.realpath(entry)
                if real_path not in visited_paths:
                    visited_paths.add(real_path)
                    next_directories.append(directory / entry.name)
        if not next_directories:
            return
        directories = next_directories


def find_files(root: Path, suffixes: Collection[str], on_problem: Callable[[str], object]) -> list[str]:
    """Return the files under `root` that have one of `suffixes`, and log the other files, except for sidecars.

    A directory's files precede those of its subdirectories. They are strings, because a million `Path` objects would
    take several times the memory. `on_problem` gets a message for each unreadable directory and broken link.
    """
    matching_files = []
    skipped_files = []
    for listing in sorted(walk_directories(root), key=lambda listing: listing.path.parts):
        for problem in listing.problems:
            on_problem(problem)
        for name in listing.file_names:
            suffix = get_suffix(name)
            if suffix in suffixes:
                matching_files.append(f"{listing.path}{os.sep}{name}")
            elif suffix not in SIDECAR_SUFFIXES:
                skipped_files.append(f"{listing.path}{os.sep}{name}")
    log_skipped_files(skipped_files, "this command does not read that kind of file")
    return matching_files


def log_skipped_files(files: Sequence[str], reason: str) -> None:
    """Log that `files` were skipped because of `reason`, in one line for each suffix."""
    files_by_suffix = defaultdict(list)
    for file in files:
        files_by_suffix[Path(file).suffix.lower()].append(file)
    for first_file, *other_files in files_by_suffix.values():
        others_text = f" and {len(other_files):,} more like it" if other_files else ""
        log_message(f"Left out {Path(first_file)}{others_text}, because {reason}.")


def get_suffix(name: str) -> str:
    """Return the suffix of the file `name` in lower case. This is much faster than creating a `Path`."""
    dot_index = name.rfind(".")
    return name[dot_index:].lower() if dot_index > 0 else ""


def _list_directory(path: Path) -> tuple[DirectoryListing, list[os.DirEntry[str]]]:
    """Return the listing of the directory `path`, and its subdirectories."""
    try:
        entries = [entry for entry in os.scandir(path) if not is_hidden_name(entry.name)]
    except OSError as error:
        return DirectoryListing(path, [], [f"{path}: cannot be listed: {error.strerror}."]), []
    listing = DirectoryListing(path, [], [])
    subdirectories = []
    for entry in sorted(entries, key=lambda entry: entry.name):
        try:
            if entry.is_file():
                listing.file_names.append(entry.name)
            elif entry.is_dir():
                subdirectories.append(entry)
            else:
                entry.stat()  # This raises for a broken link, but not for a pipe or a socket, which is skipped.
        except OSError as error:
            listing.problems.append(f"{path / entry.name}: is a link that cannot be followed: {error.strerror}.")
    return listing, subdirectories
