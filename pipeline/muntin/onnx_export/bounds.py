"""The limits on the accuracy that INT8 and `--fastest` may lose."""

import math
from dataclasses import dataclass

from muntin.evaluation.changes import Change
from muntin.utils.errors import InvalidArgumentError


@dataclass(frozen=True)
class AccuracyBounds:
    """The accuracy that a faster file may lose, relative to the float file."""

    max_ap_loss: float
    """The most by which the AP, or a rate such as F1 or PCK, may fall."""
    max_error_growth: float
    """The fraction by which a mean error may grow."""

    def __post_init__(self) -> None:
        for parameter, value in vars(self).items():
            if not value >= 0:
                option = f"--{parameter.replace('_', '-')}"
                raise InvalidArgumentError(f"{option} must be 0 or more, got {value}.", parameter=parameter)

    def find_violations(self, changes: list[Change]) -> list[Change]:
        """Return the decisive `changes` whose measured loss exceeds its bound."""
        return [change for change in changes if change.is_decisive and self._is_violated(change)]

    def find_possible_violations(self, changes: list[Change], image_count: int) -> list[Change]:
        """Return the `changes` of an AP or a mean error whose loss may exceed its bound on other images.

        `image_count` is the number of images with an object on which they were measured.
        """
        comparable = [change for change in changes if change.kind != "rate" and change.before is not None]
        return [change for change in comparable if _estimate_worst_loss(change, image_count) > self._get_bound(change)]

    def _is_violated(self, change: Change) -> bool:
        if change.loss is None:
            return change.before is not None
        # A rate jumps whenever one score or error crosses its threshold, so only a loss beyond that noise counts.
        is_noise = change.kind == "rate" and change.loss_interval is not None and change.loss_interval[0] <= 0
        return change.loss > self._get_bound(change) and not is_noise

    def _get_bound(self, change: Change) -> float:
        """Return the largest acceptable `change.loss`."""
        return self.max_error_growth * (change.before or 0) if change.kind == "error" else self.max_ap_loss


def _estimate_worst_loss(change: Change, image_count: int) -> float:
    """Return the loss of `change` at the worse end of its 95% interval, measured on `image_count` images.

    With too few images for an interval, that is twice the measured loss of a mean error, and unbounded for an AP.
    """
    if change.before is None or change.loss is None:
        return math.inf
    if change.kind == "error":
        return change.loss_interval[1] if change.loss_interval else 2 * change.loss
    if change.loss_interval is None:
        return math.inf
    # Resampling cannot show a kind of image that the sample lacks, so allow for one more image without detections.
    return change.loss_interval[1] + change.before / (image_count + 1)
