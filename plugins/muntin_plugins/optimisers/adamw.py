from typing import Annotated, Any

import torch
from pydantic import Field
from torch.optim import Optimizer

from muntin.config import Fraction, TrainSection
from muntin.model import Network, Optimiser

PhaseFraction = Annotated[float, Field(gt=0, le=1)]


class AdamW(Optimiser):
    """AdamW, with a linear warm-up, a constant learning rate and a linear cool-down.

    Args:
        warmup: The fraction of the budget over which the learning rate rises.
        cooldown: The fraction over which it falls at the end.
        min_lr: The learning rate at both ends, as a fraction of the peak.
    """

    def __init__(self, *, warmup: PhaseFraction = 0.05, cooldown: PhaseFraction = 0.6, min_lr: Fraction = 0.02) -> None:
        self._warmup = warmup
        self._cooldown = cooldown
        self._min_lr = min_lr

    def build(self, network: Network, train: TrainSection, dtype: torch.dtype) -> list[Optimizer]:
        """Build one AdamW for all trainable parameters of `network`, at the learning rates in `train`."""
        return [self.create_adamw(network.param_groups(train))]

    def lr_factor(self, progress: float) -> float:
        """Compute the trapezoidal schedule's fraction of the peak learning rate, at `progress` from 0 to 1."""
        warmup_factor = progress / self._warmup
        cooldown_factor = (1 - progress) / self._cooldown
        return min(1, self._min_lr + min(warmup_factor, cooldown_factor))

    @staticmethod
    def create_adamw(param_groups: list[dict[str, Any]]) -> Optimizer:
        """Create torch's fused AdamW for `param_groups`."""
        return torch.optim.AdamW(param_groups, betas=(0.9, 0.99), fused=True)
