"""The reader of CVAT's XML, for images and for video."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from html import unescape
from pathlib import Path
from xml.etree.ElementTree import Element

from muntin.data import Dataset, Labels, Reader, Sheet, Split, attribute_errors_to, infer_splits
from muntin_plugins.datasets.cvat_shapes import CvatShape, add_shape, find_variable_point_classes
from muntin_plugins.datasets.discovery import find_label_files, has_label_files, infer_file_splits
from muntin_plugins.datasets.parsing import get_text, parse_image_size, parse_number, read_xml
from muntin_plugins.datasets.shape_assembler import ShapeAssembler
from muntin_plugins.datasets.sniffing import sniff_xml_tags

_SUFFIXES = {".xml"}
_MAX_FRAMES_PER_TASK = 10**6
_MISSING_IMAGES_ADVICE = 'its images are missing. Export it again with "Save images".'
_MISSING_FRAMES_ADVICE = (
    'its frames are missing, and a video is not read in their place. Export it as "CVAT for images" with "Save images".'
)

_FrameKey = tuple[str, int]
"""The name of a subset, and the index of a frame in it."""


class CvatReader(Reader):
    """CVAT's own XML, for images or for video: boxes, polygons, ellipses, masks, points and skeletons."""

    rank = 3

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return has_label_files(path, _SUFFIXES, _is_cvat_file)

    def read(self, path: Path) -> Dataset:
        labels = Labels(path, self.wanted)
        files = find_label_files(path, _SUFFIXES, _is_cvat_file)
        for file, split in infer_file_splits(files, path, labels).items():
            _read_file(file, split, labels)
        return labels.dataset()


def _is_cvat_file(file: Path) -> bool:
    tags = sniff_xml_tags(file)
    return tags[:1] == ["annotations"] and not {"meta", "image", "track"}.isdisjoint(tags)


def _read_file(file: Path, file_split: Split | None, labels: Labels) -> None:
    """Add the images of `file` to `labels`. An image whose subset names no split gets `file_split`."""
    root = read_xml(file)
    labels.look_for_mark(get_text(root, "meta/muntin"), file)
    _declare_labels(root, labels)
    is_video = root.find("image") is None
    shapes_by_sheet = _parse_frames(root, file, labels) if is_video else _parse_images(root, file, labels)

    subsets = dict.fromkeys((sheet.within[0],) for sheet in shapes_by_sheet if sheet.within)
    splits_by_subset = infer_splits(subsets, labels.notes)
    splits_by_subset[("unlisted",)] = "unlisted"
    all_shapes = (shape for shapes in shapes_by_sheet.values() for shape in shapes)
    variable_point_classes = find_variable_point_classes(all_shapes)

    for sheet, shapes in shapes_by_sheet.items():
        sheet.split = splits_by_subset.get(tuple(sheet.within)) or file_split
        sheet.within = sheet.within or [file.stem]
        labels.add(sheet)
        location = f"{file}: {sheet.names[0]}"
        assembler = ShapeAssembler(labels, sheet, location)
        for shape in shapes:
            if shape.element.tag == "tag":
                labels.record_skipped("tags of whole images", location)
            elif shape.properties.get("outside") != "1":
                with labels.one_record(location, sheet):
                    add_shape(shape, assembler, variable_point_classes)
        assembler.finish()


def _declare_labels(root: Element, labels: Labels) -> None:
    """Copy the classes, point names and skeletons from the metadata under `root` to `labels`."""
    for element in root.findall("meta/*/labels/label"):
        name = get_text(element, "name")
        if get_text(element, "parent"):  # A sublabel is a point of a skeleton.
            labels.points[name] = None
        else:
            labels.classes[name] = None
        labels.skeleton += _parse_skeleton_svg(get_text(element, "svg"))


def _parse_skeleton_svg(svg: str) -> list[tuple[str, str]]:
    """Return the edges of a skeleton as pairs of point names. In `svg`, lines connect numbered circles."""
    names_by_node = {}
    node_pairs = []
    for tag in svg.split("<"):
        attributes = dict(re.findall(r'data-([\w-]+)="([^"]*)"', tag))
        if "label-name" in attributes:
            names_by_node[attributes.get("node-id")] = unescape(attributes["label-name"])
        if "node-from" in attributes:
            node_pairs.append((attributes["node-from"], attributes.get("node-to")))
    return [
        (names_by_node[start], names_by_node[end])
        for start, end in node_pairs
        if start in names_by_node and end in names_by_node
    ]


