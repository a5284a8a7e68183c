"""The tensors that assigners and losses exchange.

B is the batch size, N the number of anchors in an image, and M the largest number of objects in one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

BACKGROUND = -1
IGNORED = -2


def get_candidate_indices(mask: Tensor) -> tuple[Tensor, ...]:
    """Return indices, one tensor for each axis, that cover the true entries of `mask`.

    On a CPU they are only those entries. On a GPU they are all entries, because selecting some would synchronise with
    the host. So use them in a sum in which the false entries have a weight of 0.
    """
    return mask.nonzero(as_tuple=True) if mask.is_cpu else get_all_indices(mask)


def get_all_indices(mask: Tensor) -> tuple[Tensor, ...]:
    """Return the indices of every entry of `mask`, as one flat tensor for each axis."""
    ranges = [torch.arange(size, device=mask.device) for size in mask.shape]
    return tuple(grid.flatten() for grid in torch.meshgrid(ranges, indexing="ij"))


@dataclass(frozen=True)
class Targets:
    """The objects of a batch in pixels of the network input, padded to M slots. M is at least 1."""

    boxes: Tensor
    """[B, M, 4]: x1, y1, x2, y2."""
    labels: Tensor
    """[B, M]: class indices."""
    real: Tensor
    """[B, M]: true for objects to learn, false for padding and for ignored regions."""
    ignored: Tensor
    """[B, M]: true for regions whose anchors are not negatives."""
    fields: dict[str, Tensor]
    """[B, M, ...] for each field of the task."""
    class_only: Tensor | None = None
    """[B, M]: true for the ignored regions that mask only the predictions of their own class."""

    @cached_property
    def real_indices(self) -> Tensor:
        """[2, n]: the image and the slot of each real object. Unlike a mask, they index without a GPU sync."""
        return self.real.nonzero().T

    @cached_property
    def ignored_indices(self) -> Tensor:
        """[2, n]: the image and the slot of each ignored region."""
        return self.ignored.nonzero().T

    def to(self, device: torch.device) -> Targets:
        """Copy all tensors to `device`, asynchronously if that is a CUDA device."""
        return self._map_tensors(lambda tensor: tensor.to(device, non_blocking=device.type == "cuda"))

    def pin_memory(self) -> Targets:
        """Copy all tensors to page-locked memory."""
        return self._map_tensors(Tensor.pin_memory)

    def _map_tensors(self, function: Callable[[Tensor], Tensor]) -> Targets:
        """Return a copy with `function` applied to every tensor."""
        targets = Targets(
            boxes=function(self.boxes),
            labels=function(self.labels),
            real=function(self.real),
            ignored=function(self.ignored),
            fields={name: function(values) for name, values in self.fields.items()},
            class_only=None if self.class_only is None else function(self.class_only),
        )
        # Fill the cached properties from the source, because `nonzero` on a GPU would synchronise.
        vars(targets).update(real_indices=function(self.real_indices), ignored_indices=function(self.ignored_indices))
        return targets


@dataclass(frozen=True)
class Matches:
    """The assignment of a batch's anchors to its objects."""

    objects: Tensor
    """[B, N]: the slot of the object that each anchor is matched to, or BACKGROUND, or IGNORED."""
    weights: Tensor
    """[B, N]: the target score of each anchor, which also weights its other losses. 0 without an object."""

    @property
    def positive(self) -> Tensor:
        """[B, N]: true for the anchors that are matched to an object."""
        return self.objects >= 0

    @cached_property
    def candidates(self) -> tuple[Tensor, ...]:
        """The image and anchor indices of each positive, and on a GPU of all others: see `get_candidate_indices`."""
        return get_candidate_indices(self.positive)

    def take(self, values: Tensor) -> Tensor:
        """Gather each positive anchor's entry from the objects' [B, M, ...] `values`, ordered as `preds[positive]`."""
        image_indices, anchor_indices = self.positive.nonzero(as_tuple=True)
        return values[image_indices, self.objects[image_indices, anchor_indices]]

    def take_candidates(self, values: Tensor) -> Tensor:
        """Gather from `values` as `take` does, but ordered as `preds[candidates]`.

        Weight each row by `weights[candidates]`, because some may belong to no object.
        """
        return values[self.candidates[0], self.objects[self.candidates].clamp(min=0)]


class Loss(NamedTuple):
    """A loss term as a sum and its divisor, kept apart so that several processes can add up both."""

    total: Tensor
    normaliser: Tensor
