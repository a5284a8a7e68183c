"""The built-in stages and presets, which muntin finds through the same entry point as any other plugin."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from muntin import hookimpl
from muntin.data import Sample, Task
from muntin_plugins.defaults import (
    muntin_better_preset,
    muntin_default_preset,
    muntin_defaults,
    muntin_faster_preset,
    muntin_suggest,
)

__all__ = [
    "muntin_better_preset",
    "muntin_default_preset",
    "muntin_defaults",
    "muntin_demo_data",
    "muntin_describe_unsupported_format",
    "muntin_faster_preset",
    "muntin_migrate_run_pipeline",
    "muntin_presets",
    "muntin_stages",
    "muntin_suggest",
]


@hookimpl
def muntin_stages() -> dict[str, dict[str, str]]:
    """Return each built-in stage by kind and name, as a "module:Class" string, so that listing them needs no torch."""
    return {
        "features": {
            "overfeat": "muntin_plugins.features.overfeat:Overfeat",
            "timm": "muntin_plugins.features.timm:Timm",
            "onnx": "muntin_plugins.features.onnx_detector:OnnxDetector",
            "pyramid": "muntin_plugins.features.pyramid:Pyramid",
            "pool": "muntin_plugins.features.pool:Pool",
        },
        "anchors": {
            "multibox": "muntin_plugins.anchors.multibox:Multibox",
            "grid": "muntin_plugins.anchors.grid:Grid",
            "window": "muntin_plugins.anchors.window:WindowAnchors",
            "image": "muntin_plugins.anchors.image:ImageAnchor",
        },
        "head": {
            "classify_localize": "muntin_plugins.heads.classify_localize:ClassifyLocalize",
            "yolox": "muntin_plugins.heads.yolox:Yolox",
            "landmark": "muntin_plugins.heads.landmark:Landmark",
            "rotated_box": "muntin_plugins.rotated.head:RotatedHead",
        },
        "dataset": {
            "coco": "muntin_plugins.datasets.coco:CocoReader",
            "yolo": "muntin_plugins.datasets.yolo:YoloReader",
            "cvat": "muntin_plugins.datasets.cvat:CvatReader",
            "label_studio": "muntin_plugins.datasets.label_studio:LabelStudioReader",
            "labelme": "muntin_plugins.datasets.labelme:LabelMeReader",
            "deeplabcut": "muntin_plugins.datasets.deeplabcut:DeepLabCutReader",
            "voc": "muntin_plugins.datasets.voc:VocReader",
            "csv": "muntin_plugins.datasets.box_table:CsvReader",
            "dota": "muntin_plugins.datasets.dota:DotaReader",
            "sleap": "muntin_plugins.datasets.sleap:SleapReader",
            "jsonl": "muntin_plugins.datasets.json_lines:JsonLinesReader",
        },
        "augment": {
            "affine": "muntin_plugins.augment.affine:Affine",
            "flip": "muntin_plugins.augment.flip:Flip",
            "colour": "muntin_plugins.augment.colour:Colour",
            "mosaic": "muntin_plugins.augment.mosaic:Mosaic",
            "mixup": "muntin_plugins.augment.mixup:Mixup",
            "crops": "muntin_plugins.augment.crops:Crops",
        },
        "assigner": {
            "iou": "muntin_plugins.assigners.iou:Iou",
            "task_aligned": "muntin_plugins.assigners.task_aligned:TaskAligned",
            "rotated_task_aligned": "muntin_plugins.rotated.assigner:RotatedTaskAligned",
        },
        "optimiser": {
            "muon": "muntin_plugins.optimisers.muon:MuonWithAdamW",
            "adamw": "muntin_plugins.optimisers.adamw:AdamW",
        },
        "window": {
            "whole": "muntin_plugins.windows.whole:Whole",
            "naive": "muntin_plugins.windows.naive:Naive",
            "convolutional": "muntin_plugins.windows.convolutional:Convolutional",
            "tiled": "muntin_plugins.windows.tiled:Tiled",
        },
        "select": {
            "nms": "muntin_plugins.select.nms:Nms",
            "best": "muntin_plugins.select.best:Best",
            "rotated_nms": "muntin_plugins.rotated.nms:RotatedNms",
        },
        "writer": {
            "coco": "muntin_plugins.writers.coco:CocoWriter",
            "yolo": "muntin_plugins.writers.yolo:YoloWriter",
            "yolo_obb": "muntin_plugins.writers.yolo:YoloObbWriter",
            "voc": "muntin_plugins.writers.voc:VocWriter",
            "cvat": "muntin_plugins.writers.cvat:CvatWriter",
            "jsonl": "muntin_plugins.writers.tables:JsonLinesWriter",
            "csv": "muntin_plugins.writers.tables:CsvWriter",
            "deeplabcut": "muntin_plugins.writers.deeplabcut:DeepLabCutWriter",
            "deeplabcut_h5": "muntin_plugins.writers.deeplabcut:DeepLabCutH5Writer",
            "sleap": "muntin_plugins.writers.sleap:SleapWriter",
            "label_studio": "muntin_plugins.writers.label_studio:LabelStudioWriter",
        },
        "geometry": {"rotated_box": "muntin_plugins.rotated.geometry:RotatedBox"},
    }


@hookimpl
def muntin_presets() -> dict[str, Path]:
    """Return the path of each built-in preset, by name."""
    return {path.stem: path for path in Path(__file__).with_name("presets").glob("*.yaml")}


@hookimpl
def muntin_describe_unsupported_format(path: Path) -> str | None:
    """Name the format of the labels at `path`, which no reader recognises, and say how to convert them."""
    from muntin_plugins.unsupported_formats import describe_unsupported_format

    return describe_unsupported_format(path)


@hookimpl
def muntin_demo_data(count: int, seed: int) -> tuple[Task, Iterable[Sample]]:
    """Generate `count` labelled street scenes from `seed`, for `muntin demo`."""
    from muntin_plugins.street_scenes import generate_street_scenes

    return generate_street_scenes(count, seed)


@hookimpl
def muntin_migrate_run_pipeline(values: dict[str, Any], stored_format: int) -> None:
    """Update in place the built-in stages' settings in `values`, a run's pipeline of the earlier `stored_format`."""
    from muntin_plugins.migration import migrate_run_pipeline

    migrate_run_pipeline(values, stored_format)
