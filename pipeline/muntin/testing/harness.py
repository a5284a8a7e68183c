"""The small pipeline in which a stage that works on tensors is tested."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from muntin.config.document import PipelineDocument
from muntin.config.pipeline import STAGE_SLOTS, require_setting
from muntin.config.registry import Registry, StageEntry
from muntin.config.resolver import Override, PipelineResolver, find_pipeline, parse_overrides
from muntin.data import Sample
from muntin.data.stages import BaseStage
from muntin.model import (
    BACKGROUND,
    Assigner,
    Head,
    ImageMap,
    ImageMapHead,
    Matches,
    Network,
    Targets,
    box_centres,
    compute_iou,
)
from muntin.model.detector import Detector
from muntin.structures import BOXES, VISIBLE, Array, FieldType, get_field_types
from muntin.testing.case import StageCase, require_condition
from muntin.testing.scenes import SCENE_SIDE, generate_scene
from muntin.training.loader import collate_targets

MAX_DETECTIONS = 20
_STAGE_NAME = "under_test"
_SCENE_COUNT = 4
_FITTING_STEPS = 200
_FITTING_LR = 0.2
_PIXEL_TOLERANCE = 3.0
_VALUE_TOLERANCE = 0.1

Fields = dict[str, Array]


class StageHarness:
    """The test preset with the stage of `case` in its slot, built with seeded random weights.

    `head` is the network's last head, which is the stage itself if that is a head.
    """

    def __init__(self, case: StageCase) -> None:
        self.task = case.task
        resolver = _resolve_pipeline(case)
        self.pipeline = resolver.pipeline
        self._registry = resolver.registry
        torch.manual_seed(0)
        self.network = Network.assemble(self.pipeline.model, self.task, self._registry)
        self.network.requires_grad_()  # Nothing is pretrained, so nothing may stay frozen.
        last_head = self.network.heads[-1]
        assert isinstance(last_head, Head)
        self.head = last_head

    @cached_property
    def assigner(self) -> Assigner:
        """The pipeline's assigner."""
        stage = require_setting(self.pipeline.train.assigner, "train.assigner")
        return self._registry.build_stage("assigner", stage, Assigner, task=self.task)

    @cached_property
    def detector(self) -> Detector:
        """The network with the pipeline's window and selection."""
        return Detector.assemble(self.network, self.pipeline, self.task, self._registry)

    @cached_property
    def scenes(self) -> list[Sample]:
        """Four scenes, whose labels have the shapes in which `head` decodes them."""
        head_preds = torch.zeros(1, self.head.width)
        anchors = torch.tensor([[0.0, 0, 8, 8]])
        with torch.no_grad():
            decoded = self.head.decode(head_preds, anchors)
            if isinstance(self.head, ImageMapHead):
                images, _ = self.collate_scenes([generate_scene(self.task, index) for index in range(2)])
                image_map = self.select_image_map(self.network(images), 0)
                decoded |= self.decode_image_map(image_map, head_preds, anchors, anchors)
        value_shapes = {name: tuple(values.shape[1:]) for name, values in decoded.items()}
        return [generate_scene(self.task, index, value_shapes) for index in range(_SCENE_COUNT)]

    def collate_scenes(self, scenes: list[Sample]) -> tuple[Tensor, Targets]:
        """Return `scenes` as [B, 3, H, W] images, padded to a size that the network accepts, and their targets."""
        images = torch.from_numpy(np.stack([scene.pixels for scene in scenes])).permute(0, 3, 1, 2).float()
        right, bottom = (self.network.padded_size(torch.tensor([SCENE_SIDE, SCENE_SIDE])) - SCENE_SIDE).tolist()
        targets = collate_targets([scene.objects for scene in scenes], self.task)
        return torch.nn.functional.pad(images, (0, right, 0, bottom)), targets

    def assign_anchors(self, anchors: Tensor, boxes: Tensor, scores: Tensor, targets: Targets) -> Matches:
        """Call the assigner. Any geometry that it needs is derived from the predicted `boxes` and `targets.boxes`."""
        targets = replace(targets, fields=targets.fields | derive_geometries(targets.boxes, self.assigner))
        return self.assigner(anchors, boxes, scores, targets, **derive_geometries(boxes, self.assigner))

    def select_head_columns(self, preds: Tensor) -> Tensor:
        """Return the columns of the network's [..., D] `preds` that belong to `head`."""
        return preds[..., -self.head.width :]

    def select_image_map(self, outputs: tuple[Tensor, ...], image_index: int) -> ImageMap | None:
        """Return `head`'s map of the image at `image_index` from the network's `outputs`, or None if it has none."""
        if not isinstance(self.head, ImageMapHead):
            return None
        return self.head.locate_image_map(outputs[-1][image_index, None])

    def decode_image_map(
        self, image_map: ImageMap | None, head_preds: Tensor, anchors: Tensor, boxes: Tensor
    ) -> dict[str, Tensor]:
        """Return the fields, if any, that `head` decodes from `image_map` for n detections with [n, 4] `boxes`."""
        if image_map is None:
            return {}
        assert isinstance(self.head, ImageMapHead)
        fields = self.head.decode(head_preds, anchors) | {BOXES: boxes}
        return self.head.decode_image_map(image_map, head_preds, anchors, fields)

    @torch.no_grad()
    def refine_predictions(self, anchor_indices: Tensor, head_preds: Tensor, anchors: Tensor) -> Fields:
        """Return `head`'s final [B, ...] fields at the [B] `anchor_indices`, from its [B, N, width] `head_preds`."""
        fields_by_image = []
        for anchor_index, image_preds in zip(anchor_indices, head_preds, strict=True):
            fields_by_image.append(self.head.refine(anchor_index[None], image_preds, anchors))
        return concatenate_fields(fields_by_image)

    def fit_ideal_fields(self, scenes: list[Sample]) -> Fields:
        """Return the fields that minimise `head`'s loss on `scenes`, by optimising its raw outputs with no network.

        Fields that depend on an image map are left out.
        """
        images, targets = self.collate_scenes(scenes)
        with torch.no_grad():
            preds, anchors, *_ = self.network(images)
        distances = torch.cdist(box_centres(targets.boxes[:, 0]), box_centres(anchors))
        anchor_indices = (compute_iou(targets.boxes, anchors) - distances / SCENE_SIDE).argmax(1)
        weights = torch.zeros(preds.shape[:2]).scatter(1, anchor_indices[:, None], 1)
        matches = Matches(torch.where(weights > 0, 0, BACKGROUND), weights)
        head_preds = self.select_head_columns(preds).clone().requires_grad_()
        optimiser = torch.optim.Adam([head_preds], betas=(0.8, 0.9))
        for step in range(_FITTING_STEPS):
            optimiser.param_groups[0]["lr"] = _FITTING_LR * (1 - step / _FITTING_STEPS) ** 2
            losses = self.head.loss(head_preds, anchors, targets, matches)
            if not losses and isinstance(self.head, ImageMapHead):
                return {}
            total_loss = torch.stack([loss.total for loss in losses.values()]).sum()
            require_condition(
                total_loss.requires_grad, "its loss does not depend on the raw outputs. Do not detach them."
            )
            optimiser.zero_grad()
            total_loss.backward()
            optimiser.step()
        return self.refine_predictions(anchor_indices, head_preds, anchors)


