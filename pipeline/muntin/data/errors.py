"""The errors of reading, checking and splitting labels."""

from muntin.utils.errors import InvalidArgumentError, InvalidLabelsError
from muntin.utils.types import PathLike


class LabelFileError(InvalidLabelsError):
    """A label file that cannot be read or parsed. The message is `path:location: reason`.

    Args:
        path: The file, or a description of labels that are in memory.
        reason: What is wrong, and what to do about it.
        location: A line number, or a key such as `annotations[3]`.
    """

    def __init__(self, path: PathLike, reason: str, location: int | str | None = None) -> None:
        if location is None:
            prefix = f"{path}"
        elif isinstance(location, int):
            prefix = f"{path}:{location}"
        else:
            prefix = f"{path}: {location}"
        super().__init__(f"{prefix}: {reason}", path=path, location=location)
        self.reason = reason


class UnknownFormatError(InvalidLabelsError):
    """A file or directory that no reader recognises."""


class AmbiguousFormatError(InvalidLabelsError):
    """A file or directory that two readers of equal rank recognise."""


class AmbiguousImageError(InvalidLabelsError):
    """A label that matches two images equally well, or an image that two label files of one split label."""


class ImageSizeError(InvalidLabelsError):
    """An image whose size is unknown, or contradicts its labels."""


class UntrainableLabelsError(InvalidLabelsError):
    """Labels that leave no object to train on."""


class IncompatibleLabelsError(InvalidLabelsError):
    """Label sets whose classes or fields cannot be joined."""


class InvalidValidationSetError(InvalidLabelsError):
    """Labels in `data.val` that have no image to validate on."""


class BandChoiceError(InvalidArgumentError):
    """A choice of bands that is missing, or that does not fit the images."""

    def __init__(self, message: str) -> None:
        super().__init__(message, parameter="bands")
