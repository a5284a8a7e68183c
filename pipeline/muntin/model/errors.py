"""The errors that assembling a network or a detector raises."""

from muntin.utils.errors import IncompatibleStageError, InvalidArgumentError


class UnsupportedMirrorError(IncompatibleStageError):
    """`predict.mirror` is set, but the heads or the anchors cannot be mirrored."""

    def __init__(self, message: str) -> None:
        super().__init__(message, key="predict.mirror")


class UnsupportedWindowError(IncompatibleStageError):
    """The window cannot carry a head's image map."""


class MissingFieldError(IncompatibleStageError):
    """A stage needs a field that no head decodes at each anchor."""

    def __init__(self, message: str, field_name: str) -> None:
        super().__init__(message)
        self.field_name = field_name


class ArchitectureMismatchError(InvalidArgumentError):
    """The weights of the run to fine-tune do not fit the pipeline's layers."""
