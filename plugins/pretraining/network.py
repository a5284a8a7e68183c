"""muntin's stages under the keys that `Network` gives them, with the layers that only pretraining needs."""

from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from muntin.data import Task
from muntin.model import Level
from muntin_plugins.anchors.grid import Grid
from muntin_plugins.coco_classes import COCO_CLASSES
from muntin_plugins.features.nano import NANO
from muntin_plugins.features.pyramid import Pyramid
from muntin_plugins.features.timm import Timm
from muntin_plugins.heads.classify_localize import ClassifyLocalize
from muntin_plugins.heads.distributions import BIN_COLUMNS
from muntin_plugins.optimisers.muon import Muon
from muntin_plugins.pretrained import ANCHOR_SPAN, COCO_OBJECTNESS_OFFSET, HEAD_PREFIX, Architecture
from pretraining.corpus import CLASS_COUNTS
from pretraining.features import FEATURE_CHANNELS
from pretraining.pack import MAX_CLASSES

_LEARNING_RATE = 3e-3
_WEIGHT_DECAY = 0.04
_OFFSET_WEIGHT_DECAY = 0.5
_BACKBONE_LEARNING_RATES = {"large": 1e-3, "detect": 6e-4, "nano": 3e-3}
_FROZEN_STRIDE = 4
_PROJECTOR_WIDTH = 256

type _ParametersBySettings = dict[tuple[float, float], list[Tensor]]
"""Parameters by their learning rate and weight decay."""


class PretrainingOutputs(NamedTuple):
    """The predictions for N anchors, and the maps that regress the features of `FeatureTeacher`."""

    objectness: Tensor
    """[B, N] logits."""
    bins: Tensor
    """[B, N, 4 * BINS] logits."""
    classes: Tensor
    """[B, N, MAX_CLASSES] logits, of each sample's own set."""
    neck_features: Tensor
    """At stride 16."""
    backbone_features: Tensor
    """At stride 32."""


