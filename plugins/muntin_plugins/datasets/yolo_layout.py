"""Finding a YOLO data set's `data.yaml`, and the images that it or Darknet's lists assign to each split."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from muntin.data import IMAGE_SUFFIXES, Labels, Split, files_in, find_mentioned_split, read_text, split_of
from muntin_plugins.datasets.errors import AmbiguousLabelsError
from muntin_plugins.datasets.yolo_config import (
    CONVENTIONAL_CONFIG_STEMS,
    YAML_SUFFIXES,
    YoloConfig,
    is_class_list,
    is_config_file,
)

_SPLITS: tuple[Split, ...] = ("train", "val", "test")
_CONFIG_SEARCH_DEPTH = 3


def find_config_file(root: Path) -> Path | None:
    """Return the YAML config under `root` or, if `root` is the directory of a split, up to two levels above it."""
    searches = [(root, _CONFIG_SEARCH_DEPTH)]
    absolute_root = root.absolute()
    for level, ancestor in enumerate(absolute_root.parents[:2], 1):
        if any(find_mentioned_split(part) for part in absolute_root.parts[-level:]):
            searches.append((ancestor, 1))
    for directory, depth in searches:
        files = _select_config_files(list(files_in(directory, YAML_SUFFIXES, depth)), root)
        if len(files) > 1:
            raise AmbiguousLabelsError(root, f"contains both {files[0]} and {files[1]}. Pass the one to read.")
        if files:
            return files[0]
    return None


def _select_config_files(yaml_files: list[Path], root: Path) -> list[Path]:
    """Return those of `yaml_files` that may describe the data set in `root`. Conventional names take precedence."""
    files = [file for file in yaml_files if is_config_file(file)]
    conventional_files = [file for file in files if file.stem.lower() in CONVENTIONAL_CONFIG_STEMS]
    if conventional_files or not files:
        return conventional_files
    has_alternative = len(files) > 1 or any(is_class_list(file) for file in files_in(root, {".names", ".txt"}))
    if has_alternative:  # A config whose splits have no images describes another data set.
        return [file for file in files if any(_iterate_configured_images(file, YoloConfig.from_yaml(file), []))]
    return files


def read_listed_splits(
    config_file: Path | None, config: YoloConfig, text_files: Iterable[Path], labels: Labels
) -> dict[Path, Split]:
    """Return the split of each image that `config` lists or, if it lists none, that Darknet's lists do.

    An image in two splits goes to the later of train, val and test, unless that would empty the earlier one.

    Args:
        config_file: The file of `config`, against which its paths are resolved. None ignores its splits.
        config: The content of `data.yaml`.
        text_files: The candidates for Darknet's lists, such as `train.txt`.
        labels: Receives the problems and the notes.
    """
    entries = list(_iterate_configured_images(config_file, config, labels.problems)) if config_file else []
    entries = entries or list(_iterate_darknet_images(text_files))
    splits: dict[Path, Split] = {}
    for split in _SPLITS:
        images = [image for entry_split, image in entries if entry_split == split]
        if not images:
            continue
        for earlier_split in dict.fromkeys(splits.values()):
            earlier_images = {image for image in splits if splits[image] == earlier_split}
            if earlier_images.issubset(images):
                note = f"The {split} split lists all images of the {earlier_split} split, which keeps them."
                labels.notes.append(note)
                images = [image for image in images if image not in earlier_images]
        splits |= dict.fromkeys(images, split)
    return splits


def _iterate_configured_images(file: Path, config: YoloConfig, problems: list[str]) -> Iterator[tuple[Split, Path]]:
    """Yield the split and the path of each image of `config`, and add its missing or empty entries to `problems`."""
    base_directories = [*_resolve_path(config.path or ".", [file.parent]), file.parent]
    for key, value in config.splits.items():
        split = split_of([key]) or "train"
        entries = [value] if isinstance(value, str) else value
        for entry in entries:
            path = next(_resolve_path(entry, base_directories), None)
            if path is None:
                problems.append(f"{file}: its {split} split, {entry}, is not there.")
                continue
            is_image_list = path.is_file() and path.suffix.lower() not in IMAGE_SUFFIXES
            images = _read_image_list(path, base_directories) if is_image_list else list(files_in(path, IMAGE_SUFFIXES))
            if not images:
                problems.append(f"{file}: its {split} split, {entry}, has no image.")
            for image in images:
                yield split, image


def _iterate_darknet_images(text_files: Iterable[Path]) -> Iterator[tuple[Split, Path]]:
    """Yield the split and the path of each image in those of `text_files` that are named after a split."""
    for file in text_files:
        split = split_of([file.stem])
        if split:
            for image in _read_image_list(file, []):
                yield split, image


def _read_image_list(file: Path, base_directories: list[Path]) -> list[Path]:
    """Return the image paths in `file`, resolved against its directory and then against `base_directories`."""
    text = read_text(file).replace("\0", "")  # No path can contain a NUL.
    images = []
    for line in map(str.strip, text.splitlines()):
        if PurePosixPath(line).suffix.lower() in IMAGE_SUFFIXES:
            existing_paths = _resolve_path(line, [file.parent, *base_directories])
            images.append(next(existing_paths, file.parent / line))
    return images


def _resolve_path(declared_path: str, base_directories: list[Path]) -> Iterator[Path]:
    """Yield the existing paths that `declared_path` may refer to from `base_directories`, the most specific first.

    Leading components are dropped one by one, because they may be another machine's directories, or Roboflow's `..`.
    """
    path = PurePosixPath(declared_path.replace("\\", "/"))
    parts = [part for part in path.parts if part not in ("..", "/")]
    # A split's name near the end is never dropped, because the remainder could match another split.
    final_indices = range(len(parts))[-3 if path.suffix else -2 :]
    split_indices = [index for index in final_indices if split_of([parts[index]])]
    last_start = split_indices[-1] if split_indices else len(parts) - 1
    shortened_paths = [Path(*parts[start:]) for start in range(last_start + 1)]
    for candidate in [*shortened_paths[:1], path, *shortened_paths[1:]]:
        for directory in base_directories:
            if os.path.exists(directory / candidate):  # noqa: PTH110  # It also accepts names that are invalid.
                yield directory / candidate
