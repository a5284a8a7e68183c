"""Pairing the images of a YOLO data set with their label files."""

from collections import Counter, defaultdict
from functools import cache
from pathlib import Path

from muntin.data import IMAGE_SUFFIXES, files_in, list_names_before_upload, normalise_uploaded_name
from muntin_plugins.datasets.yolo_config import is_class_list

_IMAGE_DIRECTORY_NAMES = ("images", "jpegimages")
LABEL_DIRECTORY_NAMES = ("labels", "annotations")


class LabelFileIndex:
    """An index of the `text_files` under `root` by case-folded stem, which tracks those that an image has claimed.

    Attributes:
        images: All image files under `root`.
    """

    def __init__(self, root: Path, text_files: list[Path]) -> None:
        self.images = list(files_in(root, IMAGE_SUFFIXES))
        self._root = root
        self._claimed_files: set[Path] = set()
        self._image_counts = Counter(image.stem.casefold() for image in self.images)
        # The inner key is the case-folded directory.
        self._files_by_stem: dict[str, dict[str, Path]] = defaultdict(dict)
        for file in text_files:
            if not is_class_list(file):
                self._files_by_stem[file.stem.casefold()][str(file.parent).casefold()] = file
        # A label file without an image may have the name that a tool gave its image on upload.
        self._uploaded_stems: dict[str, list[str]] = defaultdict(list)
        for stem in self._files_by_stem.keys() - self._image_counts.keys():
            for original_stem in {stem, *list_names_before_upload(stem)}:
                self._uploaded_stems[original_stem].append(stem)
        self._list_label_directories = cache(_list_label_directories)

    def find_label_file(self, image: Path) -> Path | None:
        """Return the label file of `image`: in the parallel `labels` directory, beside it, or with a unique stem."""
        stem = image.stem.casefold()
        candidates = self._files_by_stem.get(stem) or self._files_by_stem.get(image.name.casefold(), {})
        if not candidates:
            uploaded_stems = self._uploaded_stems.get(normalise_uploaded_name(stem), [])
            if len(uploaded_stems) == 1:
                candidates = self._files_by_stem[uploaded_stems[0]]
        for directory, directory_key in self._list_label_directories(image.parent):
            if directory_key in candidates:
                return candidates[directory_key]
            if not image.is_relative_to(self._root):  # The index covers only the root.
                file = directory / f"{image.stem}.txt"
                if file.is_file():
                    return file
        is_unique = len(candidates) == 1 and self._image_counts[stem] == 1
        return next(iter(candidates.values())) if is_unique else None

    def claim_label_file(self, image: Path) -> Path | None:
        """Return the label file of `image`, and exclude it from `list_unclaimed_files`."""
        file = self.find_label_file(image)
        if file:
            self._claimed_files.add(file)
        return file

    def list_unclaimed_files(self) -> list[Path]:
        """Return the text files that no image has claimed."""
        files = []
        for files_by_directory in self._files_by_stem.values():
            files += [file for file in files_by_directory.values() if file not in self._claimed_files]
        return files


def _list_label_directories(image_directory: Path) -> list[tuple[Path, str]]:
    """Return the directories that may hold the labels of `image_directory`, each with its case-folded path.

    They are its path with `labels` or `annotations` in place of the last `images`, and then the directory itself.
    """
    parts = image_directory.parts
    indices = [index for index, part in enumerate(parts) if part.lower() in _IMAGE_DIRECTORY_NAMES]
    directories = []
    if indices:
        index = indices[-1]
        directories = [Path(*parts[:index], name, *parts[index + 1 :]) for name in LABEL_DIRECTORY_NAMES]
    return [(directory, str(directory).casefold()) for directory in [*directories, image_directory]]
