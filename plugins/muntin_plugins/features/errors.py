"""The errors that downloading and reading pretrained weights raise."""

from muntin import FileError, MuntinError


class DownloadError(MuntinError):
    """Pretrained weights cannot be downloaded."""


class DownloadTimeoutError(DownloadError):
    """The server did not respond in time."""


class ChecksumError(DownloadError):
    """A downloaded file does not have its pinned digest."""


class WeightsFileError(FileError):
    """A file of pretrained weights is missing, damaged or of an unsupported kind."""


class WeightsMismatchError(WeightsFileError):
    """A file holds the weights of other layers than the pipeline's."""


class UnsupportedGraphError(WeightsFileError):
    """A valid ONNX file is not a convolutional network that can be imported."""


class UnsupportedNodeError(UnsupportedGraphError):
    """An ONNX node has no equivalent PyTorch layer."""

    def __init__(self, message: str, op_type: str) -> None:
        super().__init__(message)
        self.op_type = op_type
