"""A box side as a distribution over bins, trained by the distribution focal loss (DFL; Li et al., 2020).

The bins are spaced evenly in the log of the distance, so that a few cover both small and large objects.
"""

import torch
from torch import Tensor

BIN_COUNT = 14
BIN_COLUMNS = [f"{side}, bin {index}" for side in ("left", "top", "right", "bottom") for index in range(BIN_COUNT)]
_MIN_LOG_DISTANCE = -3.0  # 0.05 anchor sides.
_MAX_LOG_DISTANCE = 2.0  # 7.4 anchor sides.
_BIN_SPACING = (_MAX_LOG_DISTANCE - _MIN_LOG_DISTANCE) / (BIN_COUNT - 1)
_LOSS_WEIGHT = 1.5


def compute_expected_sides(logits: Tensor) -> Tensor:
    """Compute the [..., 4] expected log LTRB distances from [..., 4 * BIN_COUNT] `logits`."""
    # This is one 2-D product, because onnxruntime multiplies a batch of small matrices ten times as slowly.
    probabilities = logits.reshape(-1, BIN_COUNT).softmax(-1)
    expectations = probabilities @ _create_bin_values(logits)[:, None]
    return expectations.reshape(*logits.shape[:-1], 4)


def compute_distribution_loss(logits: Tensor, target_sides: Tensor) -> Tensor:
    """Compute the [n] weighted cross-entropy of [n, 4 * BIN_COUNT] `logits`, averaged over the four sides.

    The target distribution is on the two bins around each of the [n, 4] log distances in `target_sides`.
    """
    clamped_sides = target_sides.clamp(_MIN_LOG_DISTANCE, _MAX_LOG_DISTANCE)
    distances_to_bins = (clamped_sides[..., None] - _create_bin_values(logits)).abs()
    target_probabilities = (-distances_to_bins / _BIN_SPACING + 1).clamp(min=0)
    log_probabilities = logits.reshape(target_probabilities.shape).log_softmax(-1)
    return (target_probabilities * log_probabilities).sum(-1).mean(-1) * -_LOSS_WEIGHT


def _create_bin_values(logits: Tensor) -> Tensor:
    """Create the [BIN_COUNT] log distances of the bins, with the dtype and device of `logits`."""
    return torch.arange(BIN_COUNT, dtype=logits.dtype, device=logits.device) * _BIN_SPACING + _MIN_LOG_DISTANCE
