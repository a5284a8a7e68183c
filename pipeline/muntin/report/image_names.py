"""The names by which a report refers to images. A report may be shared, so they are as short as possible."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from muntin.data import LabelledImage

ImageNames = dict[Path, str]


def build_image_names(images: Iterable[LabelledImage]) -> ImageNames:
    """Map each image's path to its shortest suffix that no other has, with at least one directory."""
    parts_by_path = {image.path: image.path.absolute().parts[1:] for image in images}
    names: ImageNames = {}
    max_part_count = max(map(len, parts_by_path.values()), default=0)
    for part_count in range(2, max_part_count + 1):
        suffixes = {path: "/".join(parts[-part_count:]) for path, parts in parts_by_path.items()}
        suffix_counts = Counter(suffixes.values())
        names |= {path: suffix for path, suffix in suffixes.items() if suffix_counts[suffix] == 1}
        parts_by_path = {path: parts for path, parts in parts_by_path.items() if path not in names}
    return names | {path: path.as_posix() for path in parts_by_path}
