"""Starting from a detector that plugins/pretraining wrote.

Its file holds a `timm` backbone, a `pyramid` neck and a `classify_localize` head for COCO's classes, under the keys
that `Network` gives them. A stage that starts from the file marks its levels, so that the next stage can do so too.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from muntin.model import Level
from muntin_plugins.features.errors import WeightsMismatchError
from muntin_plugins.features.nano import NANO
from muntin_plugins.output_layers import OutputLayer

STRIDES = (8, 16, 32)
ANCHOR_SPAN = 4.0
BACKBONE_PREFIX = "features.0."
NECK_PREFIX = "features.1."
HEAD_PREFIX = "heads.0."
COCO_OBJECTNESS_OFFSET = "coco_objectness_offset"
"""The key of the weights and the bias that, added to the objectness that all datasets share, give COCO's."""


class Architecture(NamedTuple):
    """The settings of one size of pretrained detector."""

    name: str
    backbone: str
    neck_width: int
    neck_depth: int


ARCHITECTURES = (
    Architecture("large", "efficientnet_lite0.ra_in1k", neck_width=96, neck_depth=1),
    Architecture("detect", "mobilenetv4_conv_small.e2400_r224_in1k", neck_width=64, neck_depth=0),
    Architecture("nano", NANO, neck_width=32, neck_depth=0),
)


class HeadWeights(NamedTuple):
    """The weights of a pretrained detector's head. Output 0 of each layer is the objectness."""

    hidden_state: dict[str, Tensor]
    """The state dict of `ConvolutionalHead.hidden`."""
    shared_layers: list[OutputLayer]
    """The output layer of each of `STRIDES`, with the objectness that all pretraining datasets share."""
    coco_layers: list[OutputLayer]
    """The same layers with COCO's objectness."""


class PretrainedDetector(NamedTuple):
    """The safetensors file of a pretrained detector."""

    path: Path
    neck_width: int

    def read_tensors(self, *prefixes: str) -> dict[str, Tensor]:
        """Read the tensors whose keys start with one of `prefixes`, in float32, by their full keys."""
        with safe_open(self.path, "pt") as file:
            keys = [key for key in file.offset_keys() if key.startswith(prefixes)]
            return {key: file.get_tensor(key).float().clone() for key in keys}  # A view would keep the file mapped.

    def read_neck_state(self) -> dict[str, Tensor]:
        """Read the state dict of the `pyramid` neck."""
        return _select_prefix(self.read_tensors(NECK_PREFIX), NECK_PREFIX)

    def read_head_weights(self) -> HeadWeights:
        """Read the hidden layers and the output layers of the head."""
        tensors = self.read_tensors(HEAD_PREFIX, COCO_OBJECTNESS_OFFSET)
        offset = tensors[COCO_OBJECTNESS_OFFSET]
        shared_layers, coco_layers = [], []
        for index in range(len(STRIDES)):
            weight = tensors[f"{HEAD_PREFIX}last.{index}.weight"].flatten(1)
            bias = tensors[f"{HEAD_PREFIX}last.{index}.bias"]
            shared_layers.append(OutputLayer(weight, bias))
            coco_layer = OutputLayer(weight.clone(), bias.clone())
            coco_layer.weight[0] += offset[:-1]
            coco_layer.bias[0] += offset[-1]
            coco_layers.append(coco_layer)
        return HeadWeights(_select_prefix(tensors, f"{HEAD_PREFIX}hidden."), shared_layers, coco_layers)

    def load_state(self, module: nn.Module, state: dict[str, Tensor]) -> set[str]:
        """Copy the tensors of `state`, read from this file, that `module` has. Return its keys that `state` lacks."""
        try:
            return set(module.load_state_dict(state, strict=False).missing_keys)
        except RuntimeError as error:
            raise WeightsMismatchError(
                f"{self.path}: is a detector of another size than this pipeline's.", path=self.path
            ) from error


@dataclass(frozen=True)
class PretrainedLevel(Level):
    """A feature map whose layers start with the weights that compute the same map in `detector`."""

    detector: PretrainedDetector = field(kw_only=True)
    is_neck: bool = field(kw_only=True)
    """Whether it is an output of the detector's neck, and not of its backbone."""
    source: Level = field(kw_only=True)
    """The level as the detector's stage gave it. A later stage may have copied this object with other values."""


def open_detector(path: Path) -> PretrainedDetector | None:
    """Read the header of the pretrained detector at `path`.

    Return None if the file is missing or is no detector, because a run must open without its starting weights.
    """
    try:
        with safe_open(path, "pt") as file:
            offset_length = file.get_slice(COCO_OBJECTNESS_OFFSET).get_shape()[0]
    except OSError, SafetensorError:
        return None
    return PretrainedDetector(path, neck_width=offset_length - 1)


def get_detector(levels: list[Level], *, is_neck: bool) -> PretrainedDetector | None:
    """Return the detector whose neck (if `is_neck`) or backbone gives all of `levels` unchanged, or None."""
    detector = None
    for level in levels:
        if not isinstance(level, PretrainedLevel) or level.is_neck != is_neck:
            return None
        if (level.channels, level.stride) != (level.source.channels, level.source.stride):
            return None
        detector = level.detector
    return detector


def mark_pretrained(levels: list[Level], detector: PretrainedDetector, *, is_neck: bool) -> list[Level]:
    """Return copies of `levels` that are marked as outputs of the neck (if `is_neck`) or backbone of `detector`."""
    return [
        PretrainedLevel(level.channels, level.stride, level.offset, detector=detector, is_neck=is_neck, source=level)
        for level in levels
    ]


def _select_prefix(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Return the `tensors` whose keys start with `prefix`, with that removed."""
    return {key.removeprefix(prefix): tensor for key, tensor in tensors.items() if key.startswith(prefix)}
