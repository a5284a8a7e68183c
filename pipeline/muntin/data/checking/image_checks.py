"""Validating a reader's labels against the images, and fixing or reporting what is wrong."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from muntin.data.checking.bit_depth import fit_pixel_mapping
from muntin.data.checking.orientation import find_unoriented_images, orient_labels
from muntin.data.image_record import ImageRecord, scan_image
from muntin.data.samples import Dataset, LabelledImage, Objects
from muntin.data.transforms import clip_boxes, mark_points_outside
from muntin.structures import UNLABELLED, Task
from muntin.structures.detections import FloatArray
from muntin.utils.errors import MuntinError
from muntin.utils.parallel import DECODE_THREAD_COUNT, map_in_threads

_MAX_UNREPORTED_OVERHANG = 1.0  # In pixels. Rounding causes that much.


def check_images(data: Dataset) -> Dataset:
    """Scan each image of `data`, fit its labels to its real size, and move it to `unusable_images` if that fails.

    Each fault adds a message to the result's `problems`.
    """
    paths = (image.path for image in data.images)
    scans = list(zip(data.images, map_in_threads(_try_scan_image, paths, DECODE_THREAD_COUNT), strict=True))
    unoriented = find_unoriented_images({image: scan for image, scan in scans if isinstance(scan, ImageRecord)})
    usable_images = []
    unusable_images = list(data.unusable_images)
    problems = data.problems + unoriented.problems
    for image, scan in scans:
        try:
            if isinstance(scan, MuntinError):
                raise scan
            if scan.has_pages:
                problems.append(f"{image.path}: has several pages, and its labels are taken for those of the first.")
            problems += [f"{image.path}: {problem}" for problem in scan.problems]
            upright_image = orient_labels(image, scan, data.task, is_unoriented=image in unoriented.images)
            fitted_image = _fit_labels(upright_image, data.task, problems)
        except MuntinError as error:
            problems.append(f"{error} The image is left out.")
            unusable_images.append(_fit_labels(image, data.task, problems) if image.has_pixel_coordinates else image)
            continue
        problem = _describe_lost_objects(image.objects, fitted_image.objects)
        if problem:
            problems.append(f"{image.path}: {problem}. The image is left out.")
            unusable_images.append(replace(fitted_image, size=None))
        else:
            usable_images.append(fitted_image)
    return replace(
        data,
        images=usable_images,
        task=fit_pixel_mapping(data.task, usable_images, bands=None),
        problems=problems,
        notes=data.notes + unoriented.notes,
        unusable_images=unusable_images,
    )


def _try_scan_image(path: Path) -> ImageRecord | MuntinError:
    """Return the record of the image at `path`, or the error. Decoding detects a truncated file before training."""
    try:
        return scan_image(path)
    except MuntinError as error:
        return error


def _describe_lost_objects(original_objects: Objects, fitted_objects: Objects) -> str | None:
    """Return the reason if `fitted_objects` would teach one of `original_objects` as background, or else None.

    A box of zero width or height is a stray click, and stands for no object.
    """
    sizes = original_objects.sizes[~original_objects.ignored]
    sizes = sizes[sizes.all(axis=1)]
    if len(sizes) and not fitted_objects.has_unignored:
        return "has no box that can be used"
    if not (np.isfinite(sizes) & (sizes > 0)).all():
        return "has a box that is inverted or not finite"
    return None


def _fit_labels(image: LabelledImage, task: Task, problems: list[str]) -> LabelledImage:
    """Clip the labels of `image` to its size, verify its model-label checksum, and append its ignored regions.

    Each faulty box adds a message to `problems`.
    """
    assert image.size is not None
    bounds = (0, 0, *image.size)
    objects = replace(image.objects, boxes=clip_boxes(image.objects.boxes, bounds))
    has_area = (objects.sizes > 0).all(axis=1) & np.isfinite(image.objects.boxes).all(axis=1)
    problems += _report_faulty_boxes(image, objects, has_area, task)
    objects = mark_points_outside(objects[has_area], bounds, task, UNLABELLED)
    image = replace(image, objects=objects)
    if image.label_checksums:
        is_unchanged = image.label_checksums.is_unchanged(image, task)
        image = replace(image, is_model_labelled=is_unchanged, label_checksums=None)
    if image.ignored_regions is None:
        return image
    regions = _repeat_regions_per_class(clip_boxes(image.ignored_regions, bounds), objects, task)
    return replace(image, objects=Objects.concatenate([objects, regions]), labelled_row_count=len(objects))


def _report_faulty_boxes(
    image: LabelledImage, clipped_objects: Objects, has_area: NDArray[np.bool_], task: Task
) -> list[str]:
    """Return a message for each box of `image` that is empty, clipped, a single pixel or a duplicate."""
    objects = image.objects
    is_clipped = (abs(clipped_objects.boxes - objects.boxes) > _MAX_UNREPORTED_OVERHANG).any(axis=1)
    masks_by_fault = {
        "has no area inside the image and is left out": ~has_area,
        "reaches outside the image and is clipped": has_area & is_clipped,
        "is a single pixel, as a stray click leaves": has_area & (clipped_objects.sizes <= 1).all(axis=1),
        "is there twice": has_area & _find_duplicate_rows(objects, task),
    }
    problems = []
    for fault, mask in masks_by_fault.items():
        for row in mask.nonzero()[0]:
            coordinates = ", ".join(f"{coordinate:g}" for coordinate in objects.boxes[row])
            problems.append(f"{image.path}: the '{task.classes[objects.labels[row]]}' box ({coordinates}) {fault}.")
    return problems


def _find_duplicate_rows(objects: Objects, task: Task) -> NDArray[np.bool_]:
    """Return [n]: whether an earlier one of `objects` has the same class, box and outline vertices, in whole pixels."""
    rounded_boxes = map(tuple, objects.boxes.round().tolist())
    keys: list[object] = list(zip(objects.labels.tolist(), rounded_boxes, strict=True))
    outlines = objects.compute_outlines(task) if len(set(keys)) < len(keys) else None
    if outlines is not None:
        vertex_sets = (frozenset(map(tuple, outline)) for outline in outlines.round().tolist())
        keys = list(zip(keys, vertex_sets, strict=True))
    first_rows: dict[object, int] = {}
    return np.array([first_rows.setdefault(key, row) != row for row, key in enumerate(keys)], bool)


def _repeat_regions_per_class(boxes: FloatArray, like: Objects, task: Task) -> Objects:
    """Return each non-empty one of `boxes` as an ignored object of each class, with the fields of `like`.

    Scoring and COCO files represent ignored regions only as crowds of one class.
    """
    class_count = len(task.classes)
    labels = np.tile(np.arange(class_count), len(boxes))
    regions = Objects.from_ignored_regions(boxes.repeat(class_count, axis=0), labels, like, task)
    return regions[(regions.sizes > 0).all(axis=1)]
