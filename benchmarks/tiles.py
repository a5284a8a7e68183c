"""Measure the tiled window.

python benchmarks/tiles.py mosaic RUN TEST.json    AP on mosaics of the test images, and on the separate images
python benchmarks/tiles.py defects DIRECTORY       train on 200 generated 20-megapixel images, and score on 20 more
python benchmarks/tiles.py race MODEL IMAGE        time a tiled model beside SAHI driving YOLO26n, at 4000x3000
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from PIL import Image

import muntin
from interfaces import measure_peak_megabytes
from muntin.runs.directory import RunDirectory
from racing import MUNTIN_COMMAND, export_peer, import_ultralytics, time_interleaved
from scoring import score_model
from training import train_and_score

MOSAIC_SIDE = 3
"""The images in a row or a column. More would exceed the 100 objects a class that COCO's AP counts in an image."""
DEFECT_IMAGE_SIZE = (5472, 3648)

type AnnotatedImage = tuple[str, list[dict]]
"""A file name, and its COCO annotations, each with at least "category_id" and "bbox"."""


def write_coco(path: Path, categories: list[dict], annotated_images: list[AnnotatedImage]) -> Path:
    """Write `annotated_images` as a COCO file at `path`, with new image and annotation ids. Return `path`."""
    images = []
    annotations = []
    for image_id, (file_name, image_annotations) in enumerate(annotated_images):
        images.append({"id": image_id, "file_name": file_name})
        for annotation in image_annotations:
            _, _, width, height = annotation["bbox"]
            fields = {"image_id": image_id, "id": len(annotations) + 1, "area": width * height, "iscrowd": 0}
            annotations.append(annotation | fields)
    path.write_text(json.dumps({"images": images, "categories": categories, "annotations": annotations}))
    return path


def write_mosaic(path: Path, images: list[dict], coco: dict, image_directory: Path) -> AnnotatedImage:
    """Write a mosaic of `images`, which are among those of `coco`, and return its name and shifted annotations.

    The images of a row are adjacent, so the seams between tiles can fall anywhere in them.
    """
    cell_size = max(max(image["width"], image["height"]) for image in coco["images"])
    canvas = Image.new("RGB", (MOSAIC_SIDE * cell_size, MOSAIC_SIDE * cell_size), "grey")
    annotations = []
    for index, image in enumerate(images):
        row, column = divmod(index, MOSAIC_SIDE)
        if column == 0:
            left = 0
        top = row * cell_size
        canvas.paste(Image.open(image_directory / image["file_name"]), (left, top))
        for annotation in coco["annotations"]:
            if annotation["image_id"] == image["id"]:
                annotations.append(annotation | {"bbox": np.add(annotation["bbox"], [left, top, 0, 0]).tolist()})
        left += image["width"]
    canvas.save(path, compress_level=1)
    return path.name, annotations


def benchmark_mosaics(run_directory: Path, labels_path: Path, directory: Path) -> None:
    """Print the run's AP on the images of `labels_path`, and with tiles on mosaics that are written to `directory`."""
    coco = json.loads(labels_path.read_text())
    images_per_mosaic = MOSAIC_SIDE**2
    order = np.random.default_rng(0).permutation(len(coco["images"]))
    mosaics = []
    for start in range(0, len(order), images_per_mosaic):
        images = [coco["images"][index] for index in order[start : start + images_per_mosaic]]
        mosaics.append(write_mosaic(directory / f"{start}.png", images, coco, labels_path.parent))
    mosaic_labels_path = write_coco(directory / "labels.json", coco["categories"], mosaics)
    tiled_model_path = directory / "tiled.onnx"
    settings = {"predict.max_detections": 300 * images_per_mosaic}
    muntin.export(run_directory, out=tiled_model_path, window="tiled", set=settings)
    print("separate:", score_model(RunDirectory(run_directory).model, labels_path))
    print("tiled:", score_model(tiled_model_path, mosaic_labels_path))