class PretrainingNetwork(nn.Module):
    """A detector with one class layer and one objectness offset for each dataset of the corpus.

    The offsets are needed because a person is an object in one dataset, and background in another.
    `weights_directory` holds timm's .safetensors files under their model names. `nano` starts from random weights.
    """

    def __init__(self, architecture: Architecture, weights_directory: Path) -> None:
        super().__init__()
        self.name = architecture.name
        backbone = Timm(
            [Level(channels=3, stride=1, offset=0.5)],
            name=architecture.backbone,
            pretrained=architecture.backbone != NANO,
            weights=weights_directory / f"{architecture.backbone}.safetensors",
            freeze=_FROZEN_STRIDE,
            freeze_depthwise=False,
        )
        neck = Pyramid(backbone.levels, width=architecture.neck_width, depth=architecture.neck_depth)
        backbone.load_pretrained()
        self.anchors = Grid(neck.levels, span=ANCHOR_SPAN)
        task = Task(classes=tuple(COCO_CLASSES))
        head = ClassifyLocalize(neck.levels, self.anchors, task, box="distributions", depth=1)
        self._stages: list[Any] = [backbone, neck, head]
        self.features = nn.ModuleList([backbone, neck])
        self.heads = nn.ModuleList([head])
        set_count = len(CLASS_COUNTS)
        input_count = architecture.neck_width + 1  # The last column is the bias.
        self.objectness_offsets = nn.Parameter(torch.zeros(set_count, input_count))
        self.class_layers = nn.Parameter(0.01 * torch.randn(set_count, MAX_CLASSES, input_count))
        self.projectors = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(channels, _PROJECTOR_WIDTH, 1), nn.ReLU(), nn.Conv2d(_PROJECTOR_WIDTH, FEATURE_CHANNELS, 1)
            )
            for channels in (architecture.neck_width, backbone.levels[-1].channels)
        )

    def forward(self, images: Tensor, set_indices: Tensor, is_truncated: Tensor) -> PretrainingOutputs:
        """Predict on [B, 3, H, W] `images` from 0 to 1, each with the layers of its dataset in [B] `set_indices`.

        Where [B] `is_truncated` is true, the neck skips the stride-32 level, so that the network also works without it.
        """
        backbone, neck, head = self._stages
        maps = backbone([images])[-3:]
        fine, middle, coarse = (lateral(level) for lateral, level in zip(neck.lateral, maps, strict=True))
        coarse = neck.context[1](coarse)
        blended = neck.top_down[1](middle + _upsample_level(coarse))
        middle = neck.context[0](torch.where(is_truncated[:, None, None, None], middle, blended))
        levels = [neck.top_down[0](fine + _upsample_level(middle))]
        for shrink, blend, merged in zip(neck.shrink, neck.bottom_up, (middle, coarse), strict=True):
            levels.append(blend(shrink(levels[-1]) + merged))

        hidden_maps = [block(level).flatten(2).mT for block, level in zip(head.hidden, levels, strict=True)]
        shared_count = 1 + len(BIN_COLUMNS)
        shared_outputs = [
            functional.linear(hidden, last.weight[:shared_count, :, 0, 0], last.bias[:shared_count])
            for hidden, last in zip(hidden_maps, head.last, strict=True)
        ]
        hidden = torch.cat(hidden_maps, 1)
        shared = torch.cat(shared_outputs, 1)
        offsets = self.objectness_offsets[set_indices, None]
        class_layers = self.class_layers[set_indices]
        return PretrainingOutputs(
            objectness=shared[..., 0].float() + (hidden * offsets[..., :-1]).sum(-1) + offsets[..., -1],
            bins=shared[..., 1:].contiguous(),
            classes=torch.baddbmm(class_layers[:, None, :, -1], hidden, class_layers[..., :-1].mT),
            neck_features=self.projectors[0](levels[1]),
            backbone_features=self.projectors[1](maps[-1]),
        )

    def build_optimisers(self) -> list[torch.optim.Optimizer]:
        """Return Muon for the hidden weights and AdamW for the rest, at their peak learning rates."""
        backbone_parameters = set(self.features[0].parameters())
        hidden_weights = {weight for stage in self._stages for weight in stage.hidden_weights()}
        muon_parameters: _ParametersBySettings = defaultdict(list)
        adamw_parameters: _ParametersBySettings = defaultdict(list)
        for parameter in self.parameters():
            lr = _BACKBONE_LEARNING_RATES[self.name] if parameter in backbone_parameters else _LEARNING_RATE
            weight_decay = _WEIGHT_DECAY if parameter.ndim > 1 else 0
            if parameter is self.objectness_offsets:
                weight_decay = _OFFSET_WEIGHT_DECAY
            if parameter.requires_grad:
                groups = muon_parameters if parameter in hidden_weights else adamw_parameters
                groups[lr, weight_decay].append(parameter)
        is_cuda = self.class_layers.is_cuda
        return [
            Muon(_build_parameter_groups(muon_parameters), torch.bfloat16 if is_cuda else torch.float32),
            torch.optim.AdamW(
                _build_parameter_groups(adamw_parameters), betas=(0.9, 0.99), fused=True, capturable=is_cuda
            ),
        ]

    def get_detector_state(self) -> dict[str, Tensor]:
        """Return the stages' weights, with COCO's class layer and the objectness that all datasets share."""
        state = {
            key: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
            for key, tensor in self.state_dict().items()
            if key.startswith(("features.", "heads."))
        }
        coco_layer = self.class_layers[0].detach().cpu()
        for index in range(len(self._stages[2].last)):
            state[f"{HEAD_PREFIX}last.{index}.weight"][-MAX_CLASSES:, :, 0, 0] = coco_layer[:, :-1]
            state[f"{HEAD_PREFIX}last.{index}.bias"][-MAX_CLASSES:] = coco_layer[:, -1]
        state[COCO_OBJECTNESS_OFFSET] = self.objectness_offsets[0].detach().to("cpu", copy=True)
        return {key: tensor.half() if tensor.ndim == 4 else tensor for key, tensor in state.items()}


def _build_parameter_groups(parameters_by_settings: _ParametersBySettings) -> list[dict[str, Any]]:
    return [
        {"params": parameters, "lr": lr, "weight_decay": weight_decay}
        for (lr, weight_decay), parameters in parameters_by_settings.items()
    ]


def _upsample_level(level: Tensor) -> Tensor:
    return functional.interpolate(level, scale_factor=2).to(level.dtype)
