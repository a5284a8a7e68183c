import pytest
import torch

from muntin_plugins.heads.distributions import BIN_COUNT, compute_distribution_loss


def test_distribution_loss_is_the_cross_entropy_against_the_two_nearest_bins():
    logits = torch.randn(1, 4 * BIN_COUNT, generator=torch.Generator().manual_seed(0))
    bins = torch.linspace(-3, 2, BIN_COUNT)
    target_sides = torch.stack([bins[2], 0.75 * bins[5] + 0.25 * bins[6], bins[0] - 9, bins[-1] + 9])[None]
    left, top, right, bottom = logits.view(4, BIN_COUNT).log_softmax(-1)
    cross_entropy = -(left[2] + 0.75 * top[5] + 0.25 * top[6] + right[0] + bottom[-1]) / 4
    assert compute_distribution_loss(logits, target_sides).item() == pytest.approx(1.5 * cross_entropy.item(), rel=1e-4)
