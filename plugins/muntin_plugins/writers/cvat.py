"""The writer of CVAT's XML for images."""

import json
import math
import os
from collections.abc import Iterable, Iterator
from html import escape
from typing import Any
from xml.etree.ElementTree import Element, SubElement

from muntin.data import LANDMARKS, VISIBLE, LabelledImage, Task, Writer, log_message
from muntin.structures import Array
from muntin_plugins.rotated import CORNERS, describe_rectangles
from muntin_plugins.writers.losses import LabelFeature, report_losses
from muntin_plugins.writers.markup import add_children, serialise_xml
from muntin_plugins.writers.records import compute_shape_checksum, format_number, get_absolute_path, is_model_labelled

_IGNORED_ATTRIBUTE_NAME = "ignored"
_IGNORED_ATTRIBUTE_SPEC = {
    "name": _IGNORED_ATTRIBUTE_NAME,
    "mutable": False,
    "input_type": "checkbox",
    "default_value": "false",
}


class CvatWriter(Writer):
    """CVAT for images 1.1: one XML file of boxes and skeletons, and the labels that its task needs."""

    suffix = ".xml"

    def write(self, images: Iterable[LabelledImage]) -> Iterator[str]:
        images = list(report_losses(images, self.task, "cvat", [CORNERS, LANDMARKS], [LabelFeature.MIRRORED_POINTS]))
        has_splits = any(image.split for image in images)
        has_ignored = any(image.objects.ignored.any() for image in images)
        label_specs = _build_label_specs(self.task, has_ignored)
        root = add_children(Element("annotations"), version="1.1")
        root.append(self._build_meta(images, label_specs, has_splits))
        # CVAT numbers a task's images in name order, and falls back on that number if it does not find a name.
        named_images = sorted(zip(_list_image_names(images), images, strict=True), key=lambda pair: pair[0])
        for index, (name, image) in enumerate(named_images):
            assert image.size is not None
            attributes = {"id": str(index), "name": name, "width": str(image.size[0]), "height": str(image.size[1])}
            if has_splits:
                attributes["subset"] = image.split_name
            element = SubElement(root, "image", attributes, muntin_path=self.path_of(image.path))
            element.extend(self._build_shapes(image))
        yield '<?xml version="1.0" encoding="utf-8"?>\n' + serialise_xml(root)

        specs_file = self.write_sidecar(".cvat_labels.json", json.dumps(label_specs, indent=1) + "\n")
        if specs_file:
            log_message(
                f"In CVAT, create a task of these images, and paste the contents of {specs_file} under Labels > Raw. "
                "Then choose Actions > Upload annotations, with the format CVAT 1.1."
            )

    def _build_meta(self, images: list[LabelledImage], label_specs: list[dict[str, Any]], has_splits: bool) -> Element:
        """Build the `meta` element. It describes a project if `has_splits` is set, because a task has no subsets."""
        meta = Element("meta")
        container = SubElement(meta, "project" if has_splits else "task")
        if has_splits:
            subsets = sorted({image.split_name for image in images})
            tasks = SubElement(container, "tasks")
            for subset in subsets:
                add_children(SubElement(tasks, "task"), name=subset, subset=subset, mode="annotation")
            add_children(container, subsets="\n".join(subsets))
        else:
            add_children(container, size=len(images), mode="annotation")
        container.append(_build_labels_element(label_specs))
        if self.source:
            checksums = [compute_shape_checksum(image, self.task) for image in images]
            add_children(meta, muntin="\n".join([self.source, *filter(None, checksums)]))
        return meta

    def _build_shapes(self, image: LabelledImage) -> list[Element]:
        """Build a `box` for each object of `image`, grouped with a `skeleton` if the object has visible points.

        They are separate shapes because a CVAT label has only one shape type.
        """
        objects = image.objects
        source = "auto" if is_model_labelled(image) else "manual"
        shapes = []
        for index, box in enumerate(objects.boxes.tolist()):
            points = objects.fields[LANDMARKS][index].tolist() if self.task.points else []
            has_points = any(state == VISIBLE for _, _, state in points)
            shared_attributes = {"source": source, "z_order": "0"}
            if has_points:
                shared_attributes["group_id"] = str(index + 1)
            corners = objects.fields[CORNERS][index] if CORNERS in objects.fields else None
            class_name = self.task.classes[objects.labels[index]]
            element = Element("box", shared_attributes | _format_box(box, corners), label=class_name, occluded="0")
            if objects.ignored[index]:
                SubElement(element, "attribute", name=_IGNORED_ATTRIBUTE_NAME).text = "true"
            shapes.append(element)
            if has_points:
                shapes.append(self._build_skeleton(points, box, shared_attributes))
        return shapes

    def _build_skeleton(self, points: list[list[float]], box: list[float], attributes: dict[str, str]) -> Element:
        """Build a `skeleton` with `attributes` from the x, y and state of each of an object's `points`.

        CVAT requires every point, so an unlabelled one is marked `outside`, and placed at the centre of `box`.
        """
        x1, y1, x2, y2 = box
        skeleton = Element("skeleton", attributes, label=_choose_skeleton_name(self.task))
        for name, (x, y, state) in zip(self.task.points, points, strict=True):
            is_visible = state == VISIBLE
            position = (x, y) if is_visible else ((x1 + x2) / 2, (y1 + y2) / 2)
            SubElement(
                skeleton,
                "points",
                label=name,
                source=attributes["source"],
                outside="0" if is_visible else "1",
                occluded="0",
                points=",".join(map(format_number, position)),
            )
        return skeleton


