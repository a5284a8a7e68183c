"""A local plugin whose head has an image map, built on public names only."""

import torch
from torch.nn import functional

import muntin
from muntin.model import ConvolutionalHead, ImageMapHead, Loss, box_centres, box_sizes, conv_block

PROTOTYPE_COUNT = 4
OFFSETS = torch.tensor([[0, 0], [-0.8, 0], [0.8, 0], [0, -0.8], [0, 0.8]])  # From a box's centre, in its sides.
TARGET_OCCUPANCY = torch.tensor([1.0, 0, 0, 0, 0])


class Occupancy(ConvolutionalHead, ImageMapHead):
    """Whether the object covers five points in and around its box, as a linear combination of prototypes."""

    def __init__(self, levels, anchors):
        columns = {f"coefficient {index}": 1.0 for index in range(PROTOTYPE_COUNT)}
        super().__init__(levels, anchors, columns, depth=0)
        channels = levels[0].channels
        output_layer = torch.nn.Conv2d(channels, PROTOTYPE_COUNT, 1)
        self.prototypes = torch.nn.Sequential(conv_block(channels, channels), output_layer)
        self.image_map_stride = levels[0].stride
        self.fields = {"occupancy": "value"}

    def compute_image_map(self, maps):
        return self.prototypes(maps[0])

    def decode_image_map(self, image_map, preds, anchors, fields):
        return {"occupancy": compute_logits(image_map, preds[None], fields["boxes"][None])[0].sigmoid()}

    def compute_image_map_loss(self, image_map, preds, anchors, targets, matches):
        boxes = targets.boxes.gather(1, matches.objects.clamp(min=0)[..., None].expand(-1, -1, 4))
        logits = compute_logits(image_map, preds, boxes)
        errors = functional.binary_cross_entropy_with_logits(
            logits, TARGET_OCCUPANCY.to(logits).expand_as(logits), reduction="none"
        )
        return {"occupancy": Loss((matches.weights * errors.sum(-1)).sum(), matches.weights.sum())}

    def mirrored(self, preds):
        return preds


def compute_logits(image_map, coefficients, boxes):
    """Compute the [B, n, 5] logits at `OFFSETS` from [B, n, 4] `boxes`, with [B, n, prototypes] `coefficients`."""
    points = box_centres(boxes)[:, :, None] + OFFSETS.to(boxes) * box_sizes(boxes)[:, :, None]
    return (image_map.sample(points) * coefficients.mT[..., None]).sum(1)


@muntin.hookimpl
def muntin_stages():
    return {"head": {"occupancy": Occupancy}}
