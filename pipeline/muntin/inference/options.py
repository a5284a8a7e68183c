"""The options of `muntin predict` that determine its results."""

from collections.abc import Sequence
from dataclasses import dataclass

from muntin.inference.arguments import check_crop, check_max_instances, check_min_score
from muntin.structures.task import MIN_POINT_SCORE
from muntin.utils.errors import InvalidArgumentError
from muntin.utils.types import CropRegion, PathLike


@dataclass(frozen=True, kw_only=True)
class PredictionOptions:
    """The parameters of `muntin.predict` of the same names."""

    min_score: float | None = None
    min_point_score: float = MIN_POINT_SCORE
    crop: CropRegion | None = None
    bands: Sequence[int] | None = None
    track: bool = False
    max_instances: int | None = None
    smooth: bool = False
    reconnect: float = 0
    draw: PathLike | None = None
    threads: int | None = None
    provider: str = "cpu"

    def check_ranges(self) -> None:
        """Raise `InvalidArgumentError` for the first numeric option that is out of range."""
        if not 0 <= self.min_point_score <= 1:
            message = f"--min-point-score must be between 0 and 1, got {self.min_point_score}."
            raise InvalidArgumentError(message, parameter="min_point_score")
        if not self.reconnect >= 0:
            raise InvalidArgumentError(f"--reconnect must be 0 or more, got {self.reconnect}.", parameter="reconnect")
        if self.max_instances is not None:
            check_max_instances(self.max_instances)
        if self.min_score is not None:
            check_min_score(self.min_score)
        if self.crop is not None:
            check_crop(self.crop)
