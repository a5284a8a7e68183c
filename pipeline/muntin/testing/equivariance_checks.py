"""The conformance checks that let an image be cropped, resized and mirrored without a stage's involvement."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from muntin.data import Objects, build_affine_matrix, transform_objects
from muntin.data.transforms import AffineMatrix, transform_boxes
from muntin.model import box_centres
from muntin.structures import BOXES, get_field_type
from muntin.testing.case import StageCase, require_condition
from muntin.testing.harness import StageHarness, describe_mismatch
from muntin.testing.scenes import MIRROR_MATRIX, mirror_scene
from muntin.testing.shape_checks import generate_anchors

_MATRICES_BY_VERB = {"shifts": build_affine_matrix(shift=(40, -24)), "doubles": build_affine_matrix(scale=2)}
_REFINED_PREDICTION_COUNT = 8


@torch.no_grad()
def check_anchor_order(case: StageCase) -> None:
    """Check that the anchors of `case` are ordered by level, y, x and anchor."""
    harness = StageHarness(case)
    anchors, grids, anchor_counts = generate_anchors(harness)
    centres_by_level = box_centres(anchors).split(anchor_counts)
    for level, grid, centres in zip(harness.network.levels, grids, centres_by_level, strict=True):
        offsets = centres.unflatten(0, (grid[0] * grid[1], -1)) - level.compute_centres(grid)[:, None]
        require_condition(
            torch.allclose(offsets, offsets[0], atol=0.01),
            "predictions would get other cells' anchors. "
            "Order them by level, y, x, anchor, around `level.compute_centres`.",
        )


@torch.no_grad()
def check_decoding_equivariance(case: StageCase) -> None:
    """Check that translating or scaling the anchors transforms each field of the head of `case` as its type does."""
    harness = StageHarness(case)
    images, _ = harness.collate_scenes(harness.scenes)
    outputs = harness.network(images)
    preds, anchors, *_ = outputs
    head_preds = harness.select_head_columns(preds)[0]
    head_preds = head_preds + 0.3 * torch.randn_like(head_preds)
    kept_indices = torch.randint(len(head_preds), (_REFINED_PREDICTION_COUNT,))
    image_map = harness.select_image_map(outputs, 0)

    def decode_by_method(matrix: AffineMatrix) -> dict[str, dict[str, Tensor]]:
        """Return the fields from each of the head's methods, with the anchors and any map moved by `matrix`."""
        moved_anchors = _transform_box_tensor(anchors, matrix)
        moved_map = image_map and image_map._replace(region=_transform_box_tensor(image_map.region, matrix))
        kept_anchors = moved_anchors[kept_indices]
        return {
            "decode": harness.head.decode(head_preds, moved_anchors),
            "refine": harness.head.refine(kept_indices, head_preds, moved_anchors),
            "decode_image_map": harness.decode_image_map(
                moved_map, head_preds[kept_indices], kept_anchors, kept_anchors
            ),
        }

    original_fields = decode_by_method(build_affine_matrix())
    for verb, matrix in _MATRICES_BY_VERB.items():
        for method_name, actual_fields in decode_by_method(matrix).items():
            for name, values in original_fields[method_name].items():
                field_type = get_field_type(harness.head.fields[name])
                expected = field_type.transform(values.numpy(), matrix)
                require_condition(
                    np.allclose(actual_fields[name], expected, atol=0.01, rtol=1e-4),
                    f"`{name}` from `{method_name}` is wrong when the anchor {verb}. {field_type.decoding_advice}",
                )


def check_targets_follow_flip(case: StageCase) -> None:
    """Check that the loss of the head of `case` has its minimum at the mirrored fields on a mirrored image."""
    harness = StageHarness(case)
    original_fields = harness.fit_ideal_fields(harness.scenes)
    actual_fields = harness.fit_ideal_fields([mirror_scene(scene, harness.task) for scene in harness.scenes])
    objects = Objects.concatenate([scene.objects for scene in harness.scenes])
    objects = replace(objects, fields=objects.fields | original_fields)
    task = harness.task.model_copy(update={"fields": harness.task.fields | harness.head.fields})
    expected_fields = transform_objects(objects, MIRROR_MATRIX, task).fields
    for name, actual in actual_fields.items():
        field_type = task.field_types[name]
        mismatch = describe_mismatch(actual, expected_fields[name], field_type)
        source = "targets.boxes" if name == BOXES else "the targets"
        require_condition(
            not mismatch,
            f"what its loss teaches as `{name}` on a mirrored image is {mismatch} from the mirrored {field_type}. "
            f"Keep the signs of {source} in `loss`, or declare another kind in `fields`.",
        )


@torch.no_grad()
def check_matches_follow_flip(case: StageCase) -> None:
    """Check that the assigner of `case` gives the same matches when objects, anchors and predictions are mirrored."""
    harness = StageHarness(case)
    images, targets = harness.collate_scenes(harness.scenes)
    preds, anchors, *_ = harness.network(images)
    # Off the pixel grid, no two anchors tie.
    targets = replace(targets, boxes=targets.boxes + torch.rand_like(targets.boxes))
    boxes = harness.network.decode_boxes(preds, anchors)
    scores = harness.network.compute_scores(preds)
    expected = harness.assign_anchors(anchors, boxes, scores, targets)

    mirror_boxes = partial(_transform_box_tensor, matrix=MIRROR_MATRIX)
    _, mirrored_targets = harness.collate_scenes([mirror_scene(scene, harness.task) for scene in harness.scenes])
    mirrored_targets = replace(mirrored_targets, boxes=mirror_boxes(targets.boxes))
    actual = harness.assign_anchors(mirror_boxes(anchors), mirror_boxes(boxes), scores, mirrored_targets)
    require_condition(
        actual.objects.equal(expected.objects) and torch.allclose(expected.weights, actual.weights, atol=1e-3),
        "mirroring the objects and the anchors together changes the matches. Compare centres or overlaps, not corners.",
    )


def _transform_box_tensor(boxes: Tensor, matrix: AffineMatrix) -> Tensor:
    """Apply `matrix` to the [..., 4] `boxes`."""
    return torch.from_numpy(transform_boxes(boxes.reshape(-1, 4).numpy(), matrix)).view_as(boxes)
