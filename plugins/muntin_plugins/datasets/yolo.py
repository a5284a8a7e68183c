"""The reader of YOLO data sets."""

import os
import re
from collections import defaultdict
from pathlib import Path

from muntin.data import IMAGE_SUFFIXES, Dataset, Labels, Reader, Sheet, Split, files_in, head, read_text, split_of
from muntin_plugins.datasets.discovery import has_label_files, infer_directory_splits
from muntin_plugins.datasets.parsing import read_checksums
from muntin_plugins.datasets.yolo_config import YAML_SUFFIXES, ClassLists, YoloConfig, is_class_list, is_config_file
from muntin_plugins.datasets.yolo_layout import find_config_file, read_listed_splits
from muntin_plugins.datasets.yolo_pairing import LABEL_DIRECTORY_NAMES, LabelFileIndex
from muntin_plugins.datasets.yolo_rows import YoloRowParser

_FIRST_ROW = re.compile(r"\s*\d+(\.0*)?([ \t]+[-+\d.,eE]+){4,}[ \t]*(\r|\n|$)")


class YoloReader(Reader):
    """YOLO text files of boxes, rotated boxes, polygons or poses, with a data.yaml, obj.names or classes.txt."""

    rank = 2

    @classmethod
    def recognises(cls, path: Path) -> bool:
        if path.is_file() and (path.suffix == ".data" or is_class_list(path)):
            return True
        if has_label_files(path, {".txt"}, _has_yolo_rows):
            return True
        return has_label_files(path, YAML_SUFFIXES, lambda file: is_config_file(file, is_explicit=file == path))

    def read(self, path: Path) -> Dataset:
        root = path if path.is_dir() else path.parent
        labels = Labels(root, self.wanted)
        is_explicit_config = path.suffix.lower() in YAML_SUFFIXES and path.is_file()
        config_file = path if is_explicit_config else find_config_file(root)
        # A config above the directory gives the classes, but its splits extend beyond what the user passed.
        split_config_file = config_file if config_file and config_file.is_relative_to(root) else None
        if split_config_file:
            root = split_config_file.parent
        elif root.name.lower() in LABEL_DIRECTORY_NAMES and not any(files_in(root, IMAGE_SUFFIXES)):
            root = root.parent
        if config_file:
            labels.look_for_mark(f"{read_text(config_file)}\n{read_checksums(config_file)}")
            config = YoloConfig.from_yaml(config_file)
        else:
            config = YoloConfig.from_label_studio_notes(root / "notes.json") or YoloConfig()

        text_files = list(files_in(root, {".txt"}))
        top_level_files = [file for file in text_files if file.parent == root]
        listed_splits = read_listed_splits(split_config_file, config, top_level_files, labels)
        parser = YoloRowParser(config, ClassLists(root, text_files), labels)
        index = LabelFileIndex(root, text_files)
        for image, split in _assign_splits(listed_splits, root, index, labels).items():
            file = index.claim_label_file(image)
            sheet = Sheet(file or image, [image.name], split=split, is_normalised=True, path=image)
            if file:
                parser.parse_file(file, sheet)
            else:
                sheet.has_label_file = False
                labels.add(sheet)

        unpaired_files = [file for file in index.list_unclaimed_files() if _has_yolo_rows(file)]
        splits = infer_directory_splits(dict.fromkeys(file.parent for file in unpaired_files), root, labels)
        for file in unpaired_files:
            sheet = Sheet(file, [file.stem], [file.parent.name], split=splits[file.parent], is_normalised=True)
            # If the root has no images, they may all be in a sibling directory.
            sheet.needs_image_search = not (index.images or listed_splits)
            sheet.missing_image_advice = "no image has the name of this file."
            parser.parse_file(file, sheet)
        parser.finish()
        return labels.dataset()


def _has_yolo_rows(file: Path) -> bool:
    return bool(_FIRST_ROW.match(head(file)))


def _assign_splits(
    listed_splits: dict[Path, Split], root: Path, index: LabelFileIndex, labels: Labels
) -> dict[Path, Split | None]:
    """Return the split of each image to read: those in `listed_splits`, and the others in directories with labels.

    If there are lists, an image outside them takes its directory's split only if no list covers that split. Otherwise
    it is `unlisted`, or is omitted if it has no label file.
    """
    splits: dict[Path, Split | None] = dict(listed_splits)
    other_images = [image for image in index.images if image not in listed_splits]
    if other_images and listed_splits:
        # A list may refer to the same file by another path.
        resolved_paths = {image.resolve() for image in listed_splits}
        other_images = [image for image in other_images if image.resolve() not in resolved_paths]
        for listed_path, actual_path in _match_moved_images(listed_splits, other_images, root).items():
            splits[actual_path] = splits.pop(listed_path)
        other_images = [image for image in other_images if image not in splits]

    labelled_images = {image for image in other_images if index.find_label_file(image)}
    directory_splits = infer_directory_splits(sorted({image.parent for image in labelled_images}), root, labels)
    covered_splits = set(listed_splits.values())
    for image in other_images:
        if image.parent not in directory_splits:
            continue
        split = directory_splits[image.parent]
        if not listed_splits or (split and split not in covered_splits):
            splits[image] = split
        elif image in labelled_images:
            splits[image] = "unlisted"
    return splits


def _match_moved_images(listed_splits: dict[Path, Split], other_images: list[Path], root: Path) -> dict[Path, Path]:
    """Map each missing path in `listed_splits` to the one of `other_images` with its name, if the match is one to one.

    An export without images lists their intended paths, and the user may have put them elsewhere under `root`.
    """
    images_by_name = defaultdict(list)
    for image in other_images:
        images_by_name[image.name].append(image)
    listed_paths_by_image = defaultdict(list)
    for listed_path, split in listed_splits.items():
        matches = [
            image
            for image in images_by_name[listed_path.name]
            if split_of(image.relative_to(root).parts[:-1]) in (None, split)
        ]
        if len(matches) == 1 and not os.path.exists(listed_path):  # noqa: PTH110  # It also accepts invalid names.
            listed_paths_by_image[matches[0]].append(listed_path)
    return {paths[0]: image for image, paths in listed_paths_by_image.items() if len(paths) == 1}
