"""The errors of exporting and verifying a model."""

from muntin.utils.errors import InvalidArgumentError, MuntinError, OutputExistsError


class TracingError(MuntinError):
    """A stage uses an operation that cannot be exported to ONNX."""


class ParityError(MuntinError):
    """PyTorch and onnxruntime disagree.

    `quantity` is what differs: "outputs", "pixels", "scores", "values", "detections" or "metadata".
    """

    def __init__(self, message: str, *, quantity: str | None = None) -> None:
        super().__init__(message)
        self.quantity = quantity


class QuantisationError(MuntinError):
    """No INT8 network is acceptable. `measure_names` are the measures that exceed their bounds, if that is why."""

    def __init__(self, message: str, *, measure_names: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.measure_names = measure_names


class NoValidationDataError(InvalidArgumentError):
    """An export needs labelled images that the run did not train on, and has none that it can use."""

    def __init__(self, message: str) -> None:
        super().__init__(message, parameter="data")


class ProtectedModelError(OutputExistsError):
    """The output is a run's own model, which may only be rebuilt unchanged because the run's report describes it."""