def _parse_images(root: Element, file: Path, labels: Labels) -> dict[Sheet, list[CvatShape]]:
    """Return an empty sheet for each `image` element under `root`, with its shapes. `Sheet.within` is its subset."""
    shapes_by_sheet = {}
    for element in root.findall("image"):
        name = element.get("name", "")
        subset = element.get("subset")
        source_path = element.get("muntin_path")
        with labels.one_record(f"{file}: {name}"):
            sheet = Sheet(
                file,
                names=[source_path, name] if source_path else [name],
                within=[subset] if subset else [],
                size=parse_image_size(element.get("width"), element.get("height")),
                missing_image_advice=_MISSING_IMAGES_ADVICE,
            )
            shapes_by_sheet[sheet] = [CvatShape(child, child.attrib) for child in element]
    return shapes_by_sheet


def _parse_frames(root: Element, file: Path, labels: Labels) -> dict[Sheet, list[CvatShape]]:
    """Return an empty sheet for each video frame under `root`, with its shapes. `Sheet.within` is its subset.

    No interpolation is needed, because CVAT writes a track's shape on the frames between its keyframes too.
    """
    shapes_by_frame: dict[_FrameKey, list[CvatShape]] = defaultdict(list)
    for track in root.findall("track"):
        for element in _list_track_shapes(track):
            with labels.one_record(f"{file}: track {track.get('id', '')}"):
                frame_index = round(parse_number(element.get("frame"), "a shape's frame"))
                shape = CvatShape(element, track.attrib | element.attrib)
                shapes_by_frame[track.get("subset", ""), frame_index].append(shape)
    with attribute_errors_to(file):
        sizes_by_frame = dict(_iterate_declared_frames(root))

    shapes_by_sheet = {}
    for frame_key in sorted({*shapes_by_frame, *sizes_by_frame}):
        subset, frame_index = frame_key
        sheet = Sheet(
            file,
            names=[f"frame_{frame_index:06}"],
            within=[subset] if subset else [],
            size=sizes_by_frame.get(frame_key),
            # A frame without shapes is a background image if it was exported, and is otherwise skipped.
            is_optional=frame_key not in shapes_by_frame,
            missing_image_advice=_MISSING_FRAMES_ADVICE,
        )
        shapes_by_sheet[sheet] = shapes_by_frame.get(frame_key, [])
    return shapes_by_sheet


def _list_track_shapes(track: Element) -> list[Element]:
    """Return the shape elements of `track`. Nested tracks, one for each point in old exports, become skeletons."""
    skeletons_by_frame: dict[str, Element] = {}
    for point_track in track.findall("track"):
        for point in point_track.findall("points"):
            frame = point.get("frame", "")
            skeleton = skeletons_by_frame.setdefault(frame, Element("skeleton", frame=frame))
            skeleton.append(Element("points", point.attrib, label=point_track.get("label", "")))
    shapes = [child for child in track if child.tag != "track"]
    return [*shapes, *skeletons_by_frame.values()]


def _iterate_declared_frames(root: Element) -> Iterator[tuple[_FrameKey, tuple[int, int] | None]]:
    """Yield the key and the size of each frame that the metadata under `root` declares.

    A project numbers the frames of a subset consecutively across its tasks.
    """
    project_tasks = root.findall("meta/project/tasks/task")
    offsets_by_subset = Counter[str]()
    for task in project_tasks or root.findall("meta"):
        start = _parse_frame_setting(task, "start_frame")
        stop = _parse_frame_setting(task, "stop_frame")
        step = max(1, _parse_frame_setting(task, "frame_filter"))
        frame_indices = range(start, stop + 1, step)[:_MAX_FRAMES_PER_TASK]
        size = parse_image_size(get_text(task, ".//original_size/width"), get_text(task, ".//original_size/height"))
        subset = (get_text(task, "subset") or "default") if project_tasks else ""
        for frame_index in frame_indices:
            yield (subset, offsets_by_subset[subset] + frame_index), size
        offsets_by_subset[subset] += start + step * len(frame_indices)


def _parse_frame_setting(task: Element, tag: str) -> int:
    """Parse the element `tag` under `task`, which holds `N` or `step=N`. Return 0 if it is absent."""
    text = get_text(task, f".//{tag}").removeprefix("step=")
    return round(parse_number(text or "0", tag))
