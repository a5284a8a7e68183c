"""The errors of reading images and writing files, where callers must tell the causes apart."""

from muntin.utils.errors import FileError, OutputExistsError, UnreadableImageError


class FileWriteError(FileError):
    """The operating system refused a write, for example because the disk is full."""


class OutputIsInputError(OutputExistsError):
    """An output path is one of the command's inputs, which even `overwrite` does not replace."""


class ImageTooLargeError(UnreadableImageError):
    """An image's side, pixel count or byte count is `size`, which exceeds `limit`."""

    def __init__(self, message: str, *, size: int, limit: int) -> None:
        super().__init__(message)
        self.size = size
        self.limit = limit


class BandSelectionError(UnreadableImageError):
    """An image of `band_count` bands needs a selection of bands, or lacks one of the selected `bands`."""

    def __init__(self, message: str, *, band_count: int, bands: tuple[int, ...] | None) -> None:
        super().__init__(message)
        self.band_count = band_count
        self.bands = bands
