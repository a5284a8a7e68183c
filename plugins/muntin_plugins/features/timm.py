from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

import torch
from pydantic import Field, NonNegativeInt
from torch import Tensor, nn

from muntin import IncompatibleStageError
from muntin.data import Remedy, Survey
from muntin.model import Features, Level
from muntin_plugins.features.checks import check_input_is_image
from muntin_plugins.features.frozen import fold_frozen_norms
from muntin_plugins.features.nano import NANO, NANO_ORIGIN, NANO_WEIGHTS_PATH
from muntin_plugins.features.pyramid import needs_stride_32
from muntin_plugins.features.timm_models import (
    FeatureInfo,
    create_body,
    download_weights,
    list_layers_up_to,
    load_body_weights,
    remove_classifier_expansion,
    remove_layers_after,
)
from muntin_plugins.pretrained import mark_pretrained, open_detector

_DEFAULT_BACKBONE = "mobilenetv4_conv_small.e2400_r224_in1k"
_STRONGER_BACKBONE = "efficientnet_lite0.ra_in1k"
_MIN_IMAGES_TO_UNFREEZE = 300
_MIN_STEPS_TO_UNFREEZE = 8000


class Timm(Features):
    """A pretrained backbone from timm: a convolutional network, or a vision transformer such as DINOv2.

    Args:
        name: The model's name in timm, or muntin_nano, whose weights come with muntin.
        pretrained: Start from pretrained weights, which come from the Hugging Face hub unless `weights` is set.
        weights: A local .safetensors file of the timm model, for training offline. From the file of a pretrained
            detector, the neck and the heads start too.
        max_stride: Leave out the stages beyond this stride, which small objects do not need.
        freeze: Freeze the pretrained layers up to this stride, which saves most of their time.
        freeze_depthwise: Freeze the pretrained depthwise filters too. They are few, but their gradients are slow.
    """

    weight_independent = ("freeze",)
    body: Any
    mean: Tensor
    deviation: Tensor

    def __init__(
        self,
        levels: list[Level],
        *,
        name: str = _DEFAULT_BACKBONE,
        pretrained: bool = True,
        weights: Path | None = None,
        max_stride: Annotated[int, Field(ge=4)] | None = None,
        freeze: NonNegativeInt = 4,
        freeze_depthwise: bool = True,
    ) -> None:
        super().__init__()
        check_input_is_image(levels)
        self.pretrained = pretrained
        self._name = name
        self._weights_path = weights
        self.body, infos = create_body(name)
        self.register_buffer("mean", torch.tensor(self.body.pretrained_cfg["mean"]).view(3, 1, 1))
        self.register_buffer("deviation", torch.tensor(self.body.pretrained_cfg["std"]).view(3, 1, 1))
        self._has_nhwc_outputs = getattr(self.body, "output_fmt", None) == "NHWC"

        infos = self._truncate_body(infos, max_stride)
        self.levels = [Level(info.channels, info.stride, info.stride / 2) for info in infos]
        remaining_channels = remove_classifier_expansion(self.body, infos[-1].module_name)
        if remaining_channels:
            self.levels[-1] = replace(self.levels[-1], channels=remaining_channels)
        detector = open_detector(weights) if pretrained and weights else None
        if detector:
            self.levels = mark_pretrained(self.levels, detector, is_neck=False)

        self._frozen_layers = self._list_layers_to_freeze(infos, freeze, freeze_depthwise) if pretrained else []
        for layer in self._frozen_layers:
            for parameter in layer.parameters(recurse=False):
                parameter.requires_grad = False
        self.train()

    @classmethod
    def suggest(cls, survey: Survey) -> dict[str, Any]:
        """Suggest how much of the backbone to freeze, and whether to drop its last stage."""
        if not survey.fully_convolutional:
            return {}
        # Small objects of even size indicate a fixed camera, whose low-level features are unlike ImageNet's.
        has_fixed_camera = survey.crop_size > 0 and survey.labels.size_spread() < 0.4
        if not has_fixed_camera:
            # On varied scenes, a short fine-tuning or one on few images only degrades pretrained features.
            has_enough_images = survey.labels.images >= _MIN_IMAGES_TO_UNFREEZE
            has_enough_steps = (survey.steps or 0) >= _MIN_STEPS_TO_UNFREEZE
            return {"freeze": 4 if has_enough_images and has_enough_steps else 16}
        if survey.labels.task.points or needs_stride_32(survey):  # Points need the context of the last stage.
            return {"freeze": 4}
        return {"freeze": 4, "max_stride": 16}

    def remedies(self) -> dict[str, Remedy]:
        """Advise a stronger backbone in place of a pretrained MobileNet, against missed and badly placed objects."""
        if not self.pretrained or not self._name.startswith(("mobilenet", NANO)):
            return {}
        stronger_name = _DEFAULT_BACKBONE if self._name == NANO else _STRONGER_BACKBONE
        remedy = Remedy("A stronger backbone may help too.", {"name": stronger_name, "weights": None})
        return {"missed": remedy, "badly_placed": remedy}

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        """Normalise the [B, 3, H, W] images in `maps`, and compute one feature map for each of `self.levels`."""
        images = maps[0]
        if self.training:
            # Broadcasting over three interleaved channels would take a tenth of the step, so this uses whole rows.
            ones_row = torch.ones_like(images[:1, :, :1], memory_format=torch.channels_last)
            normalised = torch.addcmul(ones_row * (-self.mean / self.deviation), images, ones_row / self.deviation)
            outputs = self._training_body(normalised)
        else:
            outputs = self.body((images - self.mean) / self.deviation)
        outputs = outputs[: len(self.levels)]
        return [output.permute(0, 3, 1, 2) if self._has_nhwc_outputs else output for output in outputs]

    def train(self, mode: bool = True) -> Self:
        """Set the training `mode`. Frozen layers stay in evaluation mode, so BatchNorm keeps its statistics."""
        super().train(mode)
        vars(self).pop("_training_body", None)  # The weights or the device may have changed.
        for layer in self._frozen_layers:
            layer.training = False
        return self

    def origin(self) -> tuple[str, str] | None:
        """Return the source and the licence of the pretrained weights, or None if there are none."""
        if not self.pretrained:
            return None
        if self._weights_path:
            return f"a local file of {self._name}", "unknown"
        if self._name == NANO:
            return NANO_ORIGIN
        return f"huggingface.co/{self._repository}", self.body.pretrained_cfg.get("license") or "unknown"

    def load_pretrained(self) -> None:
        """Load the file `weights`, or else the model's published weights, if `pretrained` is set."""
        if not self.pretrained:
            return
        path = self._weights_path
        if path is None:
            path = NANO_WEIGHTS_PATH if self._name == NANO else download_weights(self._name, self._repository)
        load_body_weights(self.body, self._name, path)

    @property
    def _repository(self) -> str:
        """The model's repository on the Hugging Face hub."""
        return self.body.pretrained_cfg.get("hf_hub_id") or f"timm/{self._name}"

    @cached_property
    def _training_body(self) -> nn.Module:
        """The body with its frozen BatchNorm layers folded into their convolutions."""
        return fold_frozen_norms(self.body, self._frozen_layers) if self._frozen_layers else self.body

    def _truncate_body(self, infos: list[FeatureInfo], max_stride: int | None) -> list[FeatureInfo]:
        """Remove the stages of the body beyond `max_stride`, and return those of its maps' `infos` that remain."""
        kept_infos = [info for info in infos if max_stride is None or info.stride <= max_stride]
        if not kept_infos:
            raise IncompatibleStageError(
                f"`max_stride` must be at least {infos[0].stride}, the finest stride of '{self._name}', "
                f"got {max_stride}."
            )
        if kept_infos[-1].module_name != infos[-1].module_name:
            remove_layers_after(self.body, kept_infos[-1].module_name)
        return kept_infos

    def _list_layers_to_freeze(
        self, infos: list[FeatureInfo], max_frozen_stride: int, includes_depthwise: bool
    ) -> list[nn.Module]:
        """List the layers up to `max_frozen_stride` and, if `includes_depthwise`, all depthwise convolutions."""
        frozen_infos = [info for info in infos if info.stride <= max_frozen_stride]
        layers = list_layers_up_to(self.body, frozen_infos[-1].module_name) if frozen_infos else []
        if includes_depthwise:
            for layer in self.body.modules():
                if isinstance(layer, nn.Conv2d) and layer.groups == layer.in_channels:
                    layers.append(layer)
        return layers