def write_defect_image(path: Path, seed: int, size: tuple[int, int] = DEFECT_IMAGE_SIZE) -> AnnotatedImage:
    """Write a JPEG of a stained, noisy surface with dark pits of about 10 pixels, and return its name and their boxes.

    It also has scratches, rings and bright dust, which are not labelled. `size` is its width and height.
    """
    rng = np.random.default_rng(seed)
    pixels = cv2.resize(rng.integers(120, 190, (12, 18), np.uint8), size, interpolation=cv2.INTER_CUBIC)

    def sample_positions(count: int) -> list[list[int]]:
        return rng.integers(10, np.subtract(size, 10), (count, 2)).tolist()

    for x, y in sample_positions(15):
        scratch_end = (x + int(rng.integers(30, 200)), y + int(rng.integers(-200, 200)))
        cv2.line(pixels, (x, y), scratch_end, color=70, thickness=3)
    for x, y in sample_positions(15):
        ring_radius = int(rng.integers(5, 9))
        cv2.circle(pixels, (x, y), ring_radius, color=70, thickness=2)
    for x, y in sample_positions(15):
        dust_radius = int(rng.integers(3, 7))
        cv2.circle(pixels, (x, y), dust_radius, color=235, thickness=cv2.FILLED)
    annotations = []
    for x, y in sample_positions(int(rng.integers(2, 6))):
        x_radius, y_radius = rng.integers(4, 6, 2).tolist()
        grey_level = int(rng.integers(50, 95))
        cv2.ellipse(pixels, (x, y), (x_radius, y_radius), 0, 0, 360, color=grey_level, thickness=cv2.FILLED)
        box = [x - x_radius, y - y_radius, 2 * x_radius + 1, 2 * y_radius + 1]
        annotations.append({"category_id": 1, "bbox": box})
    noise = rng.integers(0, 20, pixels.shape, np.uint8)
    cv2.imwrite(path, cv2.add(pixels, noise), [cv2.IMWRITE_JPEG_QUALITY, 80])
    return path.name, annotations


def benchmark_defects(output_directory: Path) -> None:
    """Train for a minute on generated defects. Print the metrics, and the memory to predict on 200 megapixels."""
    output_directory.mkdir(parents=True)
    with ThreadPoolExecutor(2) as pool:
        images = list(pool.map(lambda seed: write_defect_image(output_directory / f"{seed}.jpg", seed), range(220)))
    categories = [{"id": 1, "name": "pit"}]
    write_coco(output_directory / "train.json", categories, images[:200])
    write_coco(output_directory / "test.json", categories, images[200:])
    run = RunDirectory(output_directory / "run")
    print(train_and_score(output_directory, seconds=60, seed=0, run_directory=run.directory, train_arguments=[]))

    huge_image_path = output_directory / "huge.jpg"
    Image.new("RGB", (20_000, 10_000), "grey").save(huge_image_path)
    peak_memory = measure_peak_megabytes(*MUNTIN_COMMAND, "predict", run.model, huge_image_path)
    print(f"predicting on 200 megapixels, which are 600 MB as an array: {peak_memory:.0f} MB")


def compare_with_sahi(model_path: Path, image_path: Path, directory: Path) -> None:
    """Print the latency of a tiled model and of SAHI with the same tiles, on `image_path` repeated to 4000x3000."""
    model = muntin.load(model_path)
    window = model.metadata.predict["window"]
    tile_size = window["size"] or model.metadata.model["size"]
    scale = window["scale"] or model.metadata.model["scale"]
    image = Image.open(image_path).convert("RGB")
    pixels = np.tile(image, (3000 // image.height + 1, 4000 // image.width + 1, 1))[:3000, :4000].copy()
    import_ultralytics(directory)  # It must be configured before SAHI imports it.
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction

    peer = AutoDetectionModel.from_pretrained(
        "ultralytics",
        model_path=str(export_peer("yolo26n", tile_size, directory)),
        image_size=tile_size,
        category_mapping={str(index): str(index) for index in range(80)},
    )
    slice_size = round(tile_size / scale)
    functions = {
        "muntin": lambda: model(pixels),
        "SAHI": lambda: get_sliced_prediction(
            pixels,
            peer,
            slice_width=slice_size,
            slice_height=slice_size,
            overlap_width_ratio=window["overlap"],
            overlap_height_ratio=window["overlap"],
            perform_standard_pred=window["zoom_out"],
            verbose=0,
        ),
    }
    latencies = time_interleaved(functions, round_count=3)
    print(window, {name: round(milliseconds) for name, milliseconds in latencies.items()}, "ms")


def main(job: str, paths: list[Path]) -> None:
    with TemporaryDirectory() as directory:
        match job, paths:
            case "mosaic", [run_directory, labels_path]:
                benchmark_mosaics(run_directory, labels_path, Path(directory))
            case "defects", [output_directory]:
                benchmark_defects(output_directory)
            case "race", [model_path, image_path]:
                compare_with_sahi(model_path, image_path, Path(directory))
            case _:
                sys.exit(__doc__)


if __name__ == "__main__":
    main(sys.argv[1], [Path(argument) for argument in sys.argv[2:]])
