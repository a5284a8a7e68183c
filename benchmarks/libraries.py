"""Compare what muntin uses with the alternatives: hotcoco with pycocotools, and its truncated backbone with timm's.

python benchmarks/libraries.py MODEL.onnx TEST.json
"""

import json
import sys
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import muntin  # isort: skip  # It disables onnxruntime's telemetry.
import hotcoco
import timm
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch.utils.flop_counter import FlopCounterMode

from muntin.model.stages import IMAGE_LEVEL
from muntin_plugins.features.timm import Timm
from racing import time_interleaved
from scoring import build_coco_results


def compare_evaluators(model_path: Path, labels_path: Path) -> None:
    """Print the time that hotcoco and pycocotools take to evaluate the model's detections on a COCO file."""
    model = muntin.load(model_path)
    coco = json.loads(labels_path.read_text())
    detections_by_image = {
        image["id"]: model(labels_path.parent / image["file_name"], min_score=0.001).to_json()
        for image in coco["images"]
    }
    results = build_coco_results(detections_by_image, coco["categories"])

    def evaluate_results(dataset_class: type, evaluator_class: type) -> None:
        with redirect_stdout(StringIO()):
            ground_truth = dataset_class(str(labels_path))
            evaluator = evaluator_class(ground_truth, ground_truth.loadRes(results), "bbox")
            evaluator.evaluate()
            evaluator.accumulate()

    functions = {
        "hotcoco": lambda: evaluate_results(hotcoco.COCO, hotcoco.COCOeval),
        "pycocotools": lambda: evaluate_results(COCO, COCOeval),
    }
    print(f"Milliseconds for {len(results)} detections:", time_interleaved(functions, round_count=3))


def compare_backbones(name: str = "mobilenetv4_conv_small") -> None:
    """Print the weights and multiplications at 384x384 of the backbone `name`, as muntin and timm truncate it."""
    image = torch.zeros(1, 3, 384, 384)
    for stride, level_count in [(16, 4), (32, 5)]:
        backbones = {
            "muntin": Timm([IMAGE_LEVEL], name=name, max_stride=stride).body,
            "timm": timm.create_model(name, features_only=True, out_indices=range(level_count)),
        }
        for library, backbone in backbones.items():
            with FlopCounterMode(display=False) as counter:
                backbone.eval()(image)
            weight_count = sum(parameter.numel() for parameter in backbone.parameters())
            multiplication_count = counter.get_total_flops() / 2
            print(
                f"To stride {stride}, {library}: {weight_count / 1e6:.2f} M weights, "
                f"{multiplication_count / 1e6:.0f} M multiplies"
            )


if __name__ == "__main__":
    compare_evaluators(Path(sys.argv[1]), Path(sys.argv[2]))
    compare_backbones()
