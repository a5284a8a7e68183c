"""DINOv2's patch features, which the detectors regress so that their own stay general."""

from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor
from torch.nn import functional

DINO_MODEL_NAME = "vit_small_patch14_dinov2.lvd142m"
FEATURE_SIZE = 22
FEATURE_CHANNELS = 96
_PATCH_SIZE = 14
_BATCH_SIZE = 256


class FeatureTeacher:
    """DINOv2, with its patch tokens projected onto their principal components and half whitened."""

    def __init__(self, weights_path: Path, sample: Tensor) -> None:
        """Load the weights at `weights_path`, and fit the projection to the uint8 [n, S, S, 3] images `sample`."""
        overlay = {"file": str(weights_path)}
        model: Any = timm.create_model(
            DINO_MODEL_NAME, pretrained=True, pretrained_cfg_overlay=overlay, img_size=_PATCH_SIZE * FEATURE_SIZE
        )
        self._dtype = torch.float16 if sample.is_cuda else torch.float32
        self._model = model.to(sample.device, self._dtype).eval()
        self._mean = torch.tensor(model.pretrained_cfg["mean"], device=sample.device)[:, None, None]
        self._std = torch.tensor(model.pretrained_cfg["std"], device=sample.device)[:, None, None]
        tokens = torch.cat([self._compute_tokens(images) for images in sample.split(_BATCH_SIZE)]).flatten(0, 1)
        self._token_mean = tokens.mean(0)
        variances, directions = torch.linalg.eigh(torch.cov(tokens.T).cpu())
        directions = directions * directions.sum(0).sign()  # A resumed run must get the same signs.
        projection = directions[:, -FEATURE_CHANNELS:] * variances[-FEATURE_CHANNELS:] ** -0.25
        self._projection = projection.to(sample.device)

    def compute_features(self, images: Tensor) -> Tensor:
        """Return unit vectors [n, FEATURE_SIZE, FEATURE_SIZE, FEATURE_CHANNELS] for uint8 [n, S, S, 3] `images`."""
        batches = [
            (self._compute_tokens(batch) - self._token_mean) @ self._projection for batch in images.split(_BATCH_SIZE)
        ]
        features = functional.normalize(torch.cat(batches), dim=-1)
        return features.view(len(images), FEATURE_SIZE, FEATURE_SIZE, -1)

    @torch.no_grad()
    def _compute_tokens(self, images: Tensor) -> Tensor:
        """Return the [n, patches, channels] tokens of uint8 [n, S, S, 3] `images`, without the class token."""
        planes = images.permute(0, 3, 1, 2).float()
        resized = functional.interpolate(planes, _PATCH_SIZE * FEATURE_SIZE, mode="bilinear")
        normalised = (resized / 255 - self._mean) / self._std
        tokens: Tensor = self._model.forward_features(normalised.to(self._dtype))
        return tokens[:, 1:].float()
