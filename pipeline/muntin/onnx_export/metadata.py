"""The metadata that an exported file carries about its detector."""

from datetime import date
from importlib.metadata import version
from typing import Any

import torch

from muntin.config.pipeline import ConfigKey, Pipeline
from muntin.inference.metadata import METADATA_FORMAT, Metadata, Resizing
from muntin.io.files import remove_paths
from muntin.model import Tiling, Window
from muntin.model.defaults import prefix_settings
from muntin.model.detector import Detector
from muntin.structures.task import LANDMARKS, Remedy


def build_metadata(detector: Detector, pipeline: Pipeline) -> Metadata:
    """Describe `detector` and its `pipeline`, without paths and without anything that validation measures."""
    task = detector.task
    has_landmarks = LANDMARKS in detector.output_names
    return Metadata(
        format=METADATA_FORMAT,
        classes=task.classes,
        points=task.points if has_landmarks else (),
        fields=detector.network.fields,
        range_16_bit=task.range_16_bit,
        has_16_bit_mapping=task.has_16_bit_mapping,
        bands=task.bands,
        model=remove_paths(pipeline.model.model_dump()),
        predict=remove_paths(pipeline.predict.model_dump()),
        class_ids=task.class_ids,
        most_objects=task.most_objects,
        max_pixels=detector.window.max_pixels,
        resizing=_describe_resizing(detector.window),
        remedies=_collect_remedies(detector),
        skeleton=task.skeleton if has_landmarks else (),
        date=date.today().isoformat(),
        version=version("muntin"),
        starting_weights=detector.network.get_weight_origins(),
    )


def _describe_resizing(window: Window) -> Resizing:
    """Infer whether `window` resizes by a factor or to a size, from its plans for two images of different sizes."""

    def compute_largest_width(image_side: int) -> int:
        return max(int(canvas.scaled_size[0]) for canvas in window(torch.full((2,), image_side)))

    is_tiled = isinstance(window, Tiling)
    width = compute_largest_width(2000)
    if width > 1.5 * compute_largest_width(1000):
        return Resizing(scale=width / 2000, tiled=is_tiled)
    return Resizing(long_side=width, tiled=is_tiled)


def _collect_remedies(detector: Detector) -> dict[str, Remedy]:
    """Return the stages' advice for each problem. It is stored, so that a report needs neither torch nor plugins."""
    network = detector.network
    stages: dict[ConfigKey, Any] = {
        ("predict", "window"): detector.window,
        ("predict", "select"): detector.select,
        ("model", "anchors"): network.anchors,
    }
    for slot in ("features", "heads"):
        for index, stage in enumerate(getattr(network, slot)):
            stages["model", slot, index] = stage
    remedies = {}
    for key, stage in stages.items():
        for problem, (action, settings) in stage.remedies().items():
            remedies[problem] = Remedy(action, remove_paths(prefix_settings(key, settings)))
    return remedies
