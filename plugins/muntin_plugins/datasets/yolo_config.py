"""Parsing YOLO's `data.yaml` and its lists of class names."""

import re
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, model_validator
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from muntin import MuntinError
from muntin.data import IMAGE_SUFFIXES, attribute_errors_to, files_in, find_mentioned_split, head, read_text, split_of
from muntin_plugins.datasets.errors import LabelSchemaError, LabelSyntaxError
from muntin_plugins.datasets.parsing import Record
from muntin_plugins.datasets.rotated_boxes import AngleUnit
from muntin_plugins.datasets.sniffing import is_record_list, sniff_json

YAML_SUFFIXES = {".yaml", ".yml"}
CONVENTIONAL_CONFIG_STEMS = ("data", "dataset")
_MAX_YAML_BYTES = 2 * 10**6
_MAX_QUOTED_ERROR_LENGTH = 300
_CLASS_LIST_NAMES = ("classes.txt", "labels.txt", "_darknet.labels", "darknet.labels")
_NULL_VALUES = ("", "null", "~", "None")


class _LabelStudioCategory(Record):
    """An entry of `categories` in Label Studio's `notes.json`."""

    id: int
    name: str
    keypoints: list[str] | None = None


class YoloConfig(Record):
    """The content of `data.yaml`."""

    path: str | None = None
    splits: dict[str, str | list[str]] = Field(default_factory=dict)
    """The image directories or image lists of each split, by its key as written, such as `train` or `Validation`."""
    names: dict[int, str] | list[str] | None = None
    kpt_shape: tuple[Annotated[int, Field(ge=1, le=10_000)], Annotated[int, Field(ge=2, le=3)]] | None = None
    kpt_names: dict[str, list[str]] | list[str] | None = None
    flip_idx: list[int] | None = None
    angle_unit: AngleUnit | None = None
    """If it is set, the number after a box is an angle."""

    @model_validator(mode="after")
    def _validate_flip_indices(self) -> Self:
        """Require `flip_idx` to be a self-inverse permutation of the point indices."""
        flip_indices = self.flip_idx
        if not (flip_indices and self.kpt_shape):
            return self
        point_indices = list(range(self.kpt_shape[0]))
        if sorted(flip_indices) != point_indices or [flip_indices[index] for index in flip_indices] != point_indices:
            raise ValueError(f"`flip_idx` must pair up the numbers 0 to {point_indices[-1]}, got {flip_indices}")
        return self

    @classmethod
    def from_yaml(cls, file: Path) -> Self:
        """Read and validate `file`."""
        values = _read_yaml(file)
        with attribute_errors_to(file):
            return cls.model_validate(values | {"splits": _select_split_entries(values)})

    @classmethod
    def from_label_studio_notes(cls, file: Path) -> Self | None:
        """Read the class indices and the point names from Label Studio's `notes.json`, or return None if it is not."""
        notes = sniff_json(file).value
        is_from_label_studio = isinstance(notes, dict) and "Label Studio" in str(notes.get("info"))
        if not (is_from_label_studio and is_record_list(notes.get("categories"), "name")):
            return None
        with attribute_errors_to(file):
            categories = [_LabelStudioCategory.model_validate(record) for record in notes["categories"]]
            names = {category.id: category.name for category in categories}
            # If the ids are in order, `classes.txt` is equivalent, and it is the file that users edit.
            prefer_class_list = list(names) == list(range(len(names))) and file.with_name("classes.txt").exists()
            point_names = categories[0].keypoints
            return cls(
                names=None if prefer_class_list else names,
                kpt_names=point_names,
                kpt_shape=(len(point_names), 3) if point_names else None,
            )


def _read_yaml(file: Path) -> dict[str, Any]:
    """Return the non-null top-level entries of `file`. Scalars stay strings, so a class may be `no` or `007`."""
    text = read_text(file, _MAX_YAML_BYTES)
    with attribute_errors_to(file):
        try:
            values = YAML(typ="base").load(text)
        except (YAMLError, TypeError, AssertionError) as error:
            summary = " ".join(str(error).split())[:_MAX_QUOTED_ERROR_LENGTH].rstrip(".")
            mark = getattr(error, "problem_mark", None)
            line_number = mark.line + 1 if mark else None
            raise LabelSyntaxError(file, f"not valid YAML: {summary}.", line_number) from error
    if not isinstance(values, dict):
        raise LabelSchemaError(file, "must be a mapping with keys such as `train` and `names`.")
    return {str(key): value for key, value in values.items() if value not in _NULL_VALUES}


def _select_split_entries(values: dict[str, Any]) -> dict[str, Any]:
    """Return the entries of `values` whose key names a split, and whose value can be a path or a list of paths."""
    return {key: value for key, value in values.items() if split_of([key]) and not isinstance(value, dict)}


def is_config_file(file: Path, is_explicit: bool = False) -> bool:
    """Return whether the YAML `file` describes a YOLO data set: whether it declares both classes and splits.

    Either is enough if the user passed the file (`is_explicit`), or if it has a conventional name.
    """
    if not re.search(r"(?i)\b(names|nc|kpt_shape|train)\W*:", head(file)):
        return False
    is_expected = is_explicit or file.stem.lower() in (*CONVENTIONAL_CONFIG_STEMS, "classes")
    try:
        values = _read_yaml(file)
    except MuntinError:
        return is_expected
    has_classes = bool(values.keys() & {"names", "nc", "kpt_shape"})
    has_splits = bool(_select_split_entries(values))
    return (has_classes or has_splits) if is_expected else (has_classes and has_splits)


def is_class_list(file: Path) -> bool:
    """Return whether `file` has the name of a list of classes, such as `obj.names` or `classes.txt`."""
    return file.suffix.lower() == ".names" or file.name.lower() in _CLASS_LIST_NAMES


class ClassLists:
    """The lists of class names under `root`, which may differ: LabelImg writes one in each directory.

    `text_files` are all the `.txt` files under `root`.
    """

    def __init__(self, root: Path, text_files: list[Path]) -> None:
        candidates = [*text_files, *files_in(root, {".names", ".labels"})]
        self._files = [file for file in candidates if is_class_list(file)]
        # If `root` is one split, or has only labels, the list may be in its parent.
        if not self._files and (find_mentioned_split(root.absolute().name) or not any(files_in(root, IMAGE_SUFFIXES))):
            candidates = list(files_in(root.absolute().parent, {".names", ".txt"}, depth=1))
            self._files = [file for file in candidates if is_class_list(file)]
        self.get_class_names = cache(self._read_nearest_list)

    def _read_nearest_list(self, directory: Path) -> dict[int, str] | None:
        """Return the class names by index from the nearest list at or above `directory`, or else from the first."""
        if not self._files:
            return None
        enclosing_files = [file for file in self._files if directory.is_relative_to(file.parent)]
        nearest_file = max(enclosing_files, key=lambda file: len(file.parts), default=self._files[0])
        names = [line.strip() for line in read_text(nearest_file).splitlines() if line.strip()]
        return dict(enumerate(names))
