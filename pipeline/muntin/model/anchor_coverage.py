"""Measuring how well a detector's anchor shapes fit the objects of a dataset."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from muntin.data import Dataset
from muntin.model.boxes import box_sizes
from muntin.model.detector import Detector
from muntin.model.stages import Canvas

_PROBE_CELL_COUNT = 2


@torch.no_grad()
def compute_anchor_coverage(detector: Detector, dataset: Dataset) -> NDArray[Any]:
    """Compute, for each unignored object of `dataset`, the highest IoU with an anchor shape of `detector`.

    The shapes are centred on the object, and are taken at every scale at which the window shows the image.
    """

    @cache
    def list_anchor_shapes(width: int, height: int) -> NDArray[Any]:
        """Return the distinct [m, 2] anchor sizes for a network input of `width` by `height` pixels."""
        anchors = detector.network(torch.zeros(1, 3, height, width))[1]
        shapes: NDArray[Any] = np.unique(box_sizes(anchors).numpy().round(2), axis=0)
        return shapes

    ious_by_image = []
    for image in dataset.images:
        shapes_by_canvas = []
        for canvas in detector.window(torch.tensor(image.size)):
            shapes = list_anchor_shapes(*_choose_probe_size(detector, canvas))
            scale_to_image = np.divide(image.size or 1, canvas.scaled_size.numpy())
            shapes_by_canvas.append(shapes * scale_to_image)
        object_sizes = image.objects.sizes[~image.objects.ignored]
        ious_by_image.append(compute_best_ious(object_sizes, np.concatenate(shapes_by_canvas)))
    return np.concatenate(ious_by_image)


def compute_best_ious(
    sizes: NDArray[Any], shapes: NDArray[Any], offsets: NDArray[Any] | Sequence[float] = (0, 0)
) -> NDArray[Any]:
    """Compute the [n] highest IoU of each object with any anchor shape.

    Args:
        sizes: The [n, 2] widths and heights of the objects.
        shapes: The [m, 2] widths and heights of the anchors.
        offsets: The [n, m, 2] distances in x and y between their centres.
    """
    sizes = sizes[:, None]
    intersection_sizes = np.clip((sizes + shapes) / 2 - offsets, 0, np.minimum(sizes, shapes))
    intersections = intersection_sizes.prod(-1)
    unions = sizes.prod(-1) + shapes.prod(-1) - intersections
    best_ious: NDArray[Any] = (intersections / unions).max(1)
    return best_ious


def _choose_probe_size(detector: Detector, canvas: Canvas) -> list[int]:
    """Return the width and height of a cheap network input that has the same anchor shapes as those of `canvas`."""
    network = detector.network
    if network.anchors.follow_view:
        side = detector.window.crop or int(canvas.padded_size[0])
    else:
        side = _PROBE_CELL_COUNT * network.size_multiple
    return network.padded_size(torch.full((2,), side)).tolist()
