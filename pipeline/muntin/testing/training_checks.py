"""The conformance checks of stages that take part in training."""

import torch
from torch import Tensor

from muntin.config.settings import construct_stage
from muntin.data import Objects
from muntin.model import Targets, box_centres, compute_iou
from muntin.structures import BOXES, get_field_type
from muntin.testing.case import LawError, StageCase, require_condition
from muntin.testing.harness import Fields, StageHarness, concatenate_fields, describe_mismatch
from muntin.testing.scenes import erase_object
from muntin.training.losses import compute_losses

_MAX_STEPS = 400
_CHECK_INTERVAL_STEPS = 20
_LR = 5e-3
_MIN_IOU = 0.6
_MIN_SCORE = 0.25
_OVERFITTING_ADVICE = {
    "head": "Check that `decode` undoes what `loss` teaches, and that `forward` detaches nothing.",
    "features": "Check that its maps depend on the image, and preserve positions.",
    "anchors": "Check that they lie on their cells, and are near the size of objects.",
    "assigner": "Check that it gives each object anchors that lie on it, with weights well above 0.",
}


def check_finite_loss(case: StageCase) -> None:
    """Check that the losses and gradients with the stage of `case` are finite on batches with empty images."""
    harness = StageHarness(case)
    empty_scenes = [erase_object(scene) for scene in harness.scenes]
    scenes_by_condition = {
        "no image has an object": empty_scenes,
        "only one image has an object": [*empty_scenes[1:], harness.scenes[0]],
    }
    advice = "Return a sum and a count, never a mean, and mask before you divide or take a root."
    for condition, scenes in scenes_by_condition.items():
        images, targets = harness.collate_scenes(scenes)
        losses = _compute_mean_losses(harness, harness.network(images), targets)
        for name, loss in losses.items():
            require_condition(loss.isfinite(), f"the `{name}` loss is {loss.item()} when {condition}. {advice}")
        torch.stack(list(losses.values())).sum().backward()
        gradients = [parameter.grad for parameter in harness.network.parameters() if parameter.grad is not None]
        are_finite = all(gradient.isfinite().all() for gradient in gradients)
        require_condition(are_finite, f"gradients are not finite when {condition}. {advice}")


def check_overfitting(case: StageCase) -> None:
    """Check that a network with the stage of `case` learns four scenes within 400 steps."""
    harness = StageHarness(case)
    images, targets = harness.collate_scenes(harness.scenes)
    expected_fields = _compute_expected_fields(harness) if case.kind == "head" else {}
    optimiser = torch.optim.Adam(harness.network.parameters(), betas=(0.9, 0.99))
    failure = ""
    for step in range(1, _MAX_STEPS + 1):
        outputs = harness.network(images)
        if step % _CHECK_INTERVAL_STEPS == 0:
            failure = _describe_failure(harness, outputs, targets, expected_fields)
            if not failure:
                return
        optimiser.param_groups[0]["lr"] = _LR * min(step / _CHECK_INTERVAL_STEPS, 1 - step / _MAX_STEPS)
        optimiser.zero_grad()
        losses = _compute_mean_losses(harness, outputs, targets)
        torch.stack(list(losses.values())).sum().backward()
        optimiser.step()
    raise LawError(f"after {_MAX_STEPS} steps on {len(images)} images, {failure}. {_OVERFITTING_ADVICE[case.kind]}")


def check_parameter_updates(case: StageCase) -> None:
    """Check that one step of the optimiser of `case` changes every parameter, and that its state can be stored."""
    harness = StageHarness(case)
    stage = construct_stage(case.stage, case.settings, {})
    lr_factors = [stage.lr_factor(step / 100) for step in range(100)]
    require_condition(all(0 <= factor <= 1 for factor in lr_factors), "`lr_factor` must stay within 0..1.")
    parameters = list(harness.network.parameters())
    initial_values = [parameter.detach().clone() for parameter in parameters]
    for parameter in parameters:
        parameter.grad = torch.randn_like(parameter)
    for optimiser in stage.build(harness.network, harness.pipeline.train, torch.float32):
        optimiser.step()
        for state in optimiser.state.values():
            require_condition(
                all(map(torch.is_tensor, state.values())), "its state must be tensors, or a run cannot be resumed."
            )
    is_any_unchanged = any(map(torch.equal, initial_values, parameters, strict=True))
    require_condition(not is_any_unchanged, "a step leaves some parameters unchanged.")


