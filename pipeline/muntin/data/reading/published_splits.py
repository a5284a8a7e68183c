"""The rules on published splits that apply to every format."""

import os
from collections import defaultdict
from collections.abc import Collection

from muntin.data.image_record import DEEPLABCUT_VIDEOS_DIRECTORY
from muntin.data.reading.sheets import Sheet
from muntin.data.reading.split_names import PathParts, infer_splits, split_of
from muntin.data.samples import Split

_MAX_REPORTED_DIRECTORIES = 3


def resolve_splits(sheets: list[Sheet], classes: Collection[str]) -> list[str]:
    """Complete or correct the splits of `sheets` in place. Return a note on the location of each split."""
    if not any(sheet.split for sheet in sheets):
        _assign_splits_by_image_directory(sheets)
    sheets_by_split: dict[Split, list[Sheet]] = defaultdict(list)
    for sheet in sheets:
        if sheet.split:
            sheets_by_split[sheet.split].append(sheet)

    if len(sheets_by_split) == 1 and not all(sheet.split for sheet in sheets):
        ((split, split_sheets),) = sheets_by_split.items()
        if _is_class_directory(split, split_sheets, classes):
            for sheet in sheets_by_split.pop(split):
                sheet.split = None

    for split, split_sheets in sheets_by_split.items():
        # Without any label file, the labels are withheld or lost, so the images are not background.
        if split in ("val", "test") and not any(sheet.has_label_file for sheet in split_sheets):
            for sheet in split_sheets:
                sheet.is_incomplete = True
    return [
        f"The {split} split is {_describe_location(split_sheets)}."
        for split, split_sheets in sheets_by_split.items()
        if split != "unlisted"
    ]


def _is_class_directory(split: Split, sheets: list[Sheet], classes: Collection[str]) -> bool:
    """Test whether all `sheets` are in the directory of one of `classes` whose name, such as `valid`, means `split`."""
    homonyms = [name for name in classes if split_of([name]) == split]
    return any(all(name in sheet.file.parts for sheet in sheets) for name in homonyms)


def _assign_splits_by_image_directory(sheets: list[Sheet]) -> None:
    """Set the splits of `sheets` from their image paths, if those name a training split and another one."""
    directories = [tuple(sheet.names[0].replace("\\", "/").split("/")[:-1]) for sheet in sheets]
    unique_directories = list(set(directories))
    common_prefix = _find_common_prefix(unique_directories)
    # Directories above the whole set say nothing about its splits, except that DeepLabCut's excludes them.
    start = 0 if DEEPLABCUT_VIDEOS_DIRECTORY in common_prefix else len(common_prefix)
    splits = infer_splits([directory[start:] for directory in unique_directories], notes=[])
    if "train" in splits.values() and {"val", "test"} & set(splits.values()):
        for sheet, directory in zip(sheets, directories, strict=True):
            sheet.split = splits[directory[start:]]


def _find_common_prefix(paths: list[PathParts]) -> list[str]:
    """Return the leading names that all `paths` share."""
    prefix = []
    for names in zip(*paths, strict=False):
        if len(set(names)) > 1:
            break
        prefix.append(names[0])
    return prefix


def _describe_location(sheets: list[Sheet]) -> str:
    """Describe `sheets` by their count, the directories of their images, and their label file if they share one."""
    directories = list(dict.fromkeys(os.path.split(sheet.image_path)[0] or "." for sheet in sheets))
    description = f"{len(sheets)} of the images in {', '.join(directories[:_MAX_REPORTED_DIRECTORIES])}"
    if len(directories) > _MAX_REPORTED_DIRECTORIES:
        description += " and others"
    label_files = {sheet.file for sheet in sheets}
    if not any(sheet.has_label_file for sheet in sheets):
        description += ", and has no label file"
    elif len(label_files) == 1 and len(sheets) > 1:
        description += f", labelled in {label_files.pop()}"
    return description
