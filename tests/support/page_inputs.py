"""Inputs of the pages whose correct display is known from how they are built."""

from collections import Counter
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageDraw, PngImagePlugin

import muntin
from muntin.data import Dataset, LabelledImage, Task
from muntin.evaluation.evaluation import Evaluation
from muntin.evaluation.results import Results
from muntin.report.context import ReportContext
from muntin.report.page import write_report
from support.paths import RELEASED_DIRECTORY
from support.structures import make_objects

LONG_NAME = "IMG_20260101_" + "0123456789" * 5 + "abcd.png"  # 71 characters, with no opportunity to wrap.
MARKUP = "<b>x</b></script>\"'"
GRID_CLASSES = ("platelet_aggregate", MARKUP)
GRID_THRESHOLD = 0.5
GRID_IMAGE_NAMES = [f"{site}/images/{name}" for site in ("east", "west") for name in [LONG_NAME, *"abcde"]]

# The inverse of the transposition that each orientation asks for, from the EXIF standard.
_STORED_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


class Cell(NamedTuple):
    """One square of a grid image. Its label and its detection, either of which may be None, cover it exactly."""

    label: int | None
    predicted_label: int | None
    score: float


def list_cells(image_index):
    """Return the cells of one image. 14 are confident detections that the labels contradict, so 12 images have 168."""
    cells = [Cell(index % 2, index % 2, 0.9) for index in range(16)]
    cells += [Cell(None, 0, 0.95)] * 10 + [Cell(None, 1, 0.85)] * 2 + [Cell(0, 1, 0.8)] * 2
    cells += [Cell(0, 0, 0.3)] * (1 + image_index) + [Cell(None, 1, 0.2)] * 3 + [Cell(1, None, 0)]
    return [cells[index] for index in np.random.default_rng(image_index).permutation(len(cells))]


def count_outcomes(image_index, threshold):
    """Count the (outcome, class name) pairs of the image at `image_index`, at `threshold`."""
    counts = Counter()
    for label, predicted_label, score in list_cells(image_index):
        is_reported = predicted_label is not None and score >= threshold
        is_correct = is_reported and predicted_label == label
        if is_reported:
            counts["right" if is_correct else "wrong", GRID_CLASSES[predicted_label]] += 1
        if label is not None and not is_correct:
            counts["not found", GRID_CLASSES[label]] += 1
    return counts


def write_grid_report(directory):
    """Write a report on 12 images with the cells of `list_cells`. Each file name occurs in two directories."""
    images, detections = [], []
    for image_index, name in enumerate(GRID_IMAGE_NAMES):
        cells = list_cells(image_index)
        corners = 8 + 80 * np.float32([(index % 8, index // 8) for index in range(len(cells))])
        boxes = np.hstack([corners, corners + 64])
        image = Image.new("RGB", (640, 480), (60, 70, 80))
        for box in boxes.tolist():
            ImageDraw.Draw(image).ellipse(box, (200, 180, 170))
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        image.save(path, "PNG")
        labelled = [index for index, cell in enumerate(cells) if cell.label is not None]
        objects = make_objects(boxes[labelled], [cells[index].label for index in labelled])
        images.append(LabelledImage(path, image.size, objects))
        predicted = [index for index, cell in enumerate(cells) if cell.predicted_label is not None]
        predicted.sort(key=lambda index: -cells[index].score)
        _, labels, scores = zip(*(cells[index] for index in predicted), strict=True)
        detections.append(muntin.Detections(boxes[predicted], np.float32(scores), np.array(labels), GRID_CLASSES))
    results = Results(Dataset(images, Task(classes=GRID_CLASSES)), detections)
    return write_results_report(results, directory / "report.html")


def write_results_report(results, file):
    """Write the report of `results`, as if a model with thresholds of `GRID_THRESHOLD` had given them."""
    model = muntin.load(RELEASED_DIRECTORY / "boxes.onnx")
    changes = {"classes": results.data.task.classes, "predict": {"min_score": GRID_THRESHOLD}}
    evaluation = Evaluation(results, model.metadata.model_copy(update=changes))
    write_report(ReportContext(model, file.with_name("model.onnx"), model.file_size, evaluation, "test"), file)
    return file


def save_oriented_image(upright, path, *, exif_orientation=None, xmp_orientation=None):
    """Save `upright` so that its orientation restores it. EXIF takes precedence over XMP."""
    options = {"quality": 100, "subsampling": 0, "lossless": True}
    if exif_orientation:
        options["exif"] = Image.Exif()
        options["exif"][ExifTags.Base.Orientation] = exif_orientation
    if xmp_orientation:
        xmp = f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:Description tiff:Orientation="{xmp_orientation}"/></x:xmpmeta>'
        options["xmp"] = xmp.encode()
        options["pnginfo"] = PngImagePlugin.PngInfo()
        options["pnginfo"].add_itxt("XML:com.adobe.xmp", xmp)
    transpose = _STORED_TRANSPOSES.get(exif_orientation or xmp_orientation)
    stored = upright if transpose is None else upright.transpose(transpose)
    stored.save(path, **options)
    return path


def write_oriented_images(upright, directory):
    """Write every orientation, and each format with its orientation in EXIF, in XMP, and in both."""
    cases = [("webp", orientation, None) for orientation in range(1, 9)]
    cases += [(suffix, *pair) for suffix in ("jpg", "png") for pair in [(6, None), (None, 6), (8, 3)]]
    cases += [("webp", None, 5), ("jpg", 1, 6)]
    return [
        save_oriented_image(
            upright, directory / f"exif {exif} xmp {xmp}.{suffix}", exif_orientation=exif, xmp_orientation=xmp
        )
        for suffix, exif, xmp in cases
    ]
