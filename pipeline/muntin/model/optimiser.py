"""The base class of the stages that update the weights."""

from abc import ABC, abstractmethod

import torch

from muntin.config.pipeline import TrainSection
from muntin.data.stages import BaseStage
from muntin.model.network import Network


class Optimiser(BaseStage, ABC):
    """An optimiser with its learning-rate schedule. It takes no wiring."""

    @abstractmethod
    def build(self, network: Network, train: TrainSection, dtype: torch.dtype) -> list[torch.optim.Optimizer]:
        """Build torch optimisers that partition the trainable parameters, usually with `network.param_groups`.

        Each group's `lr` is its peak learning rate. The state must consist of tensors, because the checkpoint stores
        it.

        Args:
            network: The network to train.
            train: The pipeline's `train` section, with the learning rates and the weight decay.
            dtype: The precision that the network trains in.
        """

    @abstractmethod
    def lr_factor(self, progress: float) -> float:
        """Compute the learning rate as a fraction of its peak, when the fraction `progress` of the budget is spent."""
