"""Generate thin parts that touch, at every angle, as a YOLO OBB dataset.

python benchmarks/parts.py OUT
"""

import json
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw
from shapely import Polygon

IMAGE_SIZE = 320
SUPERSAMPLING = 3
CLASS_NAMES = ["rod", "screw"]


class Rectangle(NamedTuple):
    """A rotated rectangle: one corner and the two edges from it, each as x + iy in pixels."""

    origin: complex
    long_edge: complex
    short_edge: complex

    def compute_points(self, long_fractions: list[float], short_fractions: list[float]) -> np.ndarray:
        """Return the [n, 2] points that lie at these fractions of the long and the short edge."""
        points = self.origin + self.long_edge * np.array(long_fractions) + self.short_edge * np.array(short_fractions)
        return points.view(float).reshape(-1, 2)


def generate_scene(rng: np.random.Generator) -> tuple[Image.Image, list[tuple[int, np.ndarray]]]:
    """Return an image of groups of up to four adjacent parts, and the label and [4, 2] corners of each part."""
    background_colour = rng.uniform(40, 110, 3)
    background = rng.normal(background_colour, 12, (12, 12, 3)).clip(0, 255).astype(np.uint8)
    canvas_size = IMAGE_SIZE * SUPERSAMPLING
    canvas = Image.fromarray(background).resize((canvas_size, canvas_size), Image.Resampling.BICUBIC)
    draw = ImageDraw.Draw(canvas)
    parts = []
    for _ in range(rng.integers(4, 10)):
        position = rng.uniform(30, IMAGE_SIZE - 30, 2) @ [1, 1j]
        direction = np.exp(1j * rng.uniform(0, 2 * np.pi))
        for _ in range(rng.integers(1, 5)):
            length = rng.uniform(45, 110)
            width = rng.uniform(7, 13)
            label = int(rng.integers(len(CLASS_NAMES)))
            origin = position + direction * (rng.uniform(-15, 15) - length / 2)
            rectangle = Rectangle(origin, direction * length, direction * 1j * width)
            position += rectangle.short_edge
            corners = rectangle.compute_points([0, 1, 1, 0], [0, 0, 1, 1])
            if is_vacant(corners, parts):
                parts.append((label, corners))
                draw_part(draw, rectangle, label, rng)
    pixels = np.asarray(canvas.reduce(SUPERSAMPLING)) + rng.normal(0, 5, (IMAGE_SIZE, IMAGE_SIZE, 3))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), parts


def is_vacant(corners: np.ndarray, parts: list[tuple[int, np.ndarray]]) -> bool:
    """Return whether the polygon `corners` is inside the image, and overlaps each of `parts` by under one pixel."""
    if not 0 < corners.min() < corners.max() < IMAGE_SIZE:
        return False
    polygon = Polygon(corners)
    return all(polygon.intersection(Polygon(part_corners)).area < 1 for _, part_corners in parts)


def draw_part(draw: ImageDraw.ImageDraw, rectangle: Rectangle, label: int, rng: np.random.Generator) -> None:
    """Draw a shaded cylinder of a random colour on the supersampled canvas. A screw also gets a thread."""
    colour = rng.uniform(150, 230) + rng.uniform(-20, 20, 3)
    for inset, brightness in [(0, 0.55), (0.15, 0.8), (0.35, 1)]:
        band = rectangle.compute_points([0, 1, 1, 0], [inset, inset, 1 - inset, 1 - inset]) * SUPERSAMPLING
        draw.polygon(band.ravel().tolist(), tuple((brightness * colour).astype(int)))
    if CLASS_NAMES[label] == "screw":
        for fraction in np.arange(0.2, 0.95, 5 / abs(rectangle.long_edge)):
            groove = rectangle.compute_points([fraction, fraction + 0.03], [0, 1]) * SUPERSAMPLING
            draw.line(groove.ravel().tolist(), tuple((0.45 * colour).astype(int)), SUPERSAMPLING)


def write_parts(output_directory: Path, train_count: int = 300, valid_count: int = 100) -> Path:
    """Write a dataset with these numbers of images to `output_directory`, and return that directory."""
    rng = np.random.default_rng(0)
    for split, image_count in [("train", train_count), ("valid", valid_count)]:
        split_directory = output_directory / split
        (split_directory / "images").mkdir(parents=True)
        (split_directory / "labels").mkdir()
        for index in range(image_count):
            image, parts = generate_scene(rng)
            image.save(split_directory / f"images/{index}.png")
            rows = []
            for label, corners in parts:
                coordinates = (corners / IMAGE_SIZE).round(6).ravel()
                rows.append(" ".join(map(str, [label, *coordinates])))
            (split_directory / f"labels/{index}.txt").write_text("\n".join(rows))
    config = {"train": "train/images", "val": "valid/images", "names": CLASS_NAMES}
    (output_directory / "data.yaml").write_text(json.dumps(config))
    return output_directory


if __name__ == "__main__":
    write_parts(Path(sys.argv[1]))
