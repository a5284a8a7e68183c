"""The Conv-BatchNorm-ReLU block, and the base class of dense prediction heads."""

from typing import Any

import torch
from torch import Tensor, nn

from muntin.data import Survey
from muntin.model.stages import Anchors, Head, Level
from muntin.utils.errors import IncompatibleStageError

RARE_LOGIT = -4.6
"""The bias for a prior probability of 0.01, as in RetinaNet: nearly all anchors are background."""


def conv_block(channels_in: int, channels_out: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    """Build a padded `kernel` x `kernel` convolution without bias, followed by BatchNorm and ReLU."""
    conv = nn.Conv2d(channels_in, channels_out, kernel, stride, padding=kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(channels_out), nn.ReLU(inplace=True))


class ConvolutionalHead(Head):
    """A head with, on each level, 3x3 convolutions (`hidden`) and then a 1x1 output convolution (`last`)."""

    def __init__(
        self,
        levels: list[Level],
        anchors: Anchors,
        columns: dict[str, float],
        depth: int,
        share_weights: bool | None = None,
    ) -> None:
        """Build the layers.

        Args:
            levels: The incoming feature maps.
            anchors: The anchor generator, which gives the number of anchors on a cell.
            columns: The initial bias of each output, by its name.
            depth: The number of 3x3 convolutions.
            share_weights: Use the same filters on all levels, as in FCOS. Each level keeps its own BatchNorm and
                biases. None means true if the levels have equal channels and the anchors have a `span`.
        """
        super().__init__()
        self.columns = list(columns)
        self.width = len(columns)
        self.hidden = nn.ModuleList()
        self.last = nn.ModuleList()
        initial_biases = torch.tensor(list(columns.values()))
        for level, anchors_per_cell in zip(levels, anchors.per_cell, strict=True):
            blocks = [conv_block(level.channels, level.channels) for _ in range(depth)]
            self.hidden.append(nn.Sequential(*blocks))
            output_layer = nn.Conv2d(level.channels, anchors_per_cell * self.width, 1)
            nn.init.normal_(output_layer.weight, std=0.01)
            output_layer.bias = nn.Parameter(initial_biases.repeat(anchors_per_cell))
            self.last.append(output_layer)
        if share_weights is None:
            share_weights = anchors.span is not None and len({level.channels for level in levels}) == 1
        if share_weights:
            self._share_weights(levels, anchors)

    @classmethod
    def suggest(cls, survey: Survey) -> dict[str, Any]:
        """Share the weights if outputs mean the same on every level, so that an object of any size trains them all."""
        return {"share_weights": survey.levels_alike}

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        outputs = []
        for hidden_layers, output_layer, feature_map in zip(self.hidden, self.last, maps, strict=True):
            outputs.append(output_layer(hidden_layers(feature_map)))
        return outputs

    @torch.no_grad()
    def transfer_weights(self, earlier: Head) -> None:
        """Copy the hidden layers of `earlier`, and each of its outputs whose name this head also has."""
        if not isinstance(earlier, ConvolutionalHead):
            raise ValueError(f"`earlier` must be a ConvolutionalHead, got {type(earlier).__name__}.")
        self.hidden.load_state_dict(earlier.hidden.state_dict())  # This raises if the depth or the widths differ.
        self._transfer_subclass_state(earlier)
        self._transfer_outputs(earlier)

    def _transfer_subclass_state(self, earlier: ConvolutionalHead) -> None:
        """Copy the layers and buffers that a subclass added, except those whose shapes differ in `earlier`."""
        earlier_state = earlier.state_dict()
        matching_state = {}
        for key, tensor in self.state_dict().items():
            is_added_by_subclass = not key.startswith(("hidden.", "last."))
            if is_added_by_subclass and key in earlier_state and earlier_state[key].shape == tensor.shape:
                matching_state[key] = earlier_state[key]
        self.load_state_dict(matching_state, strict=False)

    def _transfer_outputs(self, earlier: ConvolutionalHead) -> None:
        """Copy the weights and biases of each column that `earlier` has under the same name."""
        common_names = [name for name in self.columns if name in earlier.columns]
        indices = [self.columns.index(name) for name in common_names]
        earlier_indices = [earlier.columns.index(name) for name in common_names]
        for parameter, earlier_parameter in zip(self.last.parameters(), earlier.last.parameters(), strict=True):
            earlier_by_anchor = earlier_parameter.unflatten(0, (-1, earlier.width))
            parameter.unflatten(0, (-1, self.width))[:, indices] = earlier_by_anchor[:, earlier_indices]

    def _share_weights(self, levels: list[Level], anchors: Anchors) -> None:
        """Make the convolutions of every level use the filters of the first level."""
        channels = [level.channels for level in levels]
        if len(set(channels)) > 1 or len(set(anchors.per_cell)) > 1:
            raise IncompatibleStageError(
                "`share_weights` needs the same number of channels and of anchors on every level, "
                f"got {channels} channels and {anchors.per_cell} anchors on a cell."
            )
        shared_convs = self._list_convs(0)
        for level_index in range(1, len(levels)):
            for conv, shared_conv in zip(self._list_convs(level_index), shared_convs, strict=True):
                conv.weight = shared_conv.weight

    def _list_convs(self, level_index: int) -> list[nn.Conv2d]:
        layers = [*self.hidden[level_index].modules(), self.last[level_index]]
        return [layer for layer in layers if isinstance(layer, nn.Conv2d)]
