"""The base class of backbones and necks."""

from abc import abstractmethod

from torch import Tensor

from muntin.model.stages.levels import Level
from muntin.model.stages.trainable import Trainable


class Features(Trainable):
    """A backbone or a neck. Wiring: the incoming `levels`."""

    levels: list[Level]
    """The outgoing feature maps, finest first."""
    pretrained_detector: bool = False
    """Whether it was pretrained to detect objects, so that a short training at a low learning rate is enough."""

    @abstractmethod
    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        """Compute one [B, C, H, W] map for each of `self.levels` from the incoming `maps`.

        The first stage gets one map: the images, as RGB from 0 to 1.
        """
