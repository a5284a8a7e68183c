from collections.abc import Callable
from itertools import product
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat
from torch import Tensor

from muntin import IncompatibleStageError
from muntin.model import CellAnchors, Level, Size

PositiveFloats = Annotated[tuple[PositiveFloat, ...], Field(min_length=1)]

_SSD_SIZES = ((0.2, 0.272), (0.37, 0.447), (0.54, 0.619), (0.71, 0.79), (0.88, 0.961))
_FIT_STEP_FACTORS = (1.5, 1.25, 1.25, 1.1, 1.1, 1.04)


class Multibox(CellAnchors):
    """SSD's default boxes: every size with the first ratio, then the first size with each later ratio.

    Args:
        sizes: For each level, sizes as fractions of the image's height.
        ratios: Aspect ratios, as width over height.
    """

    follow_view = True
    defaults: ClassVar[dict[str, Any]] = {
        "train.assigner": {"use": "iou", "hard_negatives": 3},
        "predict.select": "nms",
    }

    def __init__(
        self,
        levels: list[Level],
        *,
        sizes: tuple[PositiveFloats, ...] = _SSD_SIZES,
        ratios: PositiveFloats = (1.0, 2.0, 0.5),
    ) -> None:
        super().__init__(levels, per_cell=[len(level_sizes) + len(ratios) - 1 for level_sizes in sizes])
        if len(sizes) != len(levels):
            raise IncompatibleStageError(f"`sizes` has {len(sizes)} lists, but the features give {len(levels)} levels.")
        self._sizes = sizes
        self._ratios = ratios

    def shapes(self, index: int, view: Size) -> Tensor:
        """Return the [anchors per cell, 2] widths and heights on level `index`, scaled by the height of `view`."""
        sizes = self._sizes[index]
        size_ratio_pairs = [(size, self._ratios[0]) for size in sizes]
        size_ratio_pairs += [(sizes[0], ratio) for ratio in self._ratios[1:]]
        relative_shapes = [(size * ratio**0.5, size / ratio**0.5) for size, ratio in size_ratio_pairs]
        return torch.tensor(relative_shapes) * view[0]

    def fit(self, sides: NDArray[Any], mean_iou: Callable[[dict[str, Any]], float]) -> dict[str, Any]:
        """Maximise `mean_iou` over `sizes` and `ratios` by coordinate ascent.

        It starts from the better of the current sizes and evenly spaced quantiles of the objects' `sides`.
        """
        level_ends = np.cumsum([len(sizes) for sizes in self._sizes])

        def unpack_settings(values: NDArray[Any]) -> dict[str, Any]:
            """Split `values` into each level's sizes and then the ratios, rounded to three significant digits."""
            groups = []
            for group in np.split(values, level_ends):
                groups.append([float(f"{value:.3g}") for value in group])
            return {"sizes": groups[:-1], "ratios": groups[-1]}

        def compute_mean_iou(values: NDArray[Any]) -> float:
            return mean_iou(unpack_settings(values))

        current_values = np.concatenate([*self._sizes, self._ratios])
        quantile_sizes = np.quantile(sides, np.linspace(0.05, 0.95, level_ends[-1]))
        quantile_values = np.concatenate([quantile_sizes, self._ratios])
        best_values = max(current_values, quantile_values, key=compute_mean_iou)
        best_iou = compute_mean_iou(best_values)
        for factor, index, exponent in product(_FIT_STEP_FACTORS, range(len(best_values)), (1, -1)):
            exponents = exponent * (np.arange(len(best_values)) == index)
            candidate_values = best_values * factor**exponents
            candidate_iou = compute_mean_iou(candidate_values)
            if candidate_iou > best_iou:
                best_values = candidate_values
                best_iou = candidate_iou
        return unpack_settings(best_values)
