"""Writing the labelled images that a plugin generates for `muntin demo`."""

import json
from pathlib import Path

from PIL import Image

from muntin.config.registry import Registry
from muntin.data.coco import CocoBuilder, encode_coco_boxes
from muntin.io.files import open_atomically, write_atomically
from muntin.utils.errors import MissingPluginError


def write_demo_scenes(output_directory: Path, count: int, seed: int) -> Path:
    """Write `count` scenes, generated from `seed`, as PNG files in `output_directory`. Return their COCO file."""
    demo_data = Registry().hooks.muntin_demo_data(count=count, seed=seed)
    if demo_data is None:
        raise MissingPluginError("No plugin implements `muntin_demo_data`. Reinstall muntin.", name="muntin_demo_data")
    task, samples = demo_data
    builder = CocoBuilder()
    for label, name in enumerate(task.classes):
        builder.add_category(label + 1, name)
    for image_id, sample in enumerate(samples):
        file_name = f"scene-{image_id:03}.png"
        with open_atomically(output_directory / file_name) as file:
            Image.fromarray(sample.pixels).save(file, "PNG", compress_level=1)
        builder.add_image(image_id, file_name, sample.size)
        boxes = encode_coco_boxes(sample.objects.boxes).tolist()
        for label, box in zip(sample.objects.labels.tolist(), boxes, strict=True):
            builder.add_annotation(image_id, label + 1, box)
    labels_path = output_directory / "labels.json"
    write_atomically(labels_path, json.dumps(builder.to_dict()).encode())
    return labels_path
