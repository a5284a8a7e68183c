"""The reader of Pascal VOC data sets."""

import re
from pathlib import Path, PureWindowsPath
from xml.etree.ElementTree import Element

from muntin.data import Dataset, Labels, Reader, Sheet, Split, files_in, read_text, split_of
from muntin_plugins.datasets.discovery import find_label_files, has_label_files, infer_directory_splits
from muntin_plugins.datasets.parsing import get_text, parse_image_size, read_xml
from muntin_plugins.datasets.shape_assembler import ShapeAssembler
from muntin_plugins.datasets.sniffing import sniff_xml_tags
from muntin_plugins.datasets.voc_objects import VocDialect, add_object

_SUFFIXES = {".xml"}
_LISTED_SUFFIX = re.compile(r"\.(jpe?g|png|xml)$", re.IGNORECASE)
_SPLIT_PRECEDENCE = (None, "train", "val", "test")  # A later one wins, so that no held-out image is trained on.


class VocReader(Reader):
    """Pascal VOC: an XML file for each image, with or without the split lists of ImageSets/Main.

    It also reads the variants that have rotated boxes or polygons, such as those of roLabelImg and LabelMe.
    """

    rank = 7

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return has_label_files(path, _SUFFIXES, _is_voc_file)

    def read(self, path: Path) -> Dataset:
        labels = Labels(path, self.wanted)
        files = find_label_files(path, _SUFFIXES, _is_voc_or_damaged_file)
        directory_splits = infer_directory_splits(dict.fromkeys(file.parent for file in files), path, labels)
        # VOCdevkit contains a data set for each year, each with its own split lists.
        roots = {directory: _find_annotations_root(directory) for directory in directory_splits}
        listed_splits = {root: _read_split_lists(root) if path.is_dir() else {} for root in set(roots.values())}
        matched_entries = set()
        for file in files:
            root = roots[file.parent]
            split = directory_splits[file.parent]
            if listed_splits[root]:
                name = _get_listed_name(file, root, listed_splits[root])
                split = listed_splits[root].get(name, "unlisted")
                matched_entries.add((root, name))
            with labels.one_image(file):
                _read_file(file, split, labels)

        # A listed image without an XML file is a background image.
        for root in sorted(root for root in listed_splits if root.is_relative_to(path)):
            for name, split in sorted(listed_splits[root].items()):
                if (root, name) not in matched_entries:
                    file = root / f"{name}.xml"
                    labels.add(Sheet(file, [name], _guess_image_directories(file), split=split, has_label_file=False))
        return labels.dataset(require_labels=True)


def _is_voc_file(file: Path) -> bool:
    tags = sniff_xml_tags(file)
    return tags[:1] == ["annotation"] and not {"filename", "size", "object"}.isdisjoint(tags)


def _is_voc_or_damaged_file(file: Path) -> bool:
    return sniff_xml_tags(file)[:1] in ([], ["annotation"])


def _find_annotations_root(directory: Path) -> Path:
    """Return the nearest directory named `Annotations` at or above `directory`, or else `directory`."""
    return next((ancestor for ancestor in (directory, *directory.parents) if ancestor.name == "Annotations"), directory)


def _get_listed_name(file: Path, root: Path, listed_splits: dict[str, Split | None]) -> str:
    """Return the key of `file` in `listed_splits`: its path below `root` without the suffix, or else its stem."""
    relative_name = "/".join([*file.parts[len(root.parts) : -1], file.stem])
    return file.stem if relative_name not in listed_splits and file.stem in listed_splits else relative_name


def _guess_image_directories(file: Path) -> list[str]:
    """Return the names of the directories that probably contain the image of the XML `file`."""
    return [file.parent.name, *file.parent.parent.parts[-1:], "JPEGImages"]


def _read_split_lists(annotations_root: Path) -> dict[str, Split | None]:
    """Return the split of each image name in the lists of the `ImageSets` directory beside `annotations_root`."""
    list_files = []
    for directory in annotations_root.resolve().parent.glob("[Ii]mage[Ss]ets"):
        list_files += [file for file in files_in(directory, {".txt"}, depth=2) if _is_split_list(file)]
    list_files.sort(key=lambda file: _SPLIT_PRECEDENCE.index(split_of([file.stem])))
    splits = {}
    for file in list_files:
        split = split_of([file.stem])
        for line in read_text(file).splitlines():
            if line.strip() and not line.startswith("#"):
                splits[_LISTED_SUFFIX.sub("", line.strip())] = split
    return splits


def _is_split_list(file: Path) -> bool:
    """Return whether `file` lists the images of a split, or of CVAT's subset `default`.

    A name with an underscore is a per-class list: `train_val.txt` is that of the class `train`.
    """
    if file.parent.name.lower() not in ("main", "imagesets") or not file.stem.isalnum():
        return False
    return file.stem == "default" or split_of([file.stem]) is not None


def _read_file(file: Path, split: Split | None, labels: Labels) -> None:
    """Add the image that the XML `file` describes to `labels`."""
    root = read_xml(file)
    labels.look_for_mark(get_text(root, "muntin"), file)
    dialect = _detect_dialect(root, labels)
    # Tools pair a file with the image of the same stem. The declared name goes stale when both are renamed.
    declared_path = PureWindowsPath(get_text(root, "filename"))
    image_names = [file.stem + declared_path.suffix, file.stem]
    if declared_path.name:
        image_names.append(declared_path.name)
    size = parse_image_size(get_text(root, "size/width"), get_text(root, "size/height"))
    size = size or parse_image_size(get_text(root, "imagesize/ncols"), get_text(root, "imagesize/nrows"))
    sheet = labels.add(Sheet(file, image_names, _guess_image_directories(file), size, split))

    assembler = ShapeAssembler(labels, sheet, file)
    for object_number, element in enumerate(root.findall("object") or root.findall("objects/object"), 1):
        location = f"{file}: object {object_number}"
        for _ in element.findall("part"):
            labels.record_skipped("parts of objects", location)
        if get_text(element, "deleted") != "1":
            with labels.one_record(location, sheet):
                add_object(element, dialect, assembler)
    assembler.finish()


def _detect_dialect(root: Element, labels: Labels) -> VocDialect:
    """Identify the tool that wrote the document `root`, and note in `labels` if it counts pixels from 0."""
    is_from_cvat = get_text(root, "source/annotation") == get_text(root, "source/image") == "Unknown"
    is_from_label_studio = get_text(root, "owner/name") == "Label Studio"
    if not (is_from_cvat or is_from_label_studio):
        return VocDialect(first_pixel=1, has_rotation_attribute=False)
    tool_name = "CVAT" if is_from_cvat else "Label Studio"
    labels.add_note_once(f"{tool_name} counts pixels from 0, so its boxes are not shifted.")
    return VocDialect(first_pixel=0, has_rotation_attribute=is_from_cvat)
