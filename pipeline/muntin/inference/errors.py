"""The errors of loading and running an exported model."""

from muntin.utils.errors import InvalidArgumentError, InvalidModelError, MuntinError


class DamagedMetadataError(InvalidModelError):
    """A model's muntin metadata does not parse, or contradicts its graph."""


class NewerModelFormatError(InvalidModelError):
    """A model has a newer format than this version of muntin reads."""


class NetworkOnlyModelError(InvalidModelError):
    """A model was exported with --network-only, so it cannot produce detections."""


class ProviderNotInstalledError(InvalidArgumentError):
    """The installed onnxruntime build lacks the requested execution provider."""


class ProviderStartError(MuntinError):
    """An installed execution provider failed to start, or to load the model."""


class InferenceError(MuntinError):
    """onnxruntime failed while it ran the model on an image."""


class UnsupportedInputError(InvalidArgumentError):
    """An input cannot be combined with the requested format or options, or with the other inputs."""


class FailedInputsError(MuntinError):
    """A command finished, but `failure_count` of its inputs could not be read."""

    def __init__(self, message: str, *, failure_count: int) -> None:
        super().__init__(message)
        self.failure_count = failure_count


class ClusterError(MuntinError):
    """A Ray cluster cannot be joined, or cannot run the job."""
