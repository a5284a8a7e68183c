from typing import Annotated, Any

from pydantic import Field
from torch import Tensor

from muntin.data import Remedy
from muntin.model import Canvas, Network, Window


class Whole(Window):
    """Letterbox the whole image: resize it by its long side, and pad it.

    Args:
        size: The long side in pixels. By default it is `model.size`, at which the network trained.
    """

    def __init__(
        self, network: Network, input_size: int, *, size: Annotated[int, Field(ge=16, le=8192)] | None = None
    ) -> None:
        super().__init__()
        self._long_side = size or input_size
        self._compute_padded_size = network.padded_size
        self._size_multiple = max(16, network.size_multiple)

    def remedies(self) -> dict[str, Remedy]:
        """Advise tiles against missed small objects, with the sizes that depend on the window derived anew."""
        settings = {"predict.window": "tiled", "model.size": "auto", "model.scale": "auto", "train.crop": "auto"}
        return {"small_objects": Remedy("Train on tiles.", settings)}

    def smaller(self, factor: float) -> dict[str, Any]:
        """Return `size` scaled by `factor` and rounded to a multiple of the coarsest stride, which needs no padding."""
        cell_count = max(1, round(factor * self._long_side / self._size_multiple))
        return {"size": self._size_multiple * cell_count}

    def forward(self, size: Tensor) -> list[Canvas]:
        """Plan one canvas for an image of `size`, with the short side rounded to the nearest pixel."""
        image_long_side = size.amax(0)
        scaled_size = ((size * self._long_side + image_long_side // 2) // image_long_side).clamp(min=1)
        return [Canvas.single_view(scaled_size, self._compute_padded_size(scaled_size))]
