"""Synthetic street scenes with pedestrians, cars and motorcycles, which `muntin demo` trains on.

The order of the random draws defines the scenes, so it must not change.
"""

from collections.abc import Callable, Iterator

import numpy as np
from PIL import Image, ImageDraw

from muntin.data import Objects, Sample, Task

_Colour = tuple[int, ...]
_PixelBox = tuple[int, int, int, int]
_DrawFunction = Callable[[ImageDraw.ImageDraw, _Colour], None]

_WIDTH = 160
_HEIGHT = 112
_LONG_SIDE_RANGE = (14, 28)  # What the demo preset's 14-pixel window covers at scales from 1 to 0.5.
_SPRITE_SIDE = 100  # Objects are drawn this large and then downscaled, which antialiases their edges.
_MIN_GAP = 4  # Between objects, in pixels.
_DARK_COLOUR = (25, 25, 30)


def generate_street_scenes(count: int, seed: int) -> tuple[Task, Iterator[Sample]]:
    """Return the task of the scenes, and `count` labelled ones. Each depends only on `seed` and its index."""
    samples = (_generate_scene(np.random.default_rng([seed, index])) for index in range(count))
    return Task(classes=tuple(_DRAW_FUNCTIONS)), samples


def _generate_scene(rng: np.random.Generator) -> Sample:
    """Paste up to seven objects that do not touch each other onto a street, and add pixel noise."""
    scene, kerb_y = _draw_street(rng)
    draw_functions = list(_DRAW_FUNCTIONS.values())
    boxes: list[_PixelBox] = []
    labels = []
    for _ in range(rng.integers(2, 8)):
        label = int(rng.integers(len(draw_functions)))
        sprite = _create_sprite(draw_functions[label], rng)
        x = int(rng.integers(8, _WIDTH - sprite.width - 8))
        y = int(rng.integers(kerb_y - sprite.height // 2, _HEIGHT - sprite.height - 6))
        box = (x, y, x + sprite.width, y + sprite.height)
        if not any(_is_too_close(box, placed_box) for placed_box in boxes):
            scene.paste(sprite, (x, y), sprite)
            boxes.append(box)
            labels.append(label)
    noisy_levels = np.asarray(scene) + rng.normal(0, 3, (_HEIGHT, _WIDTH, 3))
    objects = Objects(np.array(boxes, np.float32), np.array(labels, np.int64), np.zeros(len(labels), bool))
    return Sample(noisy_levels.clip(0, 255).astype(np.uint8), objects)


def _is_too_close(first: _PixelBox, second: _PixelBox) -> bool:
    """Test whether the boxes `first` and `second` are less than `_MIN_GAP` apart along both axes."""
    return all(
        first[axis] < second[axis + 2] + _MIN_GAP and second[axis] < first[axis + 2] + _MIN_GAP for axis in (0, 1)
    )


def _sample_colour(rng: np.random.Generator, low: int, high: int) -> _Colour:
    return tuple(rng.integers(low, high, 3).tolist())


def _draw_street(rng: np.random.Generator) -> tuple[Image.Image, int]:
    """Return a background of sky, buildings, pavement and road, and the y at which the buildings end."""
    kerb_y = int(rng.integers(34, 48))
    road_grey = int(rng.integers(105, 140))
    scene = Image.new("RGB", (_WIDTH, _HEIGHT), (165, 205, 235))
    draw = ImageDraw.Draw(scene)
    left = 0
    while left < _WIDTH:
        right = left + int(rng.integers(16, 36))
        top = int(rng.integers(2, kerb_y - 14))
        draw.rectangle((left, top, right, kerb_y), _sample_colour(rng, 130, 200))
        for x in range(left + 3, right - 3, 6):
            for y in range(top + 3, kerb_y - 6, 7):
                draw.rectangle((x, y, x + 2, y + 3), _sample_colour(rng, 70, 120))
        left = right + int(rng.integers(0, 6))
    draw.rectangle((0, kerb_y, _WIDTH, _HEIGHT), (road_grey, road_grey, road_grey + 5))
    draw.rectangle((0, kerb_y, _WIDTH, kerb_y + 8), (185, 180, 170))
    marking_y = (kerb_y + _HEIGHT) // 2 + 4
    for x in range(-int(rng.integers(20)), _WIDTH, 22):
        draw.rectangle((x, marking_y, x + 10, marking_y + 1), (235, 235, 225))
    return scene, kerb_y


def _create_sprite(draw_object: _DrawFunction, rng: np.random.Generator) -> Image.Image:
    """Return an RGBA image of what `draw_object` draws, in a random colour, direction and size."""
    channel_levels = np.array([rng.integers(190, 256), rng.integers(256), 30])
    colour = tuple(rng.permutation(channel_levels).tolist())
    sprite = Image.new("RGBA", (_SPRITE_SIDE, _SPRITE_SIDE))
    draw_object(ImageDraw.Draw(sprite), colour)
    sprite = sprite.crop(sprite.getbbox())
    if rng.random() < 0.5:
        sprite = sprite.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    scale = rng.uniform(*_LONG_SIDE_RANGE) / max(sprite.size)
    return sprite.resize((round(sprite.width * scale), round(sprite.height * scale)), Image.Resampling.LANCZOS)


def _draw_pedestrian(draw: ImageDraw.ImageDraw, colour: _Colour) -> None:
    draw.line((50, 55, 36, 99), _DARK_COLOUR, 12)
    draw.line((50, 55, 64, 99), _DARK_COLOUR, 12)
    draw.line((28, 58, 42, 26, 58, 26, 72, 58), colour, 9)
    draw.rounded_rectangle((37, 22, 63, 62), 6, colour)
    draw.ellipse((39, 0, 61, 22), (225, 180, 145))


def _draw_car(draw: ImageDraw.ImageDraw, colour: _Colour) -> None:
    draw.polygon((16, 22, 28, 0, 66, 0, 82, 22), colour)
    draw.polygon((25, 20, 32, 5, 63, 5, 73, 20), (205, 230, 245))
    draw.rounded_rectangle((0, 20, 99, 44), 7, colour)
    for x in (23, 77):
        draw.circle((x, 44), 11, _DARK_COLOUR)


def _draw_motorcycle(draw: ImageDraw.ImageDraw, colour: _Colour) -> None:
    for x in (18, 81):
        draw.circle((x, 64), 18, outline=_DARK_COLOUR, width=9)
    draw.polygon((14, 42, 74, 36, 81, 62, 58, 64, 36, 64), colour)
    draw.line((44, 46, 46, 18, 72, 34), _DARK_COLOUR, 12)
    draw.circle((50, 10), 10, (245, 245, 245))


_DRAW_FUNCTIONS = {"pedestrian": _draw_pedestrian, "car": _draw_car, "motorcycle": _draw_motorcycle}
