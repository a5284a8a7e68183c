"""Time or train the peer on this machine: Ultralytics fine-tuning YOLOv5nu.

    python benchmarks/peer.py TRAIN.json INPUT_SIZE
    python benchmarks/peer.py TRAIN.json INPUT_SIZE --epochs 30 --weights FILE --test TEST.json

The first prints the seconds of one epoch's training steps: the mean of the second and third, from random weights,
which cost the same as pretrained ones. The second trains from a .safetensors file of the pretrained backbone and neck,
and prints the test AP. `--device cuda` selects a GPU. Each runs in a separate process, because the peer changes torch's
global settings.
"""

import argparse
import json
import os
import shutil
import sys
import time
from collections import defaultdict
from contextlib import redirect_stdout, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from pycocotools.coco import COCO

from racing import import_ultralytics
from scoring import compute_box_ap

if TYPE_CHECKING:
    from ultralytics import YOLO

THREAD_COUNT = int(os.environ.get("OMP_NUM_THREADS", os.process_cpu_count()))


class StopTraining(Exception):
    """Raised by a callback to skip the peer's final validation, which is not timed."""


def format_yolo_row(annotation: dict, label: int, image: dict) -> str:
    """Return the YOLO line of the COCO `annotation` of `image`: `label`, the box, and any keypoints."""
    image_width = image["width"]
    image_height = image["height"]
    x, y, width, height = annotation["bbox"]
    centre = [(x + width / 2) / image_width, (y + height / 2) / image_height]
    size = [width / image_width, height / image_height]
    divisors = (image_width, image_height, 1)
    keypoints = [value / divisors[index % 3] for index, value in enumerate(annotation.get("keypoints", []))]
    return " ".join(map(str, [label, *centre, *size, *keypoints])) + "\n"


def write_yolo_dataset(labels_path: Path, output_directory: Path) -> Path:
    """Convert the COCO file `labels_path` to a YOLO dataset, and return the path of its data.yaml."""
    coco = json.loads(labels_path.read_text())
    category_ids = [category["id"] for category in coco["categories"]]
    annotations_by_image = defaultdict(list)
    for annotation in coco["annotations"]:
        annotations_by_image[annotation["image_id"]].append(annotation)
    (output_directory / "images").mkdir()
    (output_directory / "labels").mkdir()
    for image in coco["images"]:
        image_path = labels_path.parent / image["file_name"]
        # A link would be unsafe: the peer rewrites JPEG files that it considers corrupt.
        shutil.copyfile(image_path, output_directory / "images" / f"{image['id']}{image_path.suffix}")
        rows = [
            format_yolo_row(annotation, category_ids.index(annotation["category_id"]), image)
            for annotation in annotations_by_image[image["id"]]
        ]
        (output_directory / "labels" / f"{image['id']}.txt").write_text("".join(rows))

    config = {"path": str(output_directory), "train": "images", "val": "images", "names": list(map(str, category_ids))}
    point_count = len(coco["categories"][0].get("keypoints", []))
    if point_count:
        config |= {"kpt_shape": [point_count, 3], "flip_idx": list(range(point_count))}
    config_path = output_directory / "data.yaml"
    config_path.write_text(json.dumps(config))
    return config_path


def build_model(directory: Path, head_name: str, head_arguments: list, **settings: object) -> YOLO:
    """Build YOLOv5nu with random weights and the Ultralytics head `head_name`.

    Its YAML file, which also gets the keys of `settings`, is written to `directory`.
    """
    ultralytics = import_ultralytics(directory)
    from ultralytics.nn.tasks import yaml_model_load

    # Without this file, the peer downloads a font even though plots are disabled.
    (ultralytics.utils.USER_CONFIG_DIR / "Arial.ttf").touch()
    architecture = yaml_model_load("yolov5n.yaml") | settings
    architecture["head"][-1][2:] = [head_name, head_arguments]
    architecture["scales"] = {"n": architecture["scales"]["n"]}
    architecture_path = directory / "peer.yaml"
    architecture_path.write_text(json.dumps(architecture))
    return ultralytics.YOLO(architecture_path)


