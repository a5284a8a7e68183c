"""The training loss: label assignment, and then each head's losses."""

from collections.abc import Sequence

import torch
from torch import Tensor

from muntin.model import BACKGROUND, IGNORED, Assigner, Loss, Matches, Network, Targets, box_centres


def compute_losses(
    network: Network,
    assigner: Assigner,
    preds: Tensor,
    anchors: Tensor,
    targets: Targets,
    image_maps: Sequence[Tensor] = (),
) -> dict[str, Loss]:
    """Match anchors to objects with `assigner`, and return the loss terms of all heads of `network` by name.

    Args:
        network: The network that gave `preds`.
        assigner: The label assignment stage.
        preds: [B, N, D], the raw predictions.
        anchors: [N, 4], the anchor boxes in pixels.
        targets: The objects of the B images.
        image_maps: The image-level output, [B, C, h, w], of each head that has one.
    """
    with torch.no_grad():
        fields = network.decode_fields(assigner.needs, preds, anchors)
        scores = network.compute_scores(preds)
        boxes = network.decode_boxes(preds, anchors)
        matches = assigner(anchors, boxes, scores, targets, **fields)
        matches = mask_ignored_regions(matches, anchors, targets, scores)
    return network.compute_losses(preds, anchors, targets, matches, image_maps)


def mask_ignored_regions(matches: Matches, anchors: Tensor, targets: Targets, scores: Tensor | None = None) -> Matches:
    """Return `matches` with each background anchor that is centred in an ignored region marked as `IGNORED`.

    Args:
        matches: The assignment of the N anchors of each of B images.
        anchors: [N, 4], the anchor boxes in pixels.
        targets: The objects, with the ignored regions among them, such as crowds.
        scores: [B, N, C], the class scores. If given, a region that marks only an unlabelled class ignores only the
            anchors that predict this class.
    """
    image_indices, region_indices = targets.ignored_indices
    region_boxes = targets.boxes[image_indices, region_indices, None]
    centres = box_centres(anchors)
    is_inside = ((centres >= region_boxes[..., :2]) & (centres <= region_boxes[..., 2:])).all(-1)
    if scores is not None and targets.class_only is not None:
        region_labels = targets.labels[image_indices, region_indices, None]
        predicts_region_class = scores[image_indices].argmax(-1) == region_labels
        applies_to_all_classes = ~targets.class_only[image_indices, region_indices, None]
        is_inside &= predicts_region_class | applies_to_all_classes
    region_counts = torch.zeros_like(matches.objects).index_add(0, image_indices, is_inside.long())
    is_ignored = (region_counts > 0) & (matches.objects == BACKGROUND)
    return Matches(matches.objects.masked_fill(is_ignored, IGNORED), matches.weights)
