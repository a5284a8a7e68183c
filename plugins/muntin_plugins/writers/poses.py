"""The conversion of landmarks that the writers of DeepLabCut's and SLEAP's formats share."""

import math
from typing import Any

from numpy.typing import NDArray

from muntin.data import LANDMARKS, VISIBLE, LabelledImage, Task, compute_label_checksum
from muntin_plugins.writers.errors import UnsupportedLabelsError
from muntin_plugins.writers.losses import LabelFeature
from muntin_plugins.writers.records import get_detections, replace_field

NON_POSE_FEATURES = frozenset(LabelFeature) - {LabelFeature.POINT_NAMES}
"""The parts of the labels that a table of points cannot hold."""
_PIXEL_CENTRE_SHIFT = (-0.5, -0.5, 0)  # Both tools put the centre of the first pixel at 0, and muntin at 0.5.
_INTERPOLATED_LIKELIHOOD = 0.01  # DeepLabCut marks the gaps that it fills with this value.


def require_points(task: Task) -> None:
    """Raise `UnsupportedLabelsError` if `task` has no landmarks."""
    if not task.points:
        raise UnsupportedLabelsError(
            "This format holds points, and the model or the labels have none. Choose csv or coco."
        )


def encode_poses(image: LabelledImage, task: Task) -> NDArray[Any]:
    """Return the landmarks of `image` as [n, K, 3]: x and y from pixel centres, and a likelihood. Unlabelled is NaN."""
    detections = get_detections(image, task)
    poses: NDArray[Any] = (detections.fields[LANDMARKS].astype(float) + _PIXEL_CENTRE_SHIFT).round(3)
    if image.detections is None:
        poses[poses[..., 2] != VISIBLE] = math.nan
    if detections.smoothed is not None:
        poses[detections.smoothed[:, 1:], 2] = _INTERPOLATED_LIKELIHOOD
    return poses


def compute_pose_checksum(image: LabelledImage, task: Task) -> str:
    """Return the label checksum of `image` as it reads back: without boxes, and with all predicted points visible."""
    if image.detections is not None:
        points = image.objects.fields[LANDMARKS].copy()
        points[..., 2] = VISIBLE
        image = replace_field(image, LANDMARKS, points)
    return compute_label_checksum(image, task, has_boxes=False)
