"""The base class of field types, which holds everything that differs between one kind of field and another."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import supervision

    from muntin.structures.detections import Detections
    from muntin.structures.drawing import Overlay

Array = NDArray[Any]
Region = tuple[float, float, float, float]
"""x1, y1, x2, y2 in pixels."""

TOLERANCE_FRACTION = 0.1
"""The largest error of a correct element, as a fraction of the object's longer side or of a value's range."""
_JSON_DECIMALS = 5


class ElementErrors(NamedTuple):
    """The errors of the m labelled elements of a field. An element is a point, a corner, a vector or a number."""

    errors: dict[str, Array]
    """[m] absolute errors by name, such as `error_px`. `muntin eval` gives the mean of each."""
    is_correct: Array
    """[m]: whether the element is within the type's tolerance."""
    object_indices: Array
    """[m]: the row of the element's object."""


class FieldType(ABC):
    """A kind of per-object field: how its values are transformed, batched, scored, drawn and serialised.

    A subclass needs a `name` and `transform`. The other methods default to those of plain numbers. All take NumPy
    arrays with one row for each of n objects, so that predicting and scoring need no torch. An instance equals its
    `name`, which is all that files store.
    """

    name: str
    """The name under which a plugin offers the type."""
    value_shape: tuple[int | None, ...] | None = None
    """The shape of one object's value, with None for an axis of any length. None accepts every shape."""
    has_position: ClassVar[bool] = True
    """Whether a translation of the image changes the values."""
    has_points: ClassVar[bool] = False
    """Whether a value is [K, 3] points. Those have scores, and a flip must know which of them swap."""
    is_geometry: ClassVar[bool] = False
    """Whether the field is the object's shape. Only `Geometry` sets it."""
    supervision_keys: ClassVar[tuple[str, ...]] = ()
    """The keys of supervision's `data` that `from_supervision` consumes."""
    decoding_advice: ClassVar[str] = "Scale it by the anchor's size, and add the anchor's position if it has one."
    """What a conformance check advises if a head's decoded field does not follow its anchor."""

    @abstractmethod
    def transform(self, values: Array, matrix: Array) -> Array:
        """Return `values` after a flip, rotation, resize or translation of the image.

        Args:
            values: [n, ...], which must not be modified.
            matrix: [2, 3], which maps (x, y, 1) to the new (x, y).
        """

    def translate(self, values: Array, x: float, y: float) -> Array:
        """Return `values` after the image is translated by `x` and `y` pixels."""
        if not self.has_position:
            return values
        return self.transform(values, np.array([[1, 0, x], [0, 1, y]], np.float32))

    def mark_outside(self, values: Array, region: Region, state: float) -> Array:
        """Return the labels `values` with the parts outside `region` set to `state`, if the type has point states."""
        return values

    def create_default_values(self, boxes: Array, value_shape: tuple[int, ...]) -> Array:
        """Return float32 [n, *value_shape] values for objects that are labelled only by their [n, 4] `boxes`."""
        return np.zeros((len(boxes), *value_shape), np.float32)

    def collate(self, arrays: Sequence[Array], slot_count: int) -> Array:
        """Batch the [n, ...] `arrays` of B images into the [B, slot_count, ...] array that a head's loss gets."""
        return pad_and_stack(arrays, slot_count)

    def compute_error(self, predicted: Array, labelled: Array, boxes: Array) -> ElementErrors:
        """Compare each row of `predicted` with that of `labelled`. `boxes` are the [n, 4] labelled boxes.

        By default each number is an element, which is correct within a tenth of its range over the labels.
        """
        errors = np.abs(predicted - labelled).ravel()
        tolerances = TOLERANCE_FRACTION * _compute_value_ranges(labelled)
        object_indices = np.repeat(np.arange(len(labelled)), np.prod(labelled.shape[1:], dtype=int))
        return ElementErrors({"error": errors}, errors <= tolerances, object_indices)

    def split_by_unit(self, values: Any) -> dict[str, Any]:
        """Split `values`, an array or a tensor, into the parts that an export's verification compares.

        The keys select the tolerance: "pixels" and "scores" are absolute, and "values" is relative to the magnitude.
        """
        return {"values": values}

    def draw(self, overlay: Overlay, name: str, values: Array) -> None:  # noqa: B027 - Most types draw nothing.
        """Draw the `values` of the field `name` on `overlay`, after the boxes and their captions."""

    def to_json(self, name: str, detections: Detections) -> dict[str, list[Any]]:
        """Return the JSON keys of the field `name`, each with one entry for each of the `detections`."""
        return {name: round_for_json(detections.fields[name]).tolist()}

    def to_columns(self, name: str, detections: Detections, element_names: Sequence[str] = ()) -> dict[str, list[Any]]:
        """Return the CSV columns of the field `name`, each with one cell for each of the `detections`.

        By default each number is a column, such as `corners.0.x`. `element_names` replace the name and first index.
        """
        values = round_for_json(detections.fields[name])
        coordinate_names = self.get_coordinate_names(values.shape[1:])
        columns = {}
        for index in np.ndindex(values.shape[1:]):
            parts = [name, *map(str, index)]
            if coordinate_names:
                parts[-1] = coordinate_names[index[-1]]
            if element_names:
                parts[:2] = [element_names[index[0]]]
            columns[".".join(parts)] = values[:, *index].tolist()
        return columns

    def get_coordinate_names(self, value_shape: tuple[int, ...]) -> Sequence[str]:
        """Return the column names of the last axis of a value of `value_shape`, or none to number them."""
        return ("x", "y") if value_shape[1:] == (2,) else ()

    def to_supervision(self, name: str, detections: Detections, converted: supervision.Detections) -> None:  # noqa: B027
        """Store the field `name` of `detections` in `converted`, in supervision's native form if there is one."""

    def from_supervision(self, detections: supervision.Detections) -> dict[str, Array]:
        """Return the fields of this type, by name, that supervision's `detections` hold in its native form."""
        return {}

    def create_example(
        self, centre: Array, half_diagonal: Array, value_shape: tuple[int, ...], rng: np.random.Generator
    ) -> Array:
        """Return the label of one synthetic object for the conformance checks.

        Args:
            centre: [2], the object's centre in pixels.
            half_diagonal: [2], the vector from there almost to one of its corners.
            value_shape: The shape in which the head under test decodes the field, or () if there is none.
            rng: The source of any randomness.
        """
        declared_shape = tuple(length or 2 for length in self.value_shape or ())
        return rng.uniform(0, 1, value_shape or declared_shape)

    def accepts_shape(self, value_shape: tuple[int, ...]) -> bool:
        """Return whether one object's value may have `value_shape`."""
        if self.value_shape is None:
            return True
        if len(value_shape) != len(self.value_shape):
            return False
        return all(expected in (None, actual) for expected, actual in zip(self.value_shape, value_shape, strict=True))

    def __repr__(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        return self.name == str(other)

    def __hash__(self) -> int:
        return hash(self.name)


def pad_and_stack(arrays: Sequence[Array], slot_count: int) -> Array:
    """Stack B `arrays` of shape [n, ...] into [B, slot_count, ...], padded with zeros."""
    batch = np.zeros((len(arrays), slot_count, *arrays[0].shape[1:]), arrays[0].dtype)
    for slots, array in zip(batch, arrays, strict=True):
        slots[: len(array)] = array
    return batch


def round_for_json(values: Array) -> Array:
    """Return `values` as float64, rounded to the five decimals of muntin's JSON and CSV."""
    return values.astype(float).round(_JSON_DECIMALS)


def _compute_value_ranges(labelled: Array) -> Array:
    """Return the range over the objects of each number in the [n, ...] `labelled`, flattened.

    A number that is the same for all objects gets its magnitude, or 1 if that is larger.
    """
    if not labelled.size:
        return np.zeros(0)
    ranges = np.ptp(labelled, axis=0)
    ranges = np.where(ranges > 0, ranges, np.maximum(abs(labelled[0]), 1))
    return np.broadcast_to(ranges, labelled.shape).ravel()
