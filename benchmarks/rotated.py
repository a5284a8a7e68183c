"""Compare the preset `rotated` with YOLOv5nu under Ultralytics' OBB head, on a YOLO OBB set with train and valid.

    python benchmarks/rotated.py peer SET --weights FILE --epochs 15
    python benchmarks/rotated.py muntin SET --seconds 100 --out RUN

Both are scored on `valid` by pycocotools, with shapely's overlaps. muntin is given only `train`. Any other option goes
to `muntin train`.
"""

import argparse
import json
import shutil
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from ruamel.yaml import YAML
from shapely import Geometry, Polygon, make_valid

import peer
from muntin.runs.directory import RunDirectory
from racing import MUNTIN_COMMAND
from scoring import predict_images

INPUT_SIZE = 320

type ObjectsByImage = list[list[tuple]]
"""For each image, its (label, corners) objects or its (label, corners, score) detections."""


class PolygonEvaluator(COCOeval):
    """COCO's evaluator with the IoU of each annotation's "shape", a shapely geometry, in place of its box's."""

    def computeIoU(self, image_id: int, category_id: int) -> np.ndarray | list:
        """Return the [detections, objects] IoUs of one image and class, with the detections by descending score."""
        annotations = self._gts[image_id, category_id]
        detections = sorted(self._dts[image_id, category_id], key=lambda detection: -detection["score"])
        ious = []
        for detection in detections[: self.params.maxDets[-1]]:
            ious.append([compute_iou(detection["shape"], annotation["shape"]) for annotation in annotations])
        return np.array(ious) if np.size(ious) else []


def compute_iou(first_shape: Geometry, second_shape: Geometry) -> float:
    intersection_area = first_shape.intersection(second_shape).area
    union_area = first_shape.area + second_shape.area - intersection_area
    return intersection_area / (union_area or 1)


def build_coco_dataset(objects_by_image: ObjectsByImage) -> COCO:
    """Index `objects_by_image` for `PolygonEvaluator`. An object without a score gets 1."""
    annotations = []
    for image_id, objects in enumerate(objects_by_image):
        for label, corners, *scores in objects:
            shape = make_valid(Polygon(corners))
            annotation = {
                "id": len(annotations) + 1,
                "image_id": image_id,
                "category_id": label,
                "score": scores[0] if scores else 1,
                "iscrowd": 0,
                "shape": shape,
                "area": shape.area,
            }
            annotations.append(annotation)
    labels = {annotation["category_id"] for annotation in annotations}
    coco = COCO()
    coco.dataset = {
        "annotations": annotations,
        "images": [{"id": image_id} for image_id in range(len(objects_by_image))],
        "categories": [{"id": label} for label in labels],
    }
    coco.createIndex()
    return coco


def compute_rotated_ap(ground_truth: ObjectsByImage, predictions: ObjectsByImage) -> list[float]:
    """Return COCO's twelve summary metrics, starting with AP and AP50, with the IoU of the polygons."""
    with redirect_stdout(sys.stderr):
        evaluator = PolygonEvaluator(build_coco_dataset(ground_truth), build_coco_dataset(predictions), "bbox")
        evaluator.evaluate()
        evaluator.accumulate()
        evaluator.summarize()
    return evaluator.stats.tolist()


def read_objects(image_path: Path) -> list[tuple]:
    """Return the label and the [4, 2] corners in pixels of each object in the YOLO OBB file of `image_path`."""
    labels_path = image_path.parents[1] / "labels" / f"{image_path.stem}.txt"
    with Image.open(image_path) as image:
        image_size = image.size
    objects = []
    for line in labels_path.read_text().splitlines():
        label, *coordinates = line.split()
        objects.append((int(label), np.array(coordinates, float).reshape(-1, 2) * image_size))
    return objects


def run_peer(
    train_directory: Path, image_paths: list[Path], class_names: list[str], weights_path: Path, epoch_count: int
) -> tuple[float, ObjectsByImage]:
    """Train the peer from `weights_path`, and return its training seconds and its detections in `image_paths`."""
    with TemporaryDirectory() as directory, redirect_stdout(sys.stderr):
        shutil.copytree(train_directory, Path(directory, "train"))  # The peer writes a cache beside the labels.
        config = {"path": directory, "train": "train/images", "val": "train/images", "names": class_names}
        config_path = Path(directory, "data.yaml")
        config_path.write_text(json.dumps(config))
        model = peer.build_model(Path(directory), "OBB", ["nc", 1])
        peer.load_backbone_and_neck(model, weights_path)
        seconds = sum(peer.train_model(model, config_path, INPUT_SIZE, epoch_count, last_epoch=epoch_count))
        model.model = model.trainer.ema.ema
        predictions = []
        for path in image_paths:
            boxes = model.predict(path, imgsz=INPUT_SIZE, conf=0.001, device="cpu")[0].obb
            detections = zip(boxes.cls.int().tolist(), boxes.xyxyxyxy.tolist(), boxes.conf.tolist(), strict=True)
            predictions.append(list(detections))
    return seconds, predictions


def run_muntin(
    train_directory: Path,
    image_paths: list[Path],
    class_names: list[str],
    seconds: float,
    run: RunDirectory,
    train_arguments: list[str],
) -> ObjectsByImage:
    """Train the preset `rotated` for `seconds` into `run`, and return its detections in `image_paths`."""
    command = [*MUNTIN_COMMAND, "train", train_directory, "-p", "rotated", "--minutes", str(seconds / 60)]
    command += ["--out", run.directory, "--overwrite", *train_arguments]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    predictions = []
    for records in predict_images(run.model, image_paths):
        detections = [(class_names.index(record["label"]), record["corners"], record["score"]) for record in records]
        predictions.append(detections)
    return predictions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("who", choices=["peer", "muntin"])
    parser.add_argument("set", type=Path)
    parser.add_argument("--weights", type=Path)
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--out", type=Path)
    options, train_arguments = parser.parse_known_args()
    train_directory = options.set / "train"
    image_paths = sorted(options.set.glob("valid/images/*"))
    class_names = list(YAML().load(options.set / "data.yaml")["names"])
    if options.who == "peer":
        seconds, predictions = run_peer(train_directory, image_paths, class_names, options.weights, options.epochs)
    else:
        seconds = options.seconds
        run = RunDirectory(options.out)
        predictions = run_muntin(train_directory, image_paths, class_names, seconds, run, train_arguments)
    ap, ap50, *_ = compute_rotated_ap([read_objects(path) for path in image_paths], predictions)
    record = {"who": options.who, "set": options.set.name, "threads": peer.THREAD_COUNT}
    record |= {"seconds": round(seconds), "AP": round(ap, 3), "AP50": round(ap50, 3)}
    print(json.dumps(record))


if __name__ == "__main__":
    main()
