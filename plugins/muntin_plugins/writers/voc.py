"""The writer of Pascal VOC data sets."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal
from xml.etree.ElementTree import Element, SubElement

from pydantic import Field

from muntin.data import FolderWriter, LabelledImage, Objects, Task, log_message
from muntin_plugins.rotated import CORNERS, describe_rectangles
from muntin_plugins.writers.images import copy_image, make_unique_stems
from muntin_plugins.writers.losses import LabelFeature, report_losses
from muntin_plugins.writers.markup import add_children, serialise_xml
from muntin_plugins.writers.records import compute_shape_checksum, format_number

_UNSUPPORTED_FEATURES = (LabelFeature.SKELETON, LabelFeature.MIRRORED_POINTS)
_OUTPUT_NAMES = ("Annotations", "JPEGImages", "ImageSets", "labelmap.txt", "dataset_meta.json")
_UNSAFE_IN_LISTS = re.compile(r"^[. ]*#|\.(?=(jpe?g|png|xml)$)", re.IGNORECASE)  # A comment, or a second suffix.
_UNSAFE_IN_LABEL_MAP = re.compile(r"^#|[:\r\n]")


class VocWriter(FolderWriter):
    """A Pascal VOC data set: copies of the images, an XML file for each, and the lists of the splits.

    Args:
        decimals: The decimal places of `bndbox`. Use 0 for a tool that parses only integers.
        first_pixel: The number of the first pixel. VOC specifies 1, and CVAT and Datumaro assume 0.
        jpg_suffix: Name every image's copy `.jpg` without re-encoding it, for loaders that assume that suffix.
    """

    def __init__(
        self,
        task: Task,
        out: Path | None,
        source: str,
        *,
        decimals: Annotated[int, Field(ge=0, le=6)] = 3,
        first_pixel: Literal[0, 1] = 1,
        jpg_suffix: bool = False,
    ) -> None:
        super().__init__(task, out, source)
        self._decimals = decimals
        self._first_pixel = first_pixel
        self._image_suffix = ".jpg" if jpg_suffix else None

    def plan_output_paths(self, out: Path) -> tuple[Path, list[Path]]:
        """Return `out` and the paths that must not exist yet. An existing directory may contain other files."""
        new_paths = [out / name for name in _OUTPUT_NAMES] if out.is_dir() else [out]
        return out, new_paths

    def save(self, images: Iterable[LabelledImage]) -> Path:
        super().save(images)
        assert self.out is not None
        return self.out

    def write(self, images: Iterable[LabelledImage], output_directory: Path) -> None:
        images = list(report_losses(images, self.task, "voc", [CORNERS], _UNSUPPORTED_FEATURES))
        for name in ("Annotations", "JPEGImages", "ImageSets/Main"):
            (output_directory / name).mkdir(parents=True)
        stems = make_unique_stems(_UNSAFE_IN_LISTS.sub("_", image.path.stem) for image in images)
        stems_by_split = defaultdict[str, list[str]](list, train=[])
        non_jpg_count = 0
        for image, stem in zip(images, stems, strict=True):
            file_name = copy_image(image.path, output_directory / "JPEGImages", stem, self._image_suffix)
            non_jpg_count += not file_name.endswith(".jpg")
            annotation = self._build_annotation(image, file_name, stem)
            (output_directory / "Annotations" / f"{stem}.xml").write_bytes(serialise_xml(annotation).encode())
            stems_by_split[image.split_name].append(stem)
        stems_by_split.pop("unlisted", None)
        for split, split_stems in stems_by_split.items():
            _write_lines(output_directory / "ImageSets/Main" / f"{split}.txt", split_stems)
        self._write_class_names(output_directory)
        if non_jpg_count:
            log_message(
                f"{non_jpg_count} images are not named .jpg. For a loader that assumes so, such as torchvision's, "
                "pass --set jpg_suffix=true."
            )

    def _build_annotation(self, image: LabelledImage, file_name: str, stem: str) -> Element:
        """Build the XML document of `image`, whose copy has the name `file_name` and the stem `stem`."""
        assert image.size is not None
        root = add_children(Element("annotation"), folder="JPEGImages", filename=file_name)
        if self._first_pixel == 0:  # CVAT's export has these values, from which the reader infers 0-based pixels.
            add_children(SubElement(root, "source"), database="Unknown", annotation="Unknown", image="Unknown")
        add_children(SubElement(root, "size"), width=image.size[0], height=image.size[1], depth=3)
        add_children(root, segmented=0)
        checksum = compute_shape_checksum(image, self.task, stem)
        if checksum:
            add_children(root, muntin=f"{self.source} {checksum}")
        root.extend([self._build_object(image.objects, index) for index in range(len(image.objects))])
        return root

    def _build_object(self, objects: Objects, index: int) -> Element:
        """Build the `object` element of `objects[index]`."""
        element = Element("object")
        class_name = self.task.classes[objects.labels[index]]
        add_children(element, name=class_name, pose="Unspecified", truncated=0, difficult=int(objects.ignored[index]))
        x1, y1, x2, y2 = objects.boxes[index].tolist()
        coordinates = {"xmin": x1 + self._first_pixel, "ymin": y1 + self._first_pixel, "xmax": x2, "ymax": y2}
        texts = {tag: format_number(value, self._decimals) for tag, value in coordinates.items()}
        add_children(SubElement(element, "bndbox"), **texts)
        if CORNERS in objects.fields:  # This is roLabelImg's element. Tools that do not know it read `bndbox`.
            (centre,), (size,), (degrees,) = describe_rectangles(objects.fields[CORNERS][[index]])
            texts = dict(zip(("cx", "cy", "w", "h"), map(format_number, [*centre, *size]), strict=True))
            angle = format_number(math.radians(degrees % 180), 6)
            add_children(SubElement(element, "robndbox"), **texts, angle=angle)
        return element

    def _write_class_names(self, output_directory: Path) -> None:
        """Write `labelmap.txt` to `output_directory`, or `dataset_meta.json` if a class name would break that syntax.

        Without either, CVAT and Datumaro accept only the 20 classes of the VOC challenge.
        """
        classes = self.task.classes
        if any(_UNSAFE_IN_LABEL_MAP.search(name) for name in classes):
            (output_directory / "dataset_meta.json").write_text(json.dumps({"labels": classes}) + "\n")
        else:
            _write_lines(output_directory / "labelmap.txt", [f"{name}:::" for name in classes])


def _write_lines(file: Path, lines: Iterable[str]) -> None:
    """Write `lines` to `file` in UTF-8, with line feeds on every platform."""
    file.write_bytes("".join(f"{line}\n" for line in lines).encode())
