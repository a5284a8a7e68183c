"""The errors of training."""

from muntin.utils.errors import InvalidPipelineError, InvalidRunError, MuntinError


class DeviceError(InvalidPipelineError):
    """The device that `train.device` names is missing, or a trial step on it fails."""


class DivergenceError(MuntinError):
    """A loss or the gradient is not finite at `step`, which counts from 1."""

    def __init__(self, message: str, *, step: int) -> None:
        super().__init__(message)
        self.step = step


class DataChangedError(InvalidRunError):
    """The images or labels of the stopped run at `path` have changed, so it cannot be resumed."""
