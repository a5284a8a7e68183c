"""Reporting the parts of the labels that an output format cannot hold."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from enum import Enum

from muntin.data import LabelledImage, Task, log_message
from muntin_plugins.rotated import CORNERS


class LabelFeature(Enum):
    """A part of the labels other than a field. The value is its name in a message."""

    BOXES = "boxes"
    CLASSES = "class names"
    IGNORED = "crowds or difficult objects"
    SPLITS = "splits"
    EMPTY_IMAGES = "background images"
    POINT_NAMES = "point names"
    SKELETON = "the skeleton"
    MIRRORED_POINTS = "the pairs of mirrored points"


_COUNTED_FEATURES = (LabelFeature.IGNORED, LabelFeature.EMPTY_IMAGES)


def report_losses(
    images: Iterable[LabelledImage],
    task: Task,
    format_name: str,
    supported_fields: Collection[str],
    unsupported_features: Collection[LabelFeature],
) -> Iterator[LabelledImage]:
    """Yield `images` unchanged, and after the last one log what the format `format_name` loses.

    That is each field of `task` outside `supported_fields`, and each of `unsupported_features` that the images use.
    """
    counts = Counter[LabelFeature]()
    for image in images:
        counts.update(_count_features(image, task))
        yield image
    losses = [f"`{name}`" for name in task.fields if name not in supported_fields and name != CORNERS]
    for feature in LabelFeature:
        if feature in unsupported_features and counts[feature]:
            suffix = f" ({counts[feature]} in all)" if feature in _COUNTED_FEATURES else ""
            losses.append(feature.value + suffix)
    if losses:
        log_message(
            f"The {format_name} format cannot hold {', '.join(losses)}, which the output omits. To keep all, use coco."
        )
    if CORNERS in task.fields and CORNERS not in supported_fields:
        log_message(
            f"The {format_name} format holds rotated boxes without their angles. To keep those, use yolo_obb or coco."
        )


def _count_features(image: LabelledImage, task: Task) -> dict[LabelFeature, int]:
    """Return how many times `image` and `task` use each feature."""
    counts = {LabelFeature.BOXES: len(image.objects), LabelFeature.CLASSES: len(image.objects)}
    if image.detections is not None:  # Predictions have no splits or crowds, and the model keeps its task.
        return counts
    return counts | {
        LabelFeature.IGNORED: int(image.objects.ignored.sum()),
        LabelFeature.SPLITS: image.split is not None,
        LabelFeature.EMPTY_IMAGES: not image.objects.has_unignored,
        LabelFeature.POINT_NAMES: len(task.points),
        LabelFeature.SKELETON: len(task.skeleton),
        LabelFeature.MIRRORED_POINTS: task.mirrored_points is not None,
    }