def build_model_for_dataset(config_path: Path) -> YOLO:
    """Build the peer with a pose head if the data.yaml at `config_path` has keypoints, and else a detection head."""
    config = json.loads(config_path.read_text())
    if "kpt_shape" in config:
        return build_model(config_path.parent, "Pose", ["nc", "kpt_shape"], kpt_shape=config["kpt_shape"])
    return build_model(config_path.parent, "Detect", ["nc"])


def load_backbone_and_neck(model: YOLO, weights_path: Path) -> None:
    from safetensors.torch import load_file

    unexpected_keys = model.model.load_state_dict(load_file(weights_path), strict=False).unexpected_keys
    assert not unexpected_keys, unexpected_keys
    model.ckpt = {"model": model.model}  # Without a checkpoint, `model.train` reinitialises the weights.


def train_model(
    model: YOLO, config_path: Path, input_size: int, epoch_count: int, last_epoch: int, device: str = "cpu"
) -> list[float]:
    """Train `model` on a schedule of `epoch_count` epochs, stop after `last_epoch`, and return each epoch's seconds."""
    import torch
    from ultralytics.engine import trainer

    trainer.check_amp = lambda *_: device != "cpu"  # The original downloads a model to test mixed precision on.
    start_times = []
    epoch_seconds = []

    def start_epoch(_: object) -> None:
        torch.set_num_threads(THREAD_COUNT)  # By default the peer leaves one core unused.
        start_times.append(time.perf_counter())

    def end_epoch(_: object) -> None:
        epoch_seconds.append(time.perf_counter() - start_times[-1])
        if len(epoch_seconds) == last_epoch:
            raise StopTraining

    model.add_callback("on_train_epoch_start", start_epoch)
    model.add_callback("on_train_epoch_end", end_epoch)
    options = {"imgsz": input_size, "batch": 8, "nbs": 8, "cache": "ram", "device": device, "epochs": epoch_count}
    with suppress(StopTraining):
        model.train(data=config_path, project=config_path.parent, val=False, plots=False, save=False, **options)
    return epoch_seconds


def evaluate_model(model: YOLO, labels_path: Path, input_size: int, device: str) -> dict[str, float]:
    """Return the AP and AP50 of the EMA weights of `model` on a COCO file, at the peer's validation thresholds."""
    model.model = model.trainer.ema.ema
    ground_truth = COCO(labels_path)
    class_names = [category["name"] for category in ground_truth.dataset["categories"]]
    detections_by_image = {}
    for image_id, image in ground_truth.imgs.items():
        (result,) = model.predict(labels_path.parent / image["file_name"], imgsz=input_size, conf=0.001, device=device)
        detections_by_image[image_id] = [
            {"label": class_names[int(label)], "score": confidence, "box": box}
            for *box, confidence, label in result.boxes.data.tolist()
        ]
    return compute_box_ap(ground_truth, detections_by_image)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("labels", type=Path)
    parser.add_argument("input_size", type=int)
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--weights", type=Path)
    parser.add_argument("--test", type=Path)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    if bool(options.weights) != bool(options.test):
        parser.error("--weights and --test must be given together")
    with TemporaryDirectory() as directory, redirect_stdout(sys.stderr):
        config_path = write_yolo_dataset(options.labels, Path(directory))
        model = build_model_for_dataset(config_path)
        if options.weights:
            load_backbone_and_neck(model, options.weights)
        last_epoch = options.epochs if options.test else 3
        epoch_seconds = train_model(model, config_path, options.input_size, options.epochs, last_epoch, options.device)
        if options.test:
            result = evaluate_model(model, options.test, options.input_size, options.device)
            result |= {"seconds": sum(epoch_seconds), "threads": THREAD_COUNT}
        else:
            result = sum(epoch_seconds[1:]) / 2
    print(json.dumps(result))


if __name__ == "__main__":
    main()
