"""Accounting for the files in a data directory that no label refers to."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection
from pathlib import Path

from muntin.data.model_labels import CHECKSUM_SUFFIX
from muntin.data.reading.label_files import MAX_DEPTH, TEXT_SUFFIXES
from muntin.data.reading.sheets import Sheet
from muntin.io.directories import SIDECAR_SUFFIXES, get_suffix, walk_directories
from muntin.io.images import IMAGE_SUFFIXES

_NON_IMAGE_SUFFIXES = SIDECAR_SUFFIXES | TEXT_SUFFIXES | {"", CHECKSUM_SUFFIX}


def match_unsupported_images(sheets: list[Sheet], directory: Path) -> None:
    """Give each of `sheets` that has no image a file in `directory` with its name and an unsupported suffix.

    The checks then report that the image cannot be decoded, and not that it is missing.
    """
    unmatched_sheets = [sheet for sheet in sheets if not sheet.path]
    if not unmatched_sheets:
        return
    label_suffixes = {get_suffix(sheet.file.name) for sheet in unmatched_sheets}
    known_suffixes = _NON_IMAGE_SUFFIXES | IMAGE_SUFFIXES | label_suffixes
    paths_by_name = {}
    for listing in walk_directories(directory, MAX_DEPTH):
        for name in listing.file_names:
            if get_suffix(name) not in known_suffixes:
                path = listing.path / name
                paths_by_name[path.stem] = path
                paths_by_name[path.name] = path
    for sheet in unmatched_sheets:
        sheet.path = paths_by_name.get(sheet.image_path.name)


def report_unused_files(
    directory: Path, sheets: list[Sheet], reported_stems: Collection[str], require_labels: bool
) -> tuple[list[str], list[str]]:
    """Return the problems and the notes on the files under `directory` that none of `sheets` refers to.

    Args:
        reported_stems: The stems of images that another problem reports already.
        require_labels: Whether an unlabelled image beside labelled ones is a problem, and not a note.
    """
    problems = []
    problem_images: list[Path] = []
    noted_images: list[Path] = []
    suffix_counts = Counter[str]()
    used_names_by_directory = _group_image_names(sheets)
    for listing in walk_directories(directory):
        problems += listing.problems
        used_names = used_names_by_directory.get(os.path.realpath(listing.path), set())
        unlabelled_images = problem_images if require_labels and used_names else noted_images
        for name in listing.file_names:
            if name.casefold() in used_names:
                continue
            suffix = get_suffix(name)
            if suffix not in IMAGE_SUFFIXES:
                suffix_counts[suffix] += 1
            elif Path(name).stem not in reported_stems:
                unlabelled_images.append(listing.path / name)

    notes = _report_unlabelled_images(noted_images)
    known_suffixes = _NON_IMAGE_SUFFIXES | {get_suffix(sheet.file.name) for sheet in sheets[:1]}
    count_list = ", ".join(
        f"{count} {suffix}" for suffix, count in suffix_counts.items() if suffix not in known_suffixes
    )
    if count_list:
        notes.append(
            f"{directory}: files that are neither labels nor images of a known type are not read: {count_list}."
        )
    return problems + _report_unlabelled_images(problem_images), notes


def _report_unlabelled_images(paths: list[Path]) -> list[str]:
    return [f"{paths[0]}: images with no labels are left out: {len(paths)} in all."] if paths else []


def _group_image_names(sheets: list[Sheet]) -> dict[str, set[str]]:
    """Return the case-folded image names of `sheets`, by the real path of their directory.

    Labels may reach one directory through `..` or a link. Each distinct spelling is resolved only once, for speed.
    """
    names_by_directory = defaultdict(set)
    for sheet in sheets:
        if sheet.path:
            directory, _, name = str(sheet.path).rpartition(os.sep)
            names_by_directory[directory].add(name.casefold())
    names_by_real_directory = defaultdict[str, set[str]](set)
    for directory, names in names_by_directory.items():
        names_by_real_directory[os.path.realpath(directory)] |= names
    return names_by_real_directory