def _compute_expected_fields(harness: StageHarness) -> Fields:
    """Return the values that each field of the head, other than the boxes, must reach on the harness's scenes.

    Those are the labels of its name, or without any, the values that minimise the head's loss.
    """
    labelled_fields = Objects.concatenate([scene.objects for scene in harness.scenes]).fields
    fields = harness.fit_ideal_fields(harness.scenes) | labelled_fields
    return {name: fields[name] for name in harness.head.fields if name in fields and name != BOXES}


def _compute_mean_losses(harness: StageHarness, outputs: tuple[Tensor, ...], targets: Targets) -> dict[str, Tensor]:
    """Return each loss term of the network's `outputs` against `targets`, divided by its normaliser."""
    preds, anchors, *image_maps = outputs
    losses = compute_losses(harness.network, harness.assigner, preds, anchors, targets, image_maps)
    return {name: loss.total / loss.normaliser.clamp(min=1) for name, loss in losses.items()}


def _decode_final_fields(
    harness: StageHarness, outputs: tuple[Tensor, ...], anchor_indices: Tensor, boxes: Tensor
) -> Fields:
    """Return the head's fields for one prediction of each image, at the [B] `anchor_indices` with [B, 4] `boxes`."""
    preds, anchors, *_ = outputs
    head_preds = harness.select_head_columns(preds)
    map_fields_by_image = []
    for image_index, anchor_index in enumerate(anchor_indices):
        image_map = harness.select_image_map(outputs, image_index)
        detection = head_preds[image_index, anchor_index], anchors[anchor_index], boxes[image_index]
        map_fields_by_image.append(harness.decode_image_map(image_map, *(tensor[None] for tensor in detection)))
    return harness.refine_predictions(anchor_indices, head_preds, anchors) | concatenate_fields(map_fields_by_image)


@torch.no_grad()
def _describe_failure(
    harness: StageHarness, outputs: tuple[Tensor, ...], targets: Targets, expected_fields: Fields
) -> str:
    """Describe the first way in which an image's best prediction in `outputs` is still wrong, or return ""."""
    preds, anchors, *_ = outputs
    network = harness.network
    scores = network.compute_scores(preds)
    image_indices = torch.arange(len(preds))
    anchor_indices = scores.amax(-1).argmax(1)
    best_scores, labels = scores[image_indices, anchor_indices].max(-1)
    if not labels.equal(targets.labels[:, 0]) or best_scores.min() < _MIN_SCORE:
        return f"the objects' classes do not score highest, or score under {_MIN_SCORE}"
    boxes = network.decode_boxes(preds, anchors)[image_indices, anchor_indices]
    target_boxes = targets.boxes[:, 0]
    centres = box_centres(boxes)
    if ((centres < target_boxes[:, :2]) | (centres > target_boxes[:, 2:])).any():
        return "the best box is not on the object"
    predicts_boxes = any(BOXES in head.fields for head, _ in network.split_by_head(preds))
    min_iou = compute_iou(boxes, target_boxes).min()
    if predicts_boxes and min_iou < _MIN_IOU:
        return f"a box overlaps its object by only {min_iou:.2f}"
    actual_fields = _decode_final_fields(harness, outputs, anchor_indices, boxes)
    for name, expected in expected_fields.items():
        mismatch = describe_mismatch(actual_fields[name], expected, get_field_type(harness.head.fields[name]))
        if mismatch:
            return f"`{name}` is still off by {mismatch}"
    return ""
