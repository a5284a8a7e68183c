"""The rules on angles and corner lists that all readers share."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Literal

import numpy as np

from muntin import MuntinError
from muntin.data import Labels, Point, Sheet, read_upright_size
from muntin_plugins.datasets.shapes import compute_bounding_box, compute_box_corners, make_rotated_box_fields
from muntin_plugins.rotated import CORNERS

AngleUnit = Literal["degrees", "radians"]

# The names of the four corners in order around a box, after `normalise_name`.
_CORNER_NAMES = (
    ("lefttop", "righttop", "rightbottom", "leftbottom"),
    ("topleft", "topright", "bottomright", "bottomleft"),
    ("tl", "tr", "br", "bl"),
)
_KEY_TEMPLATES = ("{axis}{vertex}", "{vertex}{axis}", "corners{vertex}{axis}", "corner{vertex}{axis}")
_MAX_RADIANS = 2 * math.pi + 0.01


def normalise_name(name: str) -> str:
    """Return the letters and digits of `name`, in lower case."""
    return re.sub(r"[\W_]", "", name.lower())


@lru_cache(maxsize=1024)
def find_corner_keys(keys: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    """Return the x key and the y key of each vertex among `keys`, such as `x1`, `corners.0.x` or `x_left_top`.

    The result is empty if `keys` describe fewer than four vertices.
    """
    keys_by_name = {normalise_name(key): key for key in keys}
    for template in _KEY_TEMPLATES:
        for vertices in (range(len(keys)), range(1, len(keys)), *_CORNER_NAMES):
            key_pairs = _match_vertex_keys(keys_by_name, template, vertices)
            if len(key_pairs) >= 4:
                return tuple(key_pairs)
    return ()


def _match_vertex_keys(
    keys_by_name: Mapping[str, str], template: str, vertices: Iterable[int | str]
) -> list[tuple[str, str]]:
    """Return the x and y keys that `template` gives for `vertices`, up to the first that `keys_by_name` lacks."""
    key_pairs = []
    for vertex in vertices:
        x_key = keys_by_name.get(template.format(axis="x", vertex=vertex))
        y_key = keys_by_name.get(template.format(axis="y", vertex=vertex))
        if not (x_key and y_key):
            break
        key_pairs.append((x_key, y_key))
    return key_pairs


def fit_rotated_boxes(sheet: Sheet, outlines: Mapping[int, Sequence[Point]], labels: Labels) -> None:
    """Give objects the minimum-area rectangles of their `outlines`, which are keyed by index in `sheet.objects`."""
    pixel_scale = _read_pixel_scale(sheet)
    for object_index, outline in outlines.items():
        pixel_outline = (np.array(outline) * pixel_scale).tolist()
        _set_corners(sheet, object_index, pixel_outline, pixel_scale, labels)


def rotate_boxes(
    angles: Mapping[Sheet, Mapping[int, float]], unit: AngleUnit | None, source_description: str, labels: Labels
) -> None:
    """Rotate the boxes of objects about their centres, unless all `angles` are 0.

    Args:
        angles: The clockwise angle of each object, by its sheet and its index in `Sheet.objects`.
        unit: The unit of `angles`. If it is None, it is inferred from all of them together.
        source_description: Where the angles come from, as the subject of the note that states their unit.
        labels: Receives that note, and the declaration of the `corners` field.
    """
    all_angles = [angle for angles_by_index in angles.values() for angle in angles_by_index.values()]
    if not any(all_angles):
        return
    unit = unit or _infer_angle_unit(all_angles)
    labels.add_note_once(f"{source_description} is read as a clockwise angle in {unit}.")
    for sheet, angles_by_index in angles.items():
        pixel_scale = _read_pixel_scale(sheet)
        box_scale = (*pixel_scale, *pixel_scale)
        for object_index, angle in angles_by_index.items():
            parsed_object = sheet.objects[object_index]
            x1, y1, x2, y2 = parsed_object.box
            if x1 >= x2 or y1 >= y2:
                continue  # Rotation would give this degenerate box an area, so validation would not report it.
            degrees = math.degrees(angle) if unit == "radians" else angle
            corners = compute_box_corners(np.multiply(parsed_object.box, box_scale).tolist(), degrees)
            bounding_box = np.divide(compute_bounding_box(corners), box_scale).tolist()
            sheet.objects[object_index] = parsed_object._replace(box=bounding_box)
            _set_corners(sheet, object_index, corners, pixel_scale, labels)


def _infer_angle_unit(angles: list[float]) -> AngleUnit:
    """Return radians if no angle exceeds 2 pi in magnitude and some are not integers, and otherwise degrees."""
    is_in_radian_range = max(abs(angle) for angle in angles) <= _MAX_RADIANS
    has_only_integers = all(angle.is_integer() for angle in angles)
    return "radians" if is_in_radian_range and not has_only_integers else "degrees"


def _set_corners(
    sheet: Sheet, object_index: int, pixel_outline: Sequence[Point], pixel_scale: tuple[int, int], labels: Labels
) -> None:
    """Set an object's `corners` to the minimum-area rectangle of `pixel_outline`, divided by `pixel_scale`."""
    fields = make_rotated_box_fields(pixel_outline, is_rotated_box=True, labels=labels)
    if fields:
        corners = fields[CORNERS] / pixel_scale
        sheet.objects[object_index] = sheet.objects[object_index]._replace(fields={CORNERS: corners})


def _read_pixel_scale(sheet: Sheet) -> tuple[int, int]:
    """Return the factors that convert x and y of `sheet` to pixels. Normalised coordinates distort angles."""
    if sheet.is_normalised:
        with suppress(MuntinError):  # Validation reports an unreadable image later.
            return read_upright_size(sheet.image_path)
    return 1, 1
