"""Locating the image that a label refers to, even if it is not at the path that the label gives."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path, PureWindowsPath
from typing import NamedTuple
from urllib.parse import unquote

from muntin.data.errors import AmbiguousImageError
from muntin.data.reading.label_files import files_in
from muntin.data.reading.split_names import find_mentioned_split, split_of
from muntin.data.samples import Split
from muntin.io.directories import walk_directories
from muntin.io.images import IMAGE_SUFFIXES

_SIBLING_SEARCH_DEPTH = 3
# Eight hex digits at the start of a file name. A date or a zero-padded counter is part of the name itself.
_UPLOAD_PREFIX = r"(?<![^/\\])(?!(?:19|20)\d\d[01]\d[0-3]\d|000\d{5})[0-9a-f]{8}"
_UPLOAD_PREFIX_PATTERNS = [re.compile(rf"{_UPLOAD_PREFIX}{separator}(?=[^/\\]+$)") for separator in ("__", "-")]
_IMAGE_DIRECTORY_NAME = re.compile(r"(jpeg)?(image|img|photo|picture|frame)s?")
_LABEL_SUFFIXES = {".csv", ".json", ".xml", ".yaml"}


class LabelledImageName(NamedTuple):
    """What a label file says about the location of one image."""

    file: Path
    """The label file."""
    names: Sequence[str]
    """The paths by which it may refer to the image, best first. One without an image suffix matches any."""
    within: Sequence[str] = ()
    """Names of directories that contain the image. A name applies only if such a directory holds any image."""
    split: Split | None = None


SearchResult = Path | AmbiguousImageError | None
"""The image, an error if several match equally well, or None if none matches."""


def locate_images(references: list[LabelledImageName], source: Path) -> list[SearchResult]:
    """Find the image of each of `references`.

    It is looked up at the path that the label gives, then by name under `source`, the file or directory of the labels,
    and then beside `source`, if that holds none of the images.
    """
    results: list[SearchResult] = [_find_at_written_path(reference) for reference in references]
    for root, image_paths in _list_search_scopes(source):
        if all(results):
            break
        index = _ImageNameIndex(root, image_paths)
        results = [result or index.find_image(reference) for result, reference in zip(results, references, strict=True)]
        if any(results):  # In a wider scope, a file of the same name would belong to another dataset.
            break
    _discard_conflicting_guesses(references, results)
    return results


def normalise_uploaded_name(name: str) -> str:
    """Return the file `name` as a web server stores it: with underscores for spaces, and no other punctuation."""
    underscored_name = unquote(_fold_name(name)).strip().replace(" ", "_")
    return re.sub(r"[^-\w.]", "", underscored_name)


def list_names_before_upload(name: str) -> Iterator[str]:
    """Yield `name` without each prefix that Label Studio adds: one when it exports a file, and one on upload."""
    for pattern in _UPLOAD_PREFIX_PATTERNS:
        name, prefix_count = pattern.subn("", name)
        if prefix_count:
            yield name


def _find_at_written_path(reference: LabelledImageName) -> Path | None:
    """Return the first path of `reference`, relative to its label file, if a file is there."""
    path = reference.file.parent / reference.names[0].replace("\\", "/")
    # Unlike `Path.is_file`, this accepts a name that no file can have.
    return path if os.path.isfile(path) else None  # noqa: PTH113


def _list_search_scopes(source: Path) -> list[tuple[Path, Iterator[Path]]]:
    """Return the directories in which to search for the images of `source`, nearest first, each with its images.

    They are the labels' directory, its parent and, if the labels' directory is named like a split, its grandparent.
    """
    directory = source if source.is_dir() else source.parent
    ancestor_count = 2 if find_mentioned_split(directory.name) else 1
    scopes = [(directory, files_in(directory, IMAGE_SUFFIXES))]
    for ancestor in directory.absolute().parents[:ancestor_count]:
        scopes.append((ancestor, _iterate_sibling_images(ancestor)))
    return scopes


def _iterate_sibling_images(parent: Path) -> Iterator[Path]:
    """Yield the images in `parent` and in its subdirectories, except those of other datasets.

    A subdirectory with label files is another dataset, unless it is named like a split or like `images`.
    """
    yield from files_in(parent, IMAGE_SUFFIXES, depth=1)
    for listing in walk_directories(parent, 2):
        directory = listing.path
        if directory == parent:
            continue
        has_generic_name = find_mentioned_split(directory.name) or _IMAGE_DIRECTORY_NAME.fullmatch(
            directory.name.lower()
        )
        if has_generic_name or not any(files_in(directory, _LABEL_SUFFIXES, _SIBLING_SEARCH_DEPTH)):
            yield from files_in(directory, IMAGE_SUFFIXES, _SIBLING_SEARCH_DEPTH)


def _discard_conflicting_guesses(references: list[LabelledImageName], results: list[SearchResult]) -> None:
    """Set an inexact match in `results` to None where its image also matches another of `references`.

    A label whose image is missing must not take an image of the same name that belongs to another label.
    """
    indices_by_path = defaultdict(list)
    for index, result in enumerate(results):
        if isinstance(result, Path):
            indices_by_path[result].append(index)
    for path, indices in indices_by_path.items():
        if len(indices) < 2:
            continue
        inexact_indices = [index for index in indices if _is_inexact_match(references[index], path)]
        has_exact_match = len(inexact_indices) < len(indices)
        written_paths = {references[index].names[0] for index in indices}
        if has_exact_match or len(written_paths) > 1:
            for index in inexact_indices:
                results[index] = None


def _is_inexact_match(reference: LabelledImageName, path: Path) -> bool:
    """Test whether `path` has another name, directory or split than `reference` gives."""
    written_path = PureWindowsPath(_fold_name(reference.names[0]))
    if _fold_name(path.stem) not in (written_path.stem, written_path.name):
        return True
    if written_path.parent.name:
        return written_path.parent.name not in map(_fold_name, path.absolute().parts)
    nearest_directories = path.parts[-2:-4:-1]
    return bool(reference.split and split_of(nearest_directories) not in (None, reference.split))


def _fold_name(name: str) -> str:
    """Return `name` case-folded and in NFC. Windows and macOS ignore the case, and macOS decomposes accents."""
    return unicodedata.normalize("NFC", name).casefold()


class _ImageNameIndex:
    """An index of the `image_paths` under `root`, by their folded names and stems."""

    def __init__(self, root: Path, image_paths: Iterable[Path]) -> None:
        self._paths_by_name: dict[tuple[str | None, str], list[Path]] = defaultdict(list)
        """The key is the name of an enclosing directory, or None for any, and a file name or stem."""
        self._directories_by_path: dict[Path, list[str]] = {}
        """The folded names of the directories from `root` down to each image."""
        root_depth = len(root.parts)
        for path in image_paths:
            directories = [_fold_name(part) for part in path.parts[root_depth:-1]]
            self._directories_by_path[path] = directories
            for directory in {None, *directories}:
                self._paths_by_name[directory, _fold_name(path.name)].append(path)
                self._paths_by_name[directory, _fold_name(path.stem)].append(path)
        self._directory_names = {directory for directory, _ in self._paths_by_name}

    def find_image(self, reference: LabelledImageName) -> SearchResult:
        """Return the result for the first name of `reference` that matches, as written or as it was before upload."""
        for written_path in chain(reference.names, self._iterate_original_names(reference.names)):
            result = self._find_by_name(written_path, reference)
            if result:
                return result
        return None

    @cached_property
    def _names_by_uploaded_name(self) -> dict[str, set[str]]:
        names = defaultdict(set)
        for directory, name in self._paths_by_name:
            if directory is None:
                names[normalise_uploaded_name(name)].add(name)
        return names

    def _iterate_original_names(self, names: Sequence[str]) -> Iterator[str]:
        """Yield the names that files may have had before an upload gave them `names`."""
        unprefixed_names = list(chain.from_iterable(map(list_names_before_upload, names)))
        yield from unprefixed_names
        for written_path in map(PureWindowsPath, [*names, *unprefixed_names]):
            original_names = self._names_by_uploaded_name.get(unquote(_fold_name(written_path.name)), set())
            if len(original_names) == 1:
                yield str(written_path.parent / min(original_names))

    def _find_by_name(self, written_path: str, reference: LabelledImageName) -> SearchResult:
        """Return the image with the file name of `written_path` that fits its directories and `reference` best."""
        *written_directories, name = _fold_name(written_path).replace("\\", "/").split("/")
        # Where `video1` holds images, `video1/1.png` is never `video2/1.png`.
        named_directories = [*written_directories[-1:], *map(_fold_name, reference.within)]
        required_directories = [directory for directory in named_directories if directory in self._directory_names]
        candidate_lists = (
            self._paths_by_name.get((directory, name), []) for directory in (None, *required_directories)
        )
        candidates = [
            path for path in min(candidate_lists, key=len) if self._is_in_directories(path, required_directories)
        ]
        if len(candidates) < 2:
            return candidates[0] if candidates else None

        def score_candidate(path: Path) -> tuple[int, bool, bool, bool]:
            directories = self._directories_by_path[path]
            is_in_split = bool(reference.split) and split_of(directories) == reference.split
            is_beside_labels = path.parent == reference.file.parent
            has_exact_name = written_path.endswith((path.name, path.stem))
            return _count_common_suffix(written_directories, directories), is_in_split, is_beside_labels, has_exact_name

        best, second_best, *_ = sorted(candidates, key=score_candidate, reverse=True)
        if score_candidate(best) == score_candidate(second_best):
            return AmbiguousImageError(
                f"{reference.file}: '{written_path}' may be {best} or {second_best}. "
                "Remove one, or write the image's directory in the labels.",
                path=reference.file,
            )
        return best

    def _is_in_directories(self, path: Path, directory_names: list[str]) -> bool:
        return all(name in self._directories_by_path[path] for name in directory_names)


def _count_common_suffix(first: list[str], second: list[str]) -> int:
    """Return the number of trailing names that `first` and `second` share."""
    count = 0
    for first_name, second_name in zip(reversed(first), reversed(second), strict=False):
        if first_name != second_name:
            break
        count += 1
    return count
