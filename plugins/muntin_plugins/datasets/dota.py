"""The reader of DOTA's text files."""

import re
from itertools import dropwhile
from pathlib import Path

from muntin.data import Dataset, Labels, Reader, Sheet, Split, head, read_text
from muntin_plugins.datasets.discovery import find_label_files, has_label_files, infer_directory_splits
from muntin_plugins.datasets.parsing import parse_number
from muntin_plugins.datasets.shape_assembler import ShapeAssembler

_SUFFIXES = {".txt"}
_METADATA_LINE = re.compile(r"\s*(#|[^\W\d][\w -]*[:=])")
_NUMBER = r"[-+]?[\d.]+(?:[eE][-+]?\d+)?"
_OBJECT_LINE = re.compile(rf"(?<![^\r\n])[ \t]*(?P<coordinates>(?:{_NUMBER}[ \t]+){{8}})(?P<rest>\S[^\r\n]*)")
_NUMERIC_CLASS_AND_DIFFICULTY = re.compile(r"\d+[ \t]+[012]")
_AT_LEAST_TWO = re.compile(r"[2-9]|[1-9]\d")


class DotaReader(Reader):
    """DOTA: a text file for each image, with four corners, a class and a difficulty on each line."""

    rank = 9

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return has_label_files(path, _SUFFIXES, _has_dota_objects)

    def read(self, path: Path) -> Dataset:
        labels = Labels(path)
        directories = dict.fromkeys(file.parent for file in find_label_files(path, _SUFFIXES, _has_dota_objects))
        splits = infer_directory_splits(directories, path, labels)

        def is_label_file(file: Path) -> bool:
            return file.parent in directories and (_has_dota_objects(file) or _has_only_metadata(file))

        for file in find_label_files(path, _SUFFIXES, is_label_file):
            with labels.one_image(file):
                _read_file(file, splits[file.parent], labels)
        return labels.dataset(require_labels=True)


def _has_dota_objects(file: Path) -> bool:
    """Return whether the start of `file` has a line of eight coordinates and a class.

    A numeric class counts only if the line cannot be a YOLO polygon, whose coordinates are normalised.
    """
    match = _OBJECT_LINE.search(head(file))
    if not match:
        return False
    rest = match["rest"].strip()
    if not re.match(rf"{_NUMBER}(?!\S)", rest):
        return True
    # In a YOLO polygon the first number is the class index, so it may be large too.
    is_in_pixels = any(_AT_LEAST_TWO.match(coordinate) for coordinate in match["coordinates"].split()[1:])
    is_in_dota_directory = file.parent.name.lower() == "labeltxt"
    return is_in_pixels and (is_in_dota_directory or bool(_NUMERIC_CLASS_AND_DIFFICULTY.fullmatch(rest)))


def _has_only_metadata(file: Path) -> bool:
    return not any(_is_object_line(line) for line in head(file).splitlines())


def _is_title_line(line: str) -> bool:
    """Return whether `line` has fewer than two numbers."""
    return len(re.findall(r"(?<!\S)[-\d.]+(?!\S)", line)) < 2


def _is_object_line(line: str) -> bool:
    """Return whether `line` is neither blank, nor a comment, nor a `key: value` pair."""
    return bool(line.strip()) and not _METADATA_LINE.match(line)


def _read_file(file: Path, split: Split | None, labels: Labels) -> None:
    """Add the image that `file` describes to `labels`. Title lines above the first object are skipped."""
    sheet = labels.add(Sheet(file, [file.stem], [file.parent.parent.name], split=split))
    assembler = ShapeAssembler(labels, sheet, file)
    numbered_lines = enumerate(read_text(file).splitlines(), 1)
    for line_number, line in dropwhile(lambda numbered_line: _is_title_line(numbered_line[1]), numbered_lines):
        if _is_object_line(line):
            with labels.one_record(f"{file}:{line_number}", sheet):
                _add_object(line.split(), assembler)
    assembler.finish()


def _add_object(tokens: list[str], assembler: ShapeAssembler) -> None:
    """Add a rotated box to `assembler`. `tokens` are eight coordinates, the class name, and an optional difficulty."""
    if len(tokens) < 9:
        raise ValueError(f"has {len(tokens)} words, and four corners and a class take 9")
    coordinates = [parse_number(token, "a corner") for token in tokens[:8]]
    corners = list(zip(coordinates[::2], coordinates[1::2], strict=True))
    name_tokens = tokens[8:]
    is_difficult = False
    if len(name_tokens) > 1 and name_tokens[-1].isdigit():
        is_difficult = name_tokens.pop() != "0"
    assembler.add_polygon(" ".join(name_tokens), corners, is_ignored=is_difficult, is_rotated_box=True)
