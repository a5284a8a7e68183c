"""The check of the wiring that backbones share."""

from muntin import IncompatibleStageError
from muntin.model import Level


def check_input_is_image(levels: list[Level]) -> None:
    """Raise `IncompatibleStageError` unless the incoming `levels` are one map of three channels at stride 1."""
    if [(level.stride, level.channels) for level in levels] != [(1, 3)]:
        raise IncompatibleStageError("it works on the image itself, so it must be the first of `features`.")
