"""Pictures of single objects: likely label mistakes, and the error of each point."""

from collections import Counter

import numpy as np

from muntin.data import VISIBLE, LabelledImage
from muntin.evaluation.evaluation import Evaluation
from muntin.report.image_names import ImageNames
from muntin.report.label_issues import LabelIssue
from muntin.report.pictures import (
    FULL_PICTURE_SIDE,
    OverlayCircle,
    OverlayPolygon,
    Picture,
    PolygonRole,
    compute_region_around,
    format_svg_polygons,
)
from muntin.structures.task import LANDMARKS
from muntin.utils.formatting import format_name_list

_CLOSE_UP_SIDE = 320
_ISSUE_MARGIN_FACTOR = 2.5
_POINT_MAP_MARGIN_FACTOR = 1.3


def build_label_issue_picture(issue: LabelIssue, names: ImageNames) -> Picture:
    """Draw the detection of `issue`, the label that it contradicts, and every other label around it."""
    image, task, detection, contradicted_index, question = issue
    box = detection.boxes[0]
    region = compute_region_around(box, _ISSUE_MARGIN_FACTOR * (box[2:] - box[:2]).max(), image)
    objects = image.objects[~image.objects.ignored]
    object_indices = region.intersects(objects.boxes).nonzero()[0]
    objects = objects[object_indices]
    class_names = [task.classes[label] for label in objects.labels]
    vertex_lists = format_svg_polygons(objects.boxes, objects.compute_outlines(task))
    polygons = []
    for vertices, class_name, object_index in zip(vertex_lists, class_names, object_indices, strict=True):
        role: PolygonRole = "object" if object_index == contradicted_index else "neighbour"
        polygons.append(OverlayPolygon(vertices, class_name, role))
    score = detection.scores[0]
    (vertices,) = format_svg_polygons(detection.boxes, detection.outlines)
    polygons.append(OverlayPolygon(vertices, f"{detection.names[0]} {score:.2f}", "false-positive"))
    label_counts = format_name_list([f"{count} {name}" for name, count in Counter(class_names).most_common()])
    note = f"Score {score:.2f} at x {box[0]:.0f}, y {box[1]:.0f}. Labels in view: {label_counts or 'none'}."
    return Picture(image.path, names[image.path], region, _CLOSE_UP_SIDE, question, note, polygons)


def build_point_map(evaluation: Evaluation, names: ImageNames) -> Picture | None:
    """Draw each point's mean error as a circle, on the object with the most labelled points."""
    if "points" not in evaluation.metrics:
        return None

    def count_points_by_object(image: LabelledImage) -> list[int]:
        counts: list[int] = (image.objects.fields[LANDMARKS][..., 2] == VISIBLE).sum(1).tolist()
        return counts

    image = max(evaluation.results.data.images, key=lambda image: max(count_points_by_object(image), default=0))
    object_index = np.argmax(count_points_by_object(image))
    points = image.objects.fields[LANDMARKS][object_index].tolist()
    circles = [
        OverlayCircle(f"{name}: {error:.1f} px", x, y, error)
        for (name, error), (x, y, state) in zip(evaluation.metrics["points"].items(), points, strict=True)
        if state == VISIBLE and error is not None
    ]
    side = _POINT_MAP_MARGIN_FACTOR * image.objects.sizes[object_index].max()
    region = compute_region_around(image.objects.boxes[object_index], side, image)
    return Picture(image.path, names[image.path], region, FULL_PICTURE_SIDE, circles=circles)
