from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Any

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from muntin import IncompatibleStageError
from muntin.data import Survey
from muntin.model import Features, Level, conv_block
from muntin_plugins.pretrained import STRIDES, get_detector, mark_pretrained

_MAX_OBJECT_SIDE_FOR_STRIDE_16 = 160
_NEW_RESIDUAL_GAIN = 0.2
_RESIDUAL_GAIN_KEY = "1.1.weight"  # The scale of the last BatchNorm of a `_Residual`.


class Pyramid(Features):
    """An FPN/PAN neck: a top-down path brings context to the fine maps, and a bottom-up one detail to the coarse.

    After the backbone of a pretrained detector, it starts from that detector's neck if it has the same `width` and its
    `strides` start at 8.

    Args:
        width: The channels of every map.
        strides: The strides of the output maps, each twice as coarse as the last. They may go beyond the backbone's.
        depth: The residual blocks on each of the backbone's maps but the finest. They add context at little cost.
    """

    def __init__(
        self,
        levels: list[Level],
        *,
        width: PositiveInt = 64,
        strides: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] = (8, 16, 32),
        depth: NonNegativeInt = 0,
    ) -> None:
        super().__init__()
        input_strides = [level.stride for level in levels]
        if strides[0] not in input_strides or any(level.window or level.pooled for level in levels):
            raise IncompatibleStageError(
                f"it needs a backbone before it with a map of stride {strides[0]}, not {input_strides}."
            )
        self._first_input_index = input_strides.index(strides[0])
        _check_strides_double(input_strides[self._first_input_index :])
        _check_strides_double(strides)

        input_levels = levels[self._first_input_index :]
        self.lateral = nn.ModuleList(conv_block(level.channels, width, 1) for level in input_levels)
        self.top_down = nn.ModuleList(conv_block(width, width) for _ in input_levels[1:])
        self.context = nn.ModuleList(_build_residual_blocks(width, depth) for _ in input_levels[1:])
        self.shrink = nn.ModuleList(conv_block(width, width, stride=2) for _ in strides[1:])
        self.bottom_up = nn.ModuleList(conv_block(width, width) for _ in strides[1:])
        self.levels = [Level(width, stride, stride / 2) for stride in strides]

        self._detector = None
        detector = get_detector(levels, is_neck=False)
        if detector and detector.neck_width == width and strides[0] == STRIDES[0]:
            self._detector = detector
            self.levels = mark_pretrained(self.levels, detector, is_neck=True)

    @classmethod
    def suggest(cls, survey: Survey) -> dict[str, Any]:
        """Suggest `strides` without 32 unless the objects in `survey` are large enough to need it."""
        if not survey.fully_convolutional:
            return {}
        return {"strides": [8, 16, 32] if needs_stride_32(survey) else [8, 16]}

    def load_pretrained(self) -> None:
        """Copy the layers that the pretrained detector's neck also has, if there is such a detector."""
        if self._detector is None:
            return
        missing_keys = self._detector.load_state(self, self._detector.read_neck_state())
        for name, block in self.named_modules():
            # A residual block that the detector lacks starts near the identity, and so preserves its features.
            if isinstance(block, _Residual) and f"{name}.{_RESIDUAL_GAIN_KEY}" in missing_keys:
                nn.init.constant_(block.get_parameter(_RESIDUAL_GAIN_KEY), _NEW_RESIDUAL_GAIN)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        """Merge the backbone's `maps` top-down and then bottom-up. Return one map for each of `strides`."""
        input_maps = maps[self._first_input_index :]
        merged = [lateral(feature_map) for lateral, feature_map in zip(self.lateral, input_maps, strict=True)]
        for index in reversed(range(len(self.top_down))):
            merged[index + 1] = self.context[index](merged[index + 1])
            upsampled = functional.interpolate(merged[index + 1], scale_factor=2)
            merged[index] = self.top_down[index](merged[index] + upsampled)

        outputs = [merged[0]]
        for index, (downsample, fuse) in enumerate(zip(self.shrink, self.bottom_up, strict=True), start=1):
            feature_map = downsample(outputs[-1])
            if index < len(merged):
                feature_map = feature_map + merged[index]
            outputs.append(fuse(feature_map))
        return outputs


class _Residual(nn.Sequential):
    """Two 3x3 convolution blocks of `width` channels, with a skip connection."""

    def __init__(self, width: int) -> None:
        super().__init__(conv_block(width, width), conv_block(width, width))

    def forward(self, input: Tensor) -> Tensor:
        output: Tensor = input + super().forward(input)  # type: ignore[no-untyped-call]
        return output


def needs_stride_32(survey: Survey) -> bool:
    """Return whether more than 1% of the objects in `survey` are too large for a map of stride 16."""
    return bool(np.quantile(survey.object_sides, 0.99) > _MAX_OBJECT_SIDE_FOR_STRIDE_16)


def _build_residual_blocks(width: int, block_count: int) -> nn.Sequential:
    return nn.Sequential(*[_Residual(width) for _ in range(block_count)])


def _check_strides_double(strides: Sequence[int]) -> None:
    """Raise `IncompatibleStageError` unless each of `strides` is twice the one before it."""
    if any(coarse != 2 * fine for fine, coarse in pairwise(strides)):
        raise IncompatibleStageError(f"each stride must be twice the one before it, got {list(strides)}.")
