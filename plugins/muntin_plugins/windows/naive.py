import torch
from pydantic import PositiveInt
from torch import Tensor

from muntin.model import Canvas, Network
from muntin_plugins.windows.sliding import Scales, Sliding


class Naive(Sliding):
    """Cut out every window and run the network on each.

    Args:
        scales: The factors by which the image is resized. A smaller one finds larger objects.
        stride: Pixels between windows. By default the network's own, which gives the convolutional result.
    """

    def __init__(self, network: Network, *, scales: Scales = (1.0,), stride: PositiveInt | None = None) -> None:
        super().__init__(network, scales, stride)
        self.crop = self.receptive_field

    def forward(self, size: Tensor) -> list[Canvas]:
        """Plan one canvas for each scale of an image of `size`, with a view for every window."""
        canvases = super().forward(size)
        return [canvas._replace(origins=self._compute_origins(canvas.padded_size)) for canvas in canvases]

    def _compute_origins(self, canvas_size: Tensor) -> Tensor:
        """Compute the [V, 2] top left corners of all windows that fit into `canvas_size`, in row-major order."""
        column_count, row_count = (canvas_size - self.receptive_field) // self.stride + 1
        indices = torch.arange((column_count * row_count).item())
        return torch.stack([indices % column_count, indices // column_count], -1) * self.stride
