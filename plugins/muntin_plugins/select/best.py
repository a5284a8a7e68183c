from torch import Tensor

from muntin.model import Select, select_top_k


class Best(Select):
    """Keep only the prediction with the highest score, for one object an image."""

    def __init__(self) -> None:
        super().__init__()

    def forward(self, boxes: Tensor, scores: Tensor, labels: Tensor) -> Tensor:
        """Return the index of the highest of [n] `scores` as a [1] tensor, or an empty one if n is 0."""
        kept: Tensor = select_top_k(scores, 1)
        return kept
