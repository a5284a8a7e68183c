"""Read the box-labelled images that corpus.json lists from clones of their git repositories."""

import json
import random
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

MAX_IMAGES_PER_SET = 800
# The formats of the repositories' images. Another suffix would change the random sample of each set.
_SOURCE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".webp"}
_COMMON_COCO_SIZES = [(640, 480), (640, 427), (480, 640), (500, 375), (640, 426), (427, 640), (640, 428), (612, 612)]
_OTHER_COCO_SIZES = [
    size for long in (640, 500) for short in range(long, 150, -1) for size in ((long, short), (short, long))
]
_COCO_SIZES = np.array(_COMMON_COCO_SIZES + _OTHER_COCO_SIZES)


class SourceImage(NamedTuple):
    """An encoded image from a repository, with its boxes."""

    content: bytes
    """The image file."""
    boxes: NDArray[np.float32]
    """[n, 5]: the class index, and x1, y1, x2, y2 as fractions of the image."""
    aspect_correction: float
    """The factor on width over height that undoes a stretch."""


class Repository:
    """The files under one directory of one commit. The clone of OWNER/NAME is `clones_directory`/OWNER+NAME/repo."""

    def __init__(self, clones_directory: Path, entry: dict[str, Any]) -> None:
        git = ["git", "-C", str(clones_directory / entry["repository"].replace("/", "+") / "repo")]
        listing = subprocess.check_output([*git, "ls-tree", "-rz", entry["commit"], entry["directory"] or "."])
        rows = (row.decode(errors="replace").split("\t", 1) for row in listing.split(b"\0")[:-1])
        self.blob_ids = {PurePosixPath(path): header.split()[2] for header, path in rows}
        process = subprocess.Popen([*git, "cat-file", "--batch"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert process.stdin and process.stdout
        self._requests, self._responses = process.stdin, process.stdout

    def read_file(self, path: PurePosixPath) -> bytes:
        """Return the content of `path`, or no bytes if the clone lacks its blob."""
        self._requests.write(f"{self.blob_ids[path]}\n".encode())
        self._requests.flush()
        header = self._responses.readline().split()
        if header[-1] == b"missing":
            return b""
        return self._responses.read(int(header[2]) + 1)[:-1]


def read_coco_images(clones_directory: Path, section: dict[str, Any]) -> Iterator[SourceImage]:
    """Yield COCO train2017, whose images are stretched to squares and whose labels are YOLO files."""
    labels = Repository(clones_directory, section["labels"])
    images = Repository(clones_directory, section["images"])
    label_paths = {_parse_coco_id(path): path for path in labels.blob_ids if path.suffix == ".txt"}
    image_paths = {_parse_coco_id(path): path for path in images.blob_ids if path.suffix == ".jpg"}
    for image_id, image_path in image_paths.items():
        if image_id is not None and image_id in label_paths:
            label_text = labels.read_file(label_paths[image_id])
            yield SourceImage(images.read_file(image_path), parse_yolo(label_text), infer_aspect_ratio(label_text))


def read_set_images(clones_directory: Path, entry: dict[str, Any]) -> Iterator[SourceImage]:
    """Yield up to MAX_IMAGES_PER_SET images of a Roboflow export, with one augmented copy of each source image."""
    repository = Repository(clones_directory, entry)
    read_labels = _read_coco_labels if entry["format"] == "coco" else _read_yolo_labels
    boxes_by_path = read_labels(repository)
    paths = sorted(path for path, boxes in boxes_by_path.items() if len(boxes) and path in repository.blob_ids)
    if entry["rotated"]:  # The training split was augmented by rotation, which left its boxes loose.
        paths = [path for path in paths if "train" not in path.parts]
    paths = sorted({path.name.split(".rf.")[0]: path for path in paths}.values())
    for path in random.Random(0).sample(paths, min(len(paths), MAX_IMAGES_PER_SET)):
        yield SourceImage(repository.read_file(path), boxes_by_path[path], 1.0)


def parse_yolo(content: bytes) -> NDArray[np.float32]:
    """Return the rows of `SourceImage.boxes` for a YOLO file of boxes or polygons."""
    boxes = []
    for line in content.decode(errors="replace").splitlines():
        values = [float(token) for token in line.split()]
        if len(values) == 5:
            label, x, y, width, height = values
            boxes.append([label, x - width / 2, y - height / 2, x + width / 2, y + height / 2])
        elif len(values) >= 7 and len(values) % 2:
            xs, ys = values[1::2], values[2::2]
            boxes.append([values[0], min(xs), min(ys), max(xs), max(ys)])
    return np.array(boxes, np.float32).reshape(-1, 5)


def infer_aspect_ratio(label_text: bytes) -> float:
    """Return width over height of the original COCO image, from its YOLO file `label_text`.

    COCO's boxes have two decimals in pixels, so only the true size turns every fraction back into such a number.
    """
    fractions = np.array(label_text.split(), float).reshape(-1, 5)[:4, 1:]
    units = np.tile(_COCO_SIZES, 2)[:, None] * [200, 200, 100, 100]  # A centre has half-hundredths.
    counts = fractions * units
    is_consistent = (np.abs(counts - counts.round()) / units < 6e-7).all((1, 2))
    width, height = _COCO_SIZES[is_consistent.argmax()]
    return float(width / height)


def _read_yolo_labels(repository: Repository) -> dict[PurePosixPath, NDArray[np.float32]]:
    """Return the boxes of each image that has a YOLO file, in a parallel `labels` directory or beside it."""
    boxes_by_path = {}
    for path in repository.blob_ids:
        if path.suffix.lower() not in _SOURCE_SUFFIXES:
            continue
        sibling_path = path.with_suffix(".txt")
        parallel_path = PurePosixPath("labels/".join(str(sibling_path).rsplit("images/", 1)))
        label_path = parallel_path if parallel_path in repository.blob_ids else sibling_path
        if label_path in repository.blob_ids:
            boxes_by_path[path] = parse_yolo(repository.read_file(label_path))
    return boxes_by_path


def _read_coco_labels(repository: Repository) -> dict[PurePosixPath, NDArray[np.float32]]:
    """Read every `_annotations.coco.json`, without its crowd regions."""
    rows_by_path = defaultdict(list)
    for path in repository.blob_ids:
        if not path.name.endswith("_annotations.coco.json"):
            continue
        content = repository.read_file(path)
        if not content:
            continue
        document = json.loads(content)
        category_ids = sorted(category["id"] for category in document["categories"])
        images = {image["id"]: image for image in document["images"]}
        for annotation in document["annotations"]:
            image = images.get(annotation["image_id"])
            if image is None or annotation.get("iscrowd"):
                continue
            x, y, width, height = map(float, annotation["bbox"])
            corners = np.divide([x, y, x + width, y + height], [image["width"], image["height"]] * 2)
            label = category_ids.index(annotation["category_id"])
            rows_by_path[path.parent / image["file_name"]].append([label, *corners])
    return {path: np.array(rows, np.float32) for path, rows in rows_by_path.items()}


def _parse_coco_id(path: PurePosixPath) -> int | None:
    """Return the 12-digit COCO image id in the name of `path`, or None if it has none."""
    match = re.search(r"(?:^|_)(000000\d{6})", path.name)
    return int(match[1]) if match else None
