"""Drawing of objects, with their captions and fields, on an image."""

import colorsys
from collections.abc import Mapping, Sequence
from io import BytesIO

from PIL import Image, ImageDraw

from muntin.io.images import Pixels
from muntin.io.thumbnails import shrink_image
from muntin.structures.field_type import Array
from muntin.structures.geometry import find_geometry
from muntin.structures.task import LANDMARKS, MIN_POINT_SCORE, FieldKind, Skeleton, get_field_type
from muntin.utils.fonts import get_renderable_name, load_font

Colour = tuple[int, int, int]

_MIN_LONG_SIDE = 512
_MAX_JPEG_SIDE = 65_500
_GOLDEN_RATIO = 0.618034


class Overlay:
    """An image on which n objects are being drawn.

    Attributes:
        image: The Pillow image, which is the original enlarged by the integer `zoom`.
        pen: Its `ImageDraw`. Multiply coordinates by `zoom` before drawing them.
        line_width: The width of lines, in pixels of `image`.
        boxes: [n, 4], the objects' boxes in pixels of the original image.
        colours: The RGB colour of each object.
    """

    def __init__(
        self,
        pixels: Pixels,
        boxes: Array,
        colours: Sequence[Colour],
        *,
        skeleton: Skeleton,
        min_point_score: float,
        enlarge: bool,
    ) -> None:
        image = Image.fromarray(pixels)
        self.zoom = -(-_MIN_LONG_SIDE // max(image.size)) if enlarge else 1
        if self.zoom > 1:
            image = image.resize((image.width * self.zoom, image.height * self.zoom), Image.Resampling.NEAREST)
        self.image = image
        self.pen = ImageDraw.Draw(image)
        self.line_width = max(2, round(max(image.size) / 400))
        self.boxes = boxes
        self.colours = colours
        self._skeleton = skeleton
        self._min_point_score = min_point_score
        self._next_point_colour_index = 0

    def draw_object(self, row: int, caption: str, outline: Array | None) -> None:
        """Draw the box of the object in `row`, or instead its [K, 2] `outline`, with `caption` above it."""
        colour = self.colours[row]
        if outline is None:
            box = (self.boxes[row] * self.zoom).tolist()
            self.pen.rectangle(box, outline=colour, width=self.line_width)
            x, y = box[:2]
        else:
            vertices = [tuple(vertex) for vertex in (outline * self.zoom).tolist()]
            self.pen.line([*vertices, *vertices[:2]], colour, self.line_width, joint="curve")
            x, y = min(vertices, key=lambda vertex: vertex[0] + 4 * vertex[1])  # The top, and then the left.
        font = load_font(caption, 6 * self.line_width)
        width = self.pen.textlength(caption, font) + 2 * self.line_width
        height = 7.5 * self.line_width
        left = max(0, min(x, self.image.width - width))
        top = max(0, y - height)
        self.pen.rectangle((left, top, left + width, top + height), fill=colour)
        self.pen.text((left + self.line_width, top), caption, fill="black", font=font)

    def draw_points(self, name: str, points: Array) -> None:
        """Draw the [n, K, 3] `points` of the field `name` that score enough, and for the landmarks the skeleton."""
        skeleton = self._skeleton if name == LANDMARKS else ()
        for object_points in points.tolist():
            positions = {
                index: (x * self.zoom, y * self.zoom)
                for index, (x, y, score) in enumerate(object_points)
                if score >= self._min_point_score
            }
            for start, end in skeleton:
                if start in positions and end in positions:
                    self.pen.line([positions[start], positions[end]], "white", self.line_width)
            for index, position in positions.items():
                colour = get_palette_colour(self._next_point_colour_index + index)
                self.pen.circle(position, 2 * self.line_width, fill=colour, outline="black")
        self._next_point_colour_index += points.shape[1]

    def draw_arrows(self, vectors: Array) -> None:
        """Draw each of the [n, 2] `vectors` as an arrow that is centred on its object's box."""
        # As complex numbers, x + iy.
        centres = self.zoom * (self.boxes[:, :2] + self.boxes[:, 2:]) / 2 @ [1, 1j]
        arrows = self.zoom * vectors @ [1, 1j]
        for centre, arrow, colour in zip(centres, arrows, self.colours, strict=True):
            tip = centre + arrow / 2
            head = -5 * self.line_width * arrow / (abs(arrow) or 1)
            path = [tip - arrow, tip, tip + head * (1 + 0.5j), tip, tip + head * (1 - 0.5j)]
            self.pen.line([(point.real, point.imag) for point in path], fill=colour, width=self.line_width)


def draw_objects(
    pixels: Pixels,
    boxes: Array,
    captions: Sequence[str],
    colour_indices: Sequence[int],
    *,
    fields: Mapping[str, Array] | None = None,
    kinds: Mapping[str, FieldKind] | None = None,
    skeleton: Skeleton = (),
    min_point_score: float = MIN_POINT_SCORE,
    enlarge: bool = True,
) -> Image.Image:
    """Draw n objects on a copy of an image, with the first one on top.

    Args:
        pixels: The [H, W, 3] image.
        boxes: [n, 4]. If one of the fields is a geometry, its outlines are drawn instead.
        captions: The text above each object.
        colour_indices: Each object's index into the palette.
        fields: [n, ...] values by name. Each is drawn by its type in `kinds`.
        kinds: The kind of each field. A field that has none is not drawn.
        skeleton: The pairs of landmarks to connect.
        min_point_score: Points with a lower score are left out.
        enlarge: Whether to scale a small image up, so that the captions do not hide the objects.
    """
    fields = fields or {}
    kinds = {name: kinds[name] for name in fields if kinds and name in kinds}
    colours = [get_palette_colour(index) for index in colour_indices]
    overlay = Overlay(pixels, boxes, colours, skeleton=skeleton, min_point_score=min_point_score, enlarge=enlarge)
    outlines = None
    if shape_field := find_geometry(kinds):
        name, geometry = shape_field
        outlines = geometry.outlines(fields[name])
    for row in reversed(range(len(boxes))):
        caption = get_renderable_name(captions[row], colour_indices[row])
        overlay.draw_object(row, caption, None if outlines is None else outlines[row])
    # The landmarks come first, so that their colours do not depend on the other fields.
    for name in sorted(kinds, key=lambda name: name != LANDMARKS):
        get_field_type(kinds[name]).draw(overlay, name, fields[name])
    return overlay.image


def get_palette_colour(index: int) -> Colour:
    """Return a bright RGB colour for `index`, whose hue is far from those of the neighbouring indices."""
    red, green, blue = colorsys.hsv_to_rgb((0.13 + index * _GOLDEN_RATIO) % 1, 0.7, 1)
    return round(255 * red), round(255 * green), round(255 * blue)


def encode_jpeg(image: Image.Image) -> bytes:
    """Encode `image` as JPEG. One that exceeds the format's largest side is shrunk to fit."""
    if max(image.size) > _MAX_JPEG_SIDE:
        image = shrink_image(image, _MAX_JPEG_SIDE)
    buffer = BytesIO()
    image.save(buffer, "JPEG", quality=92, subsampling=0)  # Chroma subsampling would blur thin lines.
    return buffer.getvalue()
