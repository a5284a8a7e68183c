"""The features by which `muntin pick` ranks an unlabelled image: appearance, uncertainty and temporal errors."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

from muntin.data.image_record import ImageIdentity
from muntin.evaluation.overlaps import compute_box_ious
from muntin.io.images import Pixels
from muntin.structures import LANDMARKS, Array, Detections
from muntin.utils.formatting import format_name_list

MIN_UNCERTAINTY_SCORE = 0.05
"""Detections down to this score contribute to an image's uncertainty."""

_THUMBNAIL_SIDE = 12
_COLOUR_LEVELS = 4
_SAME_OBJECT_IOU = 0.3
_JUMP_FRACTION = 0.08  # Of the object's longer side.
_MIN_NAMED_UNCERTAINTY = 0.3
# Both are in units of one uncertain detection. A flicker or a jump is a certain error, so it counts more.
_TEMPORAL_ERROR_UTILITY = 4
_BASE_UTILITY = 0.2


@dataclass(eq=False)
class PickCandidate:
    """An unlabelled image or frame.

    Attributes:
        frame: Its number in a video or a stack, or None for a still image.
        appearance: From `compute_appearance`.
        uncertainty: From `compute_uncertainty`. It is empty without a model.
        detections: At the stored thresholds, or None without a model.
        size: Width and height in pixels.
        flicker_count: The number of detections on which it differs from both adjacent frames.
        jump_count: The number of points that are far from their positions in both adjacent frames.
    """

    path: Path
    frame: int | None
    appearance: Array
    uncertainty: Array
    detections: Detections | None
    identity: ImageIdentity = field(default_factory=ImageIdentity)
    size: tuple[int, int] | None = None
    flicker_count: int = 0
    jump_count: int = 0

    @property
    def source(self) -> Path:
        """Its video or stack, or the directory of a still image."""
        return self.path.parent if self.frame is None else self.path

    @property
    def utility(self) -> Array:
        """The [classes + 2] value of labelling it: each class's uncertainty, its temporal errors, and a constant."""
        temporal_utility = _TEMPORAL_ERROR_UTILITY * (self.flicker_count + self.jump_count)
        return np.append(self.uncertainty, [temporal_utility, _BASE_UTILITY])

    def describe_reason(self) -> str:
        """Return why the image is worth labelling, for `picked.csv`."""
        reasons = []
        if self.flicker_count:
            reasons.append(f"{self.flicker_count} detections flicker")
        if self.jump_count:
            reasons.append(f"{self.jump_count} points jump")
        uncertain_count = round(self.uncertainty.sum())
        if self.detections is not None and uncertain_count:
            labels = [
                label for label in np.argsort(-self.uncertainty) if self.uncertainty[label] > _MIN_NAMED_UNCERTAINTY
            ]
            class_names = format_name_list([self.detections.classes[label] for label in labels])
            reasons.append(f"unsure of about {uncertain_count} detections" + (f" ({class_names})" if labels else ""))
        return "; ".join(reasons) or "looks unlike the others"

    def count_temporal_errors(self, previous: Detections, following: Detections) -> None:
        """Set `flicker_count` and `jump_count` from the detections of the `previous` and the `following` frame."""
        current = self.detections
        assert current is not None
        is_in_current, current_rows = _find_same_objects(previous, current)
        is_in_following, following_rows = _find_same_objects(previous, following)
        is_dropped = is_in_following & ~is_in_current
        is_spurious = ~_find_same_objects(current, previous)[0] & ~_find_same_objects(current, following)[0]
        self.flicker_count = int(is_dropped.sum() + is_spurious.sum())
        is_tracked = is_in_current & is_in_following
        if previous.landmarks is not None and is_tracked.any():
            self.jump_count = _count_point_jumps(
                previous[is_tracked], current[current_rows[is_tracked]], following[following_rows[is_tracked]]
            )


def compute_appearance(pixels: Pixels) -> Array:
    """Return a feature vector of [H, W, 3] `pixels`: a thumbnail and a colour histogram, of about equal weight."""
    resized = Image.fromarray(pixels).resize((4 * _THUMBNAIL_SIDE,) * 2, Image.Resampling.BOX)
    thumbnail = np.asarray(resized.reduce(4)) / (255 * _THUMBNAIL_SIDE)
    channel_levels = np.asarray(resized) // (256 // _COLOUR_LEVELS)
    colour_bins = channel_levels @ _COLOUR_LEVELS ** np.arange(3)
    histogram = np.bincount(colour_bins.ravel(), minlength=_COLOUR_LEVELS**3) / colour_bins.size
    return np.append(thumbnail, np.sqrt(histogram) / 2).astype(np.float32)


def compute_uncertainty(detections: Detections, thresholds: Array) -> Array:
    """Estimate the [classes] number of `detections` that may be wrong at the [classes] `thresholds`.

    A detection counts 1 at its threshold, and 0 at a score of 0 or 1. Above the threshold it adds the mean over its
    points, each of which counts 1 at a score of 0.5.
    """
    scores = detections.scores
    detection_thresholds = thresholds.clip(0.1, 0.9)[detections.labels]
    weights = np.minimum(scores / detection_thresholds, (1 - scores) / (1 - detection_thresholds)) ** 2
    if detections.landmarks is not None:
        point_scores = detections.landmarks[..., 2]
        weights += (scores >= detection_thresholds) * (4 * point_scores * (1 - point_scores)).mean(1)
    return np.bincount(detections.labels, weights, len(detections.classes))


def _find_same_objects(detections: Detections, other_frame: Detections) -> tuple[Array, Array]:
    """Return the [n] mask of the `detections` that `other_frame` has too, and their [n] rows in `other_frame`."""
    is_same_class = detections.labels[:, None] == other_frame.labels
    ious = compute_box_ious(detections.boxes, other_frame.boxes) * is_same_class
    ious = np.pad(ious, [(0, 0), (0, 1)])  # `other_frame` may be empty.
    return ious.max(1) > _SAME_OBJECT_IOU, ious.argmax(1)


def _count_point_jumps(previous: Detections, current: Detections, following: Detections) -> int:
    """Count the points of `current` that are far from the midpoint of the same rows in the adjacent frames."""
    previous_points, current_points, following_points = (
        detections.fields[LANDMARKS][..., :2] @ [1, 1j] for detections in (previous, current, following)
    )
    deviations = abs(current_points - (previous_points + following_points) / 2)
    longer_sides = np.ptp(current.boxes.reshape(-1, 2, 2), axis=1).max(1, keepdims=True)
    tolerances = _JUMP_FRACTION * longer_sides + abs(following_points - previous_points)
    return int((deviations > tolerances).sum())
