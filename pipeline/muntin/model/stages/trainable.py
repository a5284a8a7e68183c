"""The base class of the stages that have weights."""

from abc import ABC
from collections.abc import Collection, Mapping
from itertools import pairwise
from pathlib import Path
from types import MappingProxyType
from typing import ClassVar

from torch import Tensor, nn

from muntin.data.stages import BaseStage


class Trainable(nn.Module, BaseStage, ABC):
    """A stage with weights: a backbone, a neck or a head."""

    pretrained: bool = False
    """Whether `load_pretrained` gives it weights, which then train at `train.pretrained_lr`."""
    files: Mapping[str, Path] = MappingProxyType({})
    """The files that the constructor reads, by setting. A run keeps a copy of each, and so opens without them."""
    weight_independent: ClassVar[Collection[str]] = ()
    """The settings that no weight depends on. Fine-tuning derives these anew, and inherits the others."""

    def load_pretrained(self) -> None:
        """Load the starting weights. Only a new training calls this, so opening a run needs no download."""

    def origin(self) -> tuple[str, str] | None:
        """Return the source (without a local path) and the licence of the pretrained weights, for the model card."""
        return (type(self).__name__, "unknown") if self.pretrained else None

    def pretrained_parameters(self) -> list[Tensor]:
        """Return the parameters that train at `train.pretrained_lr`. Override it if only some are pretrained."""
        return list(self.parameters()) if self.pretrained else []

    def hidden_weights(self) -> list[Tensor]:
        """Return the weight matrices of the hidden layers, which an optimiser such as Muon treats separately.

        By default they are those of the ungrouped convolutions that a normalisation layer follows, as in `conv_block`.
        """
        weights: list[Tensor] = []
        for layer, next_layer in pairwise(self.modules()):
            is_normalised = isinstance(next_layer, nn.BatchNorm2d | nn.GroupNorm)
            if isinstance(layer, nn.Conv2d) and layer.groups == 1 and is_normalised:
                weights.append(layer.weight)
        return weights
