"""A generated data set of discs and squares with two landmarks each."""

import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from support.files import write_json

BLOB_CLASSES = ["disc", "鱼"]
BLOB_POINTS = ["left", "right"]


def draw_blob_image(objects, size=(128, 96), seed=0):
    """Draw `objects`, each (label, x, y, radius), on grey noise from `seed`, and return a PIL image of `size`.

    Label 0 is a red disc and label 1 a blue square. Each has a white dot on the left and a black one on the right.
    """
    width, height = size
    image = Image.fromarray(np.random.default_rng(seed).integers(90, 110, (height, width, 3), dtype=np.uint8))
    draw = ImageDraw.Draw(image)
    for label, x, y, radius in objects:
        box = (x - radius, y - radius, x + radius - 1, y + radius - 1)
        if label:
            draw.rectangle(box, (40, 90, 240))
        else:
            draw.ellipse(box, (230, 60, 40))
        for (point_x, point_y), colour in zip(compute_blob_points(x, y, radius), ["white", "black"], strict=True):
            draw.rectangle((point_x - 2, point_y - 2, point_x + 1, point_y + 1), colour)
    return image


def compute_blob_points(x, y, radius):
    """Return the left and the right landmark of the blob of `radius` that is centred at (`x`, `y`)."""
    return [(x - 2 * radius // 3, y), (x + 2 * radius // 3, y)]


def write_blobs(directory, image_count, seed=0):
    """Write `image_count` images of 128x96 and their COCO file to `directory`, and return the path of that file.

    Image `index` is `{index}.png`, and has `index % 3` blobs, at most one in its left and one in its right half.
    """
    rng = np.random.default_rng(seed)
    images, annotations = [], []
    for index in range(image_count):
        halves = rng.permutation(2)[: index % 3]
        objects = [rng.integers([0, 20 + 64 * half, 20, 12], [2, 44 + 64 * half, 76, 20]).tolist() for half in halves]
        draw_blob_image(objects, seed=1000 * seed + index).save(directory / f"{index}.png")
        images.append({"id": index, "file_name": f"{index}.png", "width": 128, "height": 96})
        for label, x, y, radius in objects:
            keypoints = [value for point in compute_blob_points(x, y, radius) for value in (*point, 2)]
            box = [x - radius, y - radius, 2 * radius, 2 * radius]
            annotation = {"image_id": index, "category_id": label, "bbox": box, "keypoints": keypoints}
            annotations.append(annotation | {"id": len(annotations) + 1, "area": 4 * radius**2, "iscrowd": 0})
    categories = [{"id": label, "name": name, "keypoints": BLOB_POINTS} for label, name in enumerate(BLOB_CLASSES)]
    return write_json(directory / "labels.json", images=images, annotations=annotations, categories=categories)


def read_split_indices(run):
    """Return the indices of the blob images that `run` trained on and validated on, as a list of two sets."""
    paths_by_split = json.loads(run.split_path.read_text())
    return [{int(Path(path).stem) for path in paths_by_split[name]} for name in ("train", "val")]


def get_plan_indices(plan):
    """Return the indices of the blob images that `plan` trains on and validates on, as a list of two sets."""
    return [{int(image.path.stem) for image in dataset.images} for dataset in (plan.training, plan.validation)]
