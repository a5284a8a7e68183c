"""Converting labels to the pixel coordinates of the upright image, given its EXIF orientation and real size."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from muntin.data.errors import ImageSizeError
from muntin.data.image_record import ImageRecord
from muntin.data.samples import LabelledImage
from muntin.data.transforms import AffineMatrix, build_affine_matrix, transform_boxes, transform_objects
from muntin.structures import Task

# The linear map of (x, y) for each EXIF orientation, before the image is translated back to the origin.
_EXIF_MATRICES = {
    2: [[-1, 0], [0, 1]],
    3: [[-1, 0], [0, -1]],
    4: [[1, 0], [0, -1]],
    5: [[0, 1], [1, 0]],
    6: [[0, -1], [1, 0]],
    7: [[0, -1], [-1, 0]],
    8: [[0, 1], [-1, 0]],
}


class UnorientedImages(NamedTuple):
    """The images whose labels were drawn on the stored pixels, without the EXIF orientation, and the messages on it."""

    images: set[LabelledImage]
    notes: list[str]
    problems: list[str]


def find_unoriented_images(records: dict[LabelledImage, ImageRecord]) -> UnorientedImages:
    """Find the images among `records` whose labels ignore their EXIF orientation, from the size that they declare."""
    unoriented_images = []
    ambiguous_images = []
    has_upright_labels = False
    for image, record in records.items():
        if record.orientation not in _EXIF_MATRICES or image.exif_convention or image.is_normalised:
            continue
        if image.size == record.stored_size == record.upright_size:
            ambiguous_images.append(image)
        elif image.size == record.stored_size:
            unoriented_images.append(image)
        elif image.size == record.upright_size:
            has_upright_labels = True
    if not unoriented_images:
        return UnorientedImages(set(), [], [])

    # A rotation by 180 degrees or a mirror keeps the size, so only the other images show what the tool does.
    problems = []
    if not has_upright_labels:
        unoriented_images += ambiguous_images
    elif ambiguous_images:
        problems.append(
            f"{ambiguous_images[0].path}: images whose labels may or may not follow their EXIF orientation are taken "
            f"as labelled upright: {len(ambiguous_images)} in all."
        )
    note = (
        f"{unoriented_images[0].path}: labels that were drawn without the EXIF orientation are rotated with their "
        f"images: {len(unoriented_images)} in all."
    )
    return UnorientedImages(set(unoriented_images), [note], problems)


def orient_labels(image: LabelledImage, record: ImageRecord, task: Task, is_unoriented: bool) -> LabelledImage:
    """Return `image` with its `record`, its upright size, and its labels in pixels of the upright image.

    Args:
        is_unoriented: Whether the labels were drawn on the stored pixels.

    Raises:
        ImageSizeError: If the labels declare a size that cannot be converted.
    """
    matrix = _build_label_transform(image, record, is_unoriented)
    objects = image.objects
    regions = image.ignored_regions
    if matrix is not None:
        objects = transform_objects(objects, matrix, task)
        regions = None if regions is None else transform_boxes(regions, matrix)
    return replace(
        image, size=record.upright_size, objects=objects, ignored_regions=regions, is_normalised=False, record=record
    )


def _build_label_transform(image: LabelledImage, record: ImageRecord, is_unoriented: bool) -> AffineMatrix | None:
    """Return the matrix from the coordinates of `image`'s labels to upright pixels, or None if they are the same."""
    size = record.upright_size
    if image.is_normalised:
        return build_affine_matrix(size)
    if is_unoriented:
        linear = np.array(_EXIF_MATRICES[record.orientation])
        translation = np.maximum(0, -linear @ record.stored_size)
        return np.column_stack([linear, translation])
    if not image.size or image.size == size:
        return None
    if image.size != record.stored_size:
        raise ImageSizeError(
            f"{image.path}: is {size[0]}x{size[1]}, but its labels say {image.size[0]}x{image.size[1]}.",
            path=image.path,
        )
    if image.exif_convention == "mixed":
        raise ImageSizeError(
            f"{image.path}: its EXIF orientation distorts some labels. Export in the tool's own format.",
            path=image.path,
        )
    if image.exif_convention == "stretched":
        return build_affine_matrix(np.divide(size, image.size))
    return None
