"""Finding the label files in a directory, and inferring the split of each from its path."""

from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from muntin.data import Labels, Split, files_in, find_mentioned_split, infer_splits
from muntin_plugins.datasets.errors import NoLabelFilesError

_MAX_SNIFFED_FILES_PER_DIRECTORY = 30


def has_label_files(path: Path, suffixes: Collection[str], is_label_file: Callable[[Path], bool]) -> bool:
    """Return whether `path` is or contains a file that has one of `suffixes` and satisfies `is_label_file`.

    Only the first files of each directory are tested.
    """
    candidates = files_in(path, suffixes, each=_MAX_SNIFFED_FILES_PER_DIRECTORY)
    return any(is_label_file(file) for file in candidates)


def find_label_files(path: Path, suffixes: Collection[str], is_label_file: Callable[[Path], bool]) -> list[Path]:
    """Return the files under `path` that have one of `suffixes` and satisfy `is_label_file`.

    If `path` is a file, it is returned without either test, because the user named it.
    """
    if not path.is_dir():
        return [path]
    files = [file for file in files_in(path, suffixes) if is_label_file(file)]
    if not files:
        raise NoLabelFilesError(path, f"contains no {' or '.join(sorted(suffixes))} file in this format.")
    return files


def infer_directory_splits(directories: Iterable[Path], source: Path, labels: Labels) -> dict[Path, Split | None]:
    """Map each of `directories` to the split that its path names, and add any notes to `labels`.

    Only the components below `source` count, so a user who passes a directory named `test` can train on it.
    """
    relative_parts = {directory: directory.parts[len(source.parts) :] for directory in directories}
    splits = infer_splits(relative_parts.values(), labels.notes)
    return {directory: splits[parts] for directory, parts in relative_parts.items()}


def infer_file_splits(files: list[Path], source: Path, labels: Labels) -> dict[Path, Split | None]:
    """Map `files`, which each label many images, to the splits that their paths below `source` name.

    A file without a split is omitted, with a note in `labels`, if its directory has a training file and a validation
    or test file, because it then repeats their labels.
    """
    if len(files) == 1 and files[0].parent == source:
        return {files[0]: None}
    splits_by_stem = infer_directory_splits([file.with_suffix("") for file in files], source, labels)
    splits = {file: splits_by_stem[file.with_suffix("")] for file in files}
    training_directories = {file.parent for file, split in splits.items() if split == "train"}
    held_out_directories = {file.parent for file, split in splits.items() if split in ("val", "test")}
    split_directories = training_directories & held_out_directories
    redundant_files = [file for file, split in splits.items() if split is None and file.parent in split_directories]
    for file in redundant_files:
        labels.notes.append(f"{file}: is not read, because the files beside it are split. Name it to read it instead.")
        del splits[file]
    return splits


def guess_image_directories(label_file: Path) -> list[str]:
    """Return the names of the directories that probably contain the images of `label_file`.

    They are `val2017` for `annotations/instances_val2017.json`, and `val` for `val/labels.csv`.
    """
    subset = label_file.stem.rpartition("_")[2]
    return [name for name in (subset, label_file.parent.name) if find_mentioned_split(name) or name == "default"]