def _list_image_names(images: list[LabelledImage]) -> list[str]:
    """Return the paths of `images` relative to their common directory, as a task created from it names them."""
    paths = [get_absolute_path(image) for image in images]
    try:
        directory = os.path.commonpath({path.parent for path in paths})
    except ValueError:  # There are no images, or they are on several drives.
        return [path.as_posix() for path in paths]
    return [path.relative_to(directory).as_posix() for path in paths]


def _format_box(box: list[float], corners: Array | None) -> dict[str, str]:
    """Return the geometry attributes of a `box` element, from the [4, 2] `corners` if given, and else from `box`."""
    rotation = {}
    if corners is not None:
        (centre,), (size,), (degrees,) = describe_rectangles(corners[None])
        box = [*(centre - size / 2), *(centre + size / 2)]
        rotation["rotation"] = format_number(round(float(degrees), 4) % 360, 4)  # CVAT rejects a negative angle.
    return dict(zip(("xtl", "ytl", "xbr", "ybr"), map(format_number, box), strict=True)) | rotation


def _choose_skeleton_name(task: Task) -> str:
    """Return a name for the skeleton's label that differs from all classes and points of `task`."""
    name = "skeleton"
    while name in task.classes or name in task.points:
        name += "_"
    return name


def _build_label_specs(task: Task, has_ignored: bool) -> list[dict[str, Any]]:
    """Return the labels of `task` as the JSON of CVAT's raw label editor. `has_ignored` adds a checkbox to each."""
    attributes = [_IGNORED_ATTRIBUTE_SPEC | {"values": ["false"]}] if has_ignored else []
    specs: list[dict[str, Any]] = [
        {"name": name, "type": "rectangle", "attributes": attributes} for name in task.classes
    ]
    if task.points:
        specs.append(
            {
                "name": _choose_skeleton_name(task),
                "type": "skeleton",
                "attributes": [],
                "sublabels": [{"name": name, "type": "points", "attributes": []} for name in task.points],
                "svg": _build_skeleton_svg(task),
            }
        )
    return specs


def _build_labels_element(label_specs: list[dict[str, Any]]) -> Element:
    """Convert the result of `_build_label_specs` to the `labels` element of the metadata."""
    labels = Element("labels")
    for spec in label_specs:
        label = add_children(SubElement(labels, "label"), name=spec["name"], type=spec["type"])
        attributes = SubElement(label, "attributes")
        if spec["attributes"]:
            add_children(SubElement(attributes, "attribute"), **_IGNORED_ATTRIBUTE_SPEC, values="false")
        if "svg" in spec:
            add_children(label, svg=spec["svg"])
        for sublabel in spec.get("sublabels", ()):
            add_children(SubElement(labels, "label"), name=sublabel["name"], type="points", parent=spec["name"])
    return labels


def _build_skeleton_svg(task: Task) -> str:
    """Return the SVG that declares the skeleton of `task`, with its points on a circle in a 100 by 100 square."""
    angles = [math.tau * index / len(task.points) for index in range(len(task.points))]
    xs = [format_number(50 + 40 * math.sin(angle)) for angle in angles]
    ys = [format_number(50 - 40 * math.cos(angle)) for angle in angles]
    lines = [
        f'<line x1="{xs[start]}" y1="{ys[start]}" x2="{xs[end]}" y2="{ys[end]}" data-type="edge" '
        f'data-node-from="{start + 1}" data-node-to="{end + 1}"></line>'
        for start, end in task.skeleton
    ]
    circles = [
        f'<circle r="1.5" cx="{xs[index]}" cy="{ys[index]}" data-type="element node" data-element-id="{index + 1}" '
        f'data-node-id="{index + 1}" data-label-name="{escape(name)}"></circle>'
        for index, name in enumerate(task.points)
    ]
    return "\n".join(lines + circles)
