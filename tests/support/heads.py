"""Testing a head's decoding and losses on one level of 8x8 cells, without a network."""

import numpy as np
import torch

from muntin.model import BACKGROUND, Level, Matches
from muntin.training.loader import collate_targets
from muntin_plugins.anchors.grid import Grid
from support.structures import make_objects, make_task

LEVELS = [Level(channels=8, stride=8, offset=4)]
GRID = Grid(LEVELS, span=2)
ANCHORS = GRID([(8, 8)], (64, 64))


def make_targets(*objects_by_image):
    """Collate the objects of each image, which may have `landmarks`, into a batch."""
    fields = objects_by_image[0].fields
    point_count = fields["landmarks"].shape[1] if fields else 0
    return collate_targets(list(objects_by_image), make_task(point_count=point_count))


def make_matches(object_by_anchor):
    """Create the matches of one image from {anchor index: object index}."""
    object_indices = torch.full((1, len(ANCHORS)), BACKGROUND)
    for anchor_index, object_index in object_by_anchor.items():
        object_indices[0, anchor_index] = object_index
    return Matches(object_indices, (object_indices >= 0).float())


def sum_losses(losses):
    return sum(loss.total for loss in losses.values())


def fit_preds(head, objects, object_by_anchor, step_count=120):
    """Return the [N, width] raw outputs that minimise the loss of `head`, as a perfect network would give them."""
    preds = head.last[0].bias.detach().repeat(1, len(ANCHORS), 1).requires_grad_()
    optimiser = torch.optim.Adam([preds], betas=(0.7, 0.9))
    targets = make_targets(objects)
    matches = make_matches(object_by_anchor)
    for step in range(step_count):
        optimiser.param_groups[0]["lr"] = 0.4 * (1 - step / step_count) ** 2
        optimiser.zero_grad()
        sum_losses(head.loss(preds, ANCHORS, targets, matches)).backward()
        optimiser.step()
    return preds.detach()[0]


def assert_empty_image_lowers_scores(head):
    """Check that a gradient step on an image without objects lowers every score of `head`."""
    preds = torch.full((1, len(ANCHORS), head.width), 0.5, requires_grad=True)
    targets = make_targets(make_objects([], landmarks=np.zeros((0, 2, 3))))
    sum_losses(head.loss(preds, ANCHORS, targets, make_matches({}))).backward()
    assert (head.score(preds - 0.1 * preds.grad) < head.score(preds)).all()


def assert_decoding_commutes(head, scale, x, y):
    """Check that scaling the anchors by `scale` and shifting them by `x`, `y` does the same to the fields of `head`."""
    kept = torch.tensor([3, 30, 60])
    preds = torch.randn(len(ANCHORS), head.width, generator=torch.Generator().manual_seed(0)).double()
    shift = torch.tensor([x, y]).double()
    before = head.refine(kept, preds, ANCHORS.double())
    after = head.refine(kept, preds, ANCHORS.double() * scale + shift.repeat(2))
    np.testing.assert_allclose(after["boxes"], before["boxes"] * scale + shift.repeat(2), atol=1e-6)
    if "landmarks" in after:
        np.testing.assert_allclose(after["landmarks"][..., :2], before["landmarks"][..., :2] * scale + shift, atol=1e-6)
        np.testing.assert_allclose(after["landmarks"][..., 2], before["landmarks"][..., 2], atol=1e-6)
