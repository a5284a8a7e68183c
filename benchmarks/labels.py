"""Time the reading of labels, and `muntin check`.

    python benchmarks/labels.py DIRECTORY

It generates 100,000 small images with ten boxes each, as COCO and as YOLO. Each reader runs in a separate process.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from interfaces import bind_command
from racing import MUNTIN_COMMAND, time_interleaved

IMAGE_COUNT = 100_000
BOXES_PER_IMAGE = 10
CLASS_COUNT = 20
MEASUREMENT_TEMPLATE = """
import time
from pathlib import Path
{imports}
start_time = time.perf_counter()
image_count = len({expression})
peak_kilobytes = [line for line in open("/proc/self/status") if line.startswith("VmHWM")][0].split()[1]
print(f"{{image_count}} images in {{time.perf_counter() - start_time:.1f}} s and {{int(peak_kilobytes) / 1e6:.2f}} GB")
"""
READERS = {
    "muntin, COCO": (
        "from muntin_plugins.datasets.coco import CocoReader",
        "CocoReader().read(Path('coco.json')).images",
    ),
    "muntin, YOLO": (
        "from muntin_plugins.datasets.yolo import YoloReader",
        "YoloReader().read(Path('data.yaml')).images",
    ),
    "supervision, YOLO": (
        "import supervision",
        "supervision.DetectionDataset.from_yolo('images', 'labels', 'data.yaml')",
    ),
}
"""The imports of each reader, and the expression that reads the dataset in the working directory."""


def generate_dataset(directory: Path, image_count: int, image_size: tuple[int, int]) -> None:
    """Write random images and boxes to `directory`, as COCO and as YOLO. An existing `directory` is left as it is."""
    if directory.exists():
        return
    (directory / "images").mkdir(parents=True)
    (directory / "labels").mkdir()
    width, height = image_size
    rng = np.random.default_rng(0)
    images = []
    annotations = []
    for image_id in range(image_count):
        file_name = f"images/{image_id}.jpg"
        pixels = rng.integers(256, size=(8, 8, 3), dtype=np.uint8)
        Image.fromarray(pixels).resize(image_size).save(directory / file_name)
        images.append({"id": image_id, "file_name": file_name, "width": width, "height": height})

        labels = rng.integers(CLASS_COUNT, size=BOXES_PER_IMAGE).tolist()
        relative_boxes = rng.uniform(0.2, 0.4, (BOXES_PER_IMAGE, 4))
        yolo_rows = [
            f"{label} {x:.6f} {y:.6f} {box_width:.6f} {box_height:.6f}\n"
            for label, (x, y, box_width, box_height) in zip(labels, relative_boxes.tolist(), strict=True)
        ]
        (directory / f"labels/{image_id}.txt").write_text("".join(yolo_rows))
        pixel_boxes = (relative_boxes * (width, height, width, height)).round(2).tolist()
        for label, box in zip(labels, pixel_boxes, strict=True):
            annotation = {"id": len(annotations), "image_id": image_id, "category_id": label, "bbox": box}
            annotations.append(annotation | {"area": round(box[2] * box[3], 2), "iscrowd": 0})

    class_names = [f"class {label}" for label in range(CLASS_COUNT)]
    categories = [{"id": label, "name": name} for label, name in enumerate(class_names)]
    coco = {"images": images, "categories": categories, "annotations": annotations}
    (directory / "coco.json").write_text(json.dumps(coco))
    (directory / "data.yaml").write_text(json.dumps({"train": "images", "names": class_names}, indent=0))


def benchmark_readers(dataset_directory: Path) -> None:
    """Print the time and the peak memory with which each of `READERS` reads `dataset_directory`."""
    for name, (imports, expression) in READERS.items():
        code = MEASUREMENT_TEMPLATE.format(imports=imports, expression=expression)
        stdout = subprocess.check_output([sys.executable, "-c", code], cwd=dataset_directory, text=True)
        print(f"{name}:", stdout, end="", flush=True)


def benchmark_check(directory: Path) -> None:
    """Print the time of `muntin check` on two datasets, which are generated in `directory`."""
    functions = {}
    for image_count in (1000, 10_000):
        dataset_directory = directory / str(image_count)
        generate_dataset(dataset_directory, image_count, (640, 480))
        functions[image_count] = bind_command(*MUNTIN_COMMAND, "check", dataset_directory)
    for image_count, milliseconds in time_interleaved(functions, round_count=1).items():
        print(f"muntin check, {image_count} images of 640x480: {milliseconds / 1000:.1f} s")


def main(directory: Path) -> None:
    generate_dataset(directory / "large", IMAGE_COUNT, (32, 32))
    benchmark_readers(directory / "large")
    benchmark_check(directory)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
