"""How much of the training budget is spent, and the learning rate that follows from it."""

from collections.abc import Callable

from muntin.config.pipeline import TrainSection

_EARLY_COOLDOWN_FRACTION = 0.25  # An early cooldown lasts this fraction of the training before it.


class TrainingSchedule:
    """The steps and the time spent so far, measured against the budget.

    Args:
        settings: Gives the budget, as `minutes` or as `steps`.
        compute_lr_factor: Maps the spent fraction of the budget to a fraction of the peak learning rate.
    """

    def __init__(self, settings: TrainSection, compute_lr_factor: Callable[[float], float]) -> None:
        self._settings = settings
        self._compute_lr_factor = compute_lr_factor
        self.step = 0
        """The number of steps taken."""
        self.seconds = 0.0
        """The total time of those steps."""
        self.early_cooldown_start = 1.0
        """The fraction of the budget at which an early cooldown started, or 1 if none has."""

    @property
    def progress(self) -> float:
        """The completed fraction of the training, which an early cooldown shortens."""
        return self._spent_fraction / self._end_fraction

    @property
    def lr_factor(self) -> float:
        """The next step's fraction of the peak learning rate. An early cooldown lowers it linearly to its last."""
        start = self.early_cooldown_start
        if self._spent_fraction <= start:
            return self._compute_lr_factor(self._spent_fraction)
        cooldown_progress = (self._spent_fraction - start) / (self._end_fraction - start)
        start_factor = self._compute_lr_factor(start)
        end_factor = self._compute_lr_factor(1)
        return (1 - cooldown_progress) * start_factor + cooldown_progress * end_factor

    def start_early_cooldown(self) -> bool:
        """Start lowering the learning rate now, and end soon. Return False if training would end that soon anyway."""
        shortens_training = (1 + _EARLY_COOLDOWN_FRACTION) * self._spent_fraction < self._end_fraction
        if shortens_training:
            self.early_cooldown_start = self._spent_fraction
        return shortens_training

    @property
    def _spent_fraction(self) -> float:
        if self._settings.minutes:
            return self.seconds / (60 * self._settings.minutes)
        return self.step / (self._settings.steps or 1)

    @property
    def _end_fraction(self) -> float:
        """The fraction of the budget at which training ends."""
        return min(1, (1 + _EARLY_COOLDOWN_FRACTION) * self.early_cooldown_start)