def concatenate_fields(fields_by_image: list[dict[str, Tensor]]) -> Fields:
    """Concatenate the rows of each field in `fields_by_image` into one array."""
    return {name: torch.cat([fields[name] for fields in fields_by_image]).numpy() for name in fields_by_image[0]}


def derive_geometries(boxes: Tensor, stage: BaseStage) -> dict[str, Tensor]:
    """Convert [..., 4] `boxes` into each geometry that `stage` needs, by field name."""
    fields = {}
    for name, field_type in get_field_types(stage.needs).items():
        if field_type.is_geometry:
            shapes = field_type.create_default_values(boxes.flatten(0, -2).numpy(), ())
            fields[name] = torch.from_numpy(shapes).unflatten(0, boxes.shape[:-1])
    return fields


def describe_mismatch(actual: Array, expected: Array, field_type: FieldType) -> str:
    """Format the largest error between the values `actual` and `expected`, or return "" if it is within tolerance.

    The first error of `field_type.compute_error` counts. Its tolerance is 3 if it is in pixels, and otherwise 0.1.
    """
    if field_type.has_points:  # The third number may be a score, and every point must count.
        expected = np.concatenate([expected[..., :2], np.full_like(expected[..., 2:], VISIBLE)], -1)
    scene_boxes = np.tile([0, 0, SCENE_SIDE, SCENE_SIDE], (len(expected), 1))
    error_name, errors = next(iter(field_type.compute_error(actual, expected, scene_boxes).errors.items()))
    tolerance, unit = (_PIXEL_TOLERANCE, " pixels") if error_name.endswith("_px") else (_VALUE_TOLERANCE, "")
    return "" if errors.max() <= tolerance else f"{errors.max():.3g}{unit}"


def _resolve_pipeline(case: StageCase) -> PipelineResolver:
    """Resolve the test preset, with the overrides of `case` and then its stage in the slot of its kind."""
    preset_path = find_pipeline(Registry().get_default_preset("testing"))
    overrides = parse_overrides({"model.size": SCENE_SIDE, "predict.max_detections": MAX_DETECTIONS} | case.overrides)
    document = PipelineDocument(preset_path)
    for override in overrides:
        document.set(*override)
    slot = STAGE_SLOTS[case.kind]
    preset_stages = document.get(slot)
    slot_value: Any = {"use": _STAGE_NAME, **case.settings}
    if isinstance(preset_stages, list):
        # Only one head may give the score.
        kept_stages = [] if getattr(case.stage, "gives_score", False) else preset_stages
        slot_value = [*kept_stages, slot_value]
    entry = StageEntry(case.kind, _STAGE_NAME, case.stage, case.stage.__module__)
    return PipelineResolver(preset_path, [*overrides, Override(slot, slot_value, case.stage.__name__)], [entry])
