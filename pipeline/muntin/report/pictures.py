"""A region of an image as a page shows it: its embedded pixels, and the overlays that are drawn on them."""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from muntin.data import LabelledImage
from muntin.io.images import read_image
from muntin.io.pixel_mapping import PixelMapping
from muntin.io.thumbnails import shrink_image
from muntin.structures import Array
from muntin.utils.parallel import DECODE_THREAD_COUNT, map_in_threads

FULL_PICTURE_SIDE = 1024
_MIN_REGION_SIDE = 32
_JPEG_QUALITY = 72
_MAX_MAGNIFIED_SIDE = 160  # A page magnifies a crop this small, and its compression artefacts too.
_MAGNIFIED_JPEG_QUALITY = 90

PolygonRole = Literal["true-positive", "false-positive", "object", "neighbour"]
"""A true positive, a false positive, a label that is in question, or any other label."""


class PictureRegion(NamedTuple):
    """A rectangle in pixels of an image."""

    x: int
    y: int
    width: int
    height: int

    def intersects(self, boxes: Array) -> Array:
        """Return whether each of [n, 4] `boxes` overlaps this region."""
        ends_inside = boxes[:, 2:] > (self.x, self.y)
        starts_inside = boxes[:, :2] < (self.x + self.width, self.y + self.height)
        return np.asarray((ends_inside & starts_inside).all(1))


class OverlayPolygon(NamedTuple):
    """The outline of a detection or of a labelled object.

    Attributes:
        points: The attribute of that name of an SVG polygon.
        is_visible: Whether it shows at the thresholds with which the page opens.
        passed_step_count: The number of the slider's thresholds that a detection reaches. An object has that of its
            true positive.
    """

    points: str
    title: str
    role: PolygonRole
    is_visible: bool = True
    passed_step_count: int | None = None


class OverlayCircle(NamedTuple):
    """A titled circle, in pixels of the image."""

    title: str
    x: float
    y: float
    radius: float


@dataclass(eq=False)
class Picture:
    """A `region` of the image at `path`, with its overlays and its caption.

    Attributes:
        name: The image's name on the page.
        max_side: The limit on the longer side of the embedded pixels.
        point_offsets: Lines as x1, y1, x2, y2, from each labelled point to the predicted one.
        step_captions: The caption at each of the slider's thresholds.
        data_url: The embedded pixels, which `embed_pixels` sets.
    """

    path: Path
    name: str
    region: PictureRegion
    max_side: int
    caption: str = ""
    note: str = ""
    polygons: list[OverlayPolygon] = field(default_factory=list)
    circles: list[OverlayCircle] = field(default_factory=list)
    point_offsets: list[list[float]] = field(default_factory=list)
    step_captions: list[str] = field(default_factory=list)
    data_url: str = ""


def format_svg_polygons(boxes: Array, outlines: Array | None) -> list[str]:
    """Return the SVG points of each of [n, K, 2] `outlines`, or without them, of each of [n, 4] `boxes`."""
    polygons = boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]] if outlines is None else outlines
    return [" ".join(f"{x:.1f},{y:.1f}" for x, y in polygon) for polygon in polygons.tolist()]


def get_whole_region(image: LabelledImage) -> PictureRegion:
    """Return the region that covers all of `image`."""
    return PictureRegion(0, 0, *(image.size or (1, 1)))


def compute_region_around(box: Array, side: float, image: LabelledImage) -> PictureRegion:
    """Return a square of `side` pixels around the centre of `box`, moved and clipped to lie in `image`."""
    image_size = np.array(image.size)
    region_size = np.minimum(max(_MIN_REGION_SIDE, round(side)), image_size)
    centre = (box[:2] + box[2:]) / 2
    corner = np.clip(centre - region_size / 2, 0, image_size - region_size).round().astype(int)
    return PictureRegion(*corner.tolist(), *region_size.tolist())


def compute_aspect_ratio(pictures: Sequence[Picture]) -> float:
    """Return the width over the height of a grid cell that suits most of `pictures`."""
    ratios = [picture.region.width / picture.region.height for picture in pictures]
    return round(float(np.clip(np.median(ratios), 0.75, 2)), 3)


def embed_pixels(pictures: Iterable[Picture], mapping: PixelMapping) -> None:
    """Set the `data_url` of each of `pictures`. Each image is decoded once."""
    pictures_by_path: dict[Path, list[Picture]] = {}
    for picture in pictures:
        pictures_by_path.setdefault(picture.path, []).append(picture)

    def embed_image(path: Path) -> None:
        pixels = read_image(path, mapping)
        for picture in pictures_by_path[path]:
            x, y, width, height = picture.region
            crop = Image.fromarray(pixels[y : y + height, x : x + width])
            quality = _MAGNIFIED_JPEG_QUALITY if max(crop.size) <= _MAX_MAGNIFIED_SIDE else _JPEG_QUALITY
            jpeg = BytesIO()
            shrink_image(crop, picture.max_side).save(jpeg, "JPEG", quality=quality)
            picture.data_url = "data:image/jpeg;base64," + b64encode(jpeg.getvalue()).decode()

    list(map_in_threads(embed_image, pictures_by_path, DECODE_THREAD_COUNT))
