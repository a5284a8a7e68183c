"""How each measure changes from one model to another, on the same images."""

from dataclasses import dataclass
from typing import Literal

from muntin.evaluation.bootstrap import compute_difference_interval, count_images_with_objects, draw_resamples
from muntin.evaluation.evaluation import Evaluation
from muntin.evaluation.measures import MeasureKind

_NEGLIGIBLE_SCORE_DIFFERENCE = 0.01
_NEGLIGIBLE_ERROR_FRACTION = 0.05

ChangeOutcome = Literal["better", "worse", "equal", "unclear"]


@dataclass(frozen=True)
class Change:
    """The values of one `Measure` for two models on the same images.

    Attributes:
        interval: The 95% interval of `difference`, or None if too few images have an object.
    """

    name: str
    kind: MeasureKind
    before: float | None
    after: float | None
    interval: list[float] | None = None
    is_decisive: bool = True

    @property
    def label(self) -> str:
        """The name, with spaces for underscores."""
        return self.name.replace("_", " ")

    @property
    def difference(self) -> float | None:
        return None if self.before is None or self.after is None else self.after - self.before

    @property
    def loss(self) -> float | None:
        """The difference, signed so that a positive value is worse."""
        return None if self.difference is None else self._loss_sign * self.difference

    @property
    def loss_interval(self) -> list[float] | None:
        """The 95% interval of `loss`."""
        return None if self.interval is None else sorted(self._loss_sign * bound for bound in self.interval)

    @property
    def negligible_difference(self) -> float:
        """The largest difference that counts as equal: 0.01 of a score, or 5% of an error."""
        if self.kind == "error":
            return _NEGLIGIBLE_ERROR_FRACTION * (self.before or 0)
        return _NEGLIGIBLE_SCORE_DIFFERENCE

    @property
    def outcome(self) -> ChangeOutcome:
        """Whether the whole interval is negligible, worse or better. It is "unclear" otherwise."""
        if self.before is None and self.after is None:
            return "equal"
        if self.loss_interval is None:
            return "unclear"
        lowest_loss, highest_loss = self.loss_interval
        if max(-lowest_loss, highest_loss) <= self.negligible_difference:
            return "equal"
        if lowest_loss > 0:
            return "worse"
        return "better" if highest_loss < 0 else "unclear"

    @property
    def _loss_sign(self) -> int:
        return 1 if self.kind == "error" else -1

    def __str__(self) -> str:
        before, after = ("none" if value is None else f"{value:.3f}" for value in (self.before, self.after))
        return f"{self.name} {before} -> {after}"


def compare_evaluations(baseline: Evaluation, candidate: Evaluation) -> list[Change]:
    """Return the change from `baseline` to `candidate` of each measure that both have, with the AP first.

    Both get the same resamples of the images, so the difficulty of an image cancels out of the intervals.
    """
    image_weights = draw_resamples(baseline.results.matching)
    image_count = count_images_with_objects(baseline.results.matching)
    changes = []
    for name, before in baseline.measures.items():
        after = candidate.measures.get(name)
        if after is None:
            continue
        interval = None
        if before.value is not None and after.value is not None:
            differences = after.resample(image_weights) - before.resample(image_weights)
            interval = compute_difference_interval(after.value - before.value, differences, image_count)
        is_decisive = before.is_decisive or after.is_decisive
        changes.append(Change(name, before.kind, before.value, after.value, interval, is_decisive))
    return changes


def describe_changes(changes: list[Change]) -> str:
    """Format `changes` as one line, such as "AP 0.500 -> 0.490, F1 0.900 -> 0.880"."""
    return ", ".join(map(str, changes))
