"""Running and copying the 1x1 output convolutions of a pretrained detector."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional


class OutputLayer(NamedTuple):
    """The parameters of a 1x1 convolution, as those of a linear layer."""

    weight: Tensor
    """[outputs, channels]"""
    bias: Tensor
    """[outputs]"""


def apply_output_layers(layers: Iterable[OutputLayer], maps: Iterable[Tensor]) -> Tensor:
    """Apply each of `layers` to its level's [B, channels, H, W] map, and return [B, N, outputs] for all cells.

    Levels that only one of `layers` and `maps` has are left out.
    """
    outputs = []
    for layer, feature_map in zip(layers, maps, strict=False):
        outputs.append(functional.linear(feature_map.flatten(2).mT, layer.weight, layer.bias))
    return torch.cat(outputs, 1)


@torch.no_grad()
def copy_outputs(sources: Iterable[OutputLayer], convs: Iterable[nn.Module], source_indices: Mapping[int, int]) -> None:
    """Copy the weights and biases of some outputs from each of `sources` to its level's 1x1 convolution in `convs`.

    `source_indices` maps the index of an output of `convs` to that of the output of `sources` that it copies. Levels
    that only one of `sources` and `convs` has are left out.
    """
    for layer, conv in zip(sources, convs, strict=False):
        for source, parameter in zip(layer, conv.parameters(), strict=True):
            destination = parameter.view(-1, *source.shape[1:])
            destination[list(source_indices)] = source[list(source_indices.values())]
