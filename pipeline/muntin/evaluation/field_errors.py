"""The errors of a plugin's fields, which each field's `FieldType` defines."""

from typing import NamedTuple

from muntin.evaluation.point_errors import pair_field_values
from muntin.evaluation.results import Results
from muntin.structures import LANDMARKS, Array
from muntin.utils.errors import InvalidLabelsError


class FieldErrors(NamedTuple):
    """The errors of the n labelled elements of a field. An element is a point, a corner, a vector or a number.

    Attributes:
        errors: [n] values, by a name such as "error_px".
        is_correct: [n] mask of the elements within the field type's tolerance.
        image_indices: [n] image of each element.
    """

    errors: dict[str, Array]
    is_correct: Array
    image_indices: Array


def measure_field_errors(results: Results) -> dict[str, FieldErrors]:
    """Measure each field that `results` has both labelled and predicted, except the landmarks and the shape."""
    shared_names = results.detections[0].fields.keys() & results.targets[0].fields.keys()
    return {
        name: _measure_field(results, name)
        for name, field_type in results.data.task.field_types.items()
        if name in shared_names and name != LANDMARKS and not field_type.is_geometry
    }


def compute_field_metrics(results: Results) -> dict[str, dict[str, float]]:
    """Return the means of `measure_field_errors`, by field name and then by error name."""
    metrics = {}
    for name, field in measure_field_errors(results).items():
        metrics[name] = {error_name: float(errors.mean()) for error_name, errors in field.errors.items() if errors.size}
    return metrics


def _measure_field(results: Results, name: str) -> FieldErrors:
    objects, predicted, image_indices = pair_field_values(results, name)
    labelled = objects.fields[name]
    if predicted.size != labelled.size:
        raise InvalidLabelsError(
            f"The field `{name}` has shape {labelled.shape[1:]} in the labels, but {predicted.shape[1:]} in the model."
        )
    field_type = results.data.task.field_types[name]
    errors, is_correct, object_indices = field_type.compute_error(
        predicted.reshape(labelled.shape), labelled, objects.boxes
    )
    return FieldErrors(errors, is_correct, image_indices[object_indices])
