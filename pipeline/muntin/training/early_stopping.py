"""Tracking the validation score, to detect when it has stopped improving and to keep the best weights."""

import math

import torch
from torch import Tensor

from muntin.evaluation.training_log import VALIDATION_AP_KEYS, VALIDATION_POINT_ERROR_KEY
from muntin.training.metrics_log import STEPS_PER_RECORD

MIN_IMAGES_TO_KEEP_BEST = 100
"""With fewer scored images the best score is mostly noise, and the final weights are more likely to be better."""
_MIN_RELATIVE_IMPROVEMENT = 0.02
_STATE_KEY = "early_stopping"
_BEST_WEIGHTS_PREFIX = "best/"


def compute_max_interval(patience: int, step_count: int) -> int:
    """Return the most steps between validations with which `patience` can run out in half of `step_count`, or 0."""
    return step_count // compute_min_steps(patience) * STEPS_PER_RECORD


def compute_min_steps(patience: int) -> int:
    """Return the smallest budget of steps in whose first half `patience` can run out."""
    return 2 * (patience + 1) * STEPS_PER_RECORD


class EarlyStopping:
    """Tracks the validation score: the AP, or the negated point error if the model has points.

    Args:
        patience: After how many validations without improvement `should_stop` becomes true. None means never.
        keep_best_weights: Whether to keep a copy of the weights that scored best.
    """

    def __init__(self, patience: int | None, keep_best_weights: bool) -> None:
        self._patience = patience
        self._keep_best_weights = keep_best_weights
        self._best_score = -math.inf
        self._latest_score = -math.inf
        self._validations_since_best = 0
        self._best_weights: dict[str, Tensor] = {}
        self.best_step = 0

    @property
    def should_stop(self) -> bool:
        return self._patience is not None and self._validations_since_best >= self._patience

    @property
    def better_weights(self) -> dict[str, Tensor]:
        """The best weights if they were kept and scored over 2% better than the latest. Otherwise empty."""
        improvement = self._best_score - self._latest_score
        return self._best_weights if improvement > _MIN_RELATIVE_IMPROVEMENT * abs(self._best_score) else {}

    def record_validation(self, step: int, metrics: dict[str, float], weights: dict[str, Tensor]) -> None:
        """Record the validation `metrics`, by their names in the log, that `weights` reached after `step`."""
        average_precision = metrics.get(VALIDATION_AP_KEYS[0])
        if not average_precision:  # A model that detects nothing yet has not stopped improving.
            self._latest_score = -math.inf
            return
        point_error = metrics.get(VALIDATION_POINT_ERROR_KEY)
        self._latest_score = average_precision if point_error is None else -point_error
        self._validations_since_best += 1
        if self._latest_score > self._best_score:
            self._best_score = self._latest_score
            self.best_step = step
            self._validations_since_best = 0
            self._best_weights = {}
            if self._keep_best_weights:
                self._best_weights = {name: tensor.clone() for name, tensor in weights.items()}

    def get_state(self) -> dict[str, Tensor]:
        """Return the entries of the checkpoint from which `load_state` resumes."""
        scalars = [self._best_score, self._latest_score, self.best_step, self._validations_since_best]
        weights = {_BEST_WEIGHTS_PREFIX + name: tensor for name, tensor in self._best_weights.items()}
        return {_STATE_KEY: torch.tensor(scalars, dtype=torch.float64)} | weights

    def load_state(self, state: dict[str, Tensor]) -> None:
        """Restore the result of `get_state` from a checkpoint's `state`, which may hold other entries too."""
        self._best_score, self._latest_score, best_step, validations_since_best = state[_STATE_KEY].tolist()
        self.best_step = int(best_step)
        self._validations_since_best = int(validations_since_best)
        self._best_weights = {
            key.removeprefix(_BEST_WEIGHTS_PREFIX): tensor
            for key, tensor in state.items()
            if key.startswith(_BEST_WEIGHTS_PREFIX)
        }
