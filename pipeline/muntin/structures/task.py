"""The description of a set of labels, and so of what a model that is trained on them predicts."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator

from muntin.io.pixel_mapping import FULL_16_BIT_RANGE, Bands, LevelRange, PixelMapping, create_pixel_mapping
from muntin.structures.builtin_types import BUILT_IN_FIELD_TYPES, UnresolvedType
from muntin.structures.field_type import FieldType

FieldKind = Literal["box", "points", "vector", "value"] | FieldType
"""The declaration of a field: the name of a built-in type, or an instance of any. `get_field_type` resolves it."""
StoredKind = Annotated[
    FieldKind, PlainValidator(lambda kind: kind if isinstance(kind, FieldType) else str(kind)), PlainSerializer(str)
]
"""A `FieldKind` that is stored as its name, for which `Registry.resolve_field_types` finds the plugin."""

Skeleton = tuple[tuple[int, int], ...]
"""The pairs of landmarks that drawings connect, by index."""

BOXES = "boxes"
LANDMARKS = "landmarks"

DEFAULT_THRESHOLD = 0.25
MIN_POINT_SCORE = 0.25
"""A point with a lower score counts as out of view."""


class Task(BaseModel):
    """The classes, landmarks, fields and pixel format of a set of labelled images."""

    model_config = ConfigDict(frozen=True)

    classes: tuple[str, ...]
    class_ids: dict[str, int] = {}
    """The ids of the classes in the label files, where they have any."""
    points: tuple[str, ...] = ()
    """The names of the points in the `landmarks` field."""
    mirrored_points: tuple[int, ...] | None = None
    """The index of each point after a horizontal flip, or None if that is unknown."""
    skeleton: Skeleton = ()
    fields: dict[str, StoredKind] = {}
    """The kind of each field that objects have beside a box and a class."""
    most_objects: int | None = None
    """The largest number of objects in one training image."""
    range_16_bit: LevelRange = FULL_16_BIT_RANGE
    """The levels that become 0 and 255 in an image of more than 8 bits."""
    has_16_bit_mapping: bool = False
    """Whether `range_16_bit` was fitted to such images."""
    bands: Bands | None = None
    """The bands to read from an image of more than three, numbered from 1."""

    @property
    def field_types(self) -> dict[str, FieldType]:
        """The type of each of `fields`."""
        return get_field_types(self.fields)

    @property
    def pixel_mapping(self) -> PixelMapping:
        """The conversion of this task's images to 8-bit RGB."""
        return create_pixel_mapping(self.range_16_bit, self.has_16_bit_mapping, self.bands)


class Remedy(NamedTuple):
    """A sentence of advice, and the settings that apply it: the stage's own, or dotted keys of the pipeline."""

    action: str
    settings: dict[str, Any]


def get_field_type(kind: FieldKind | str) -> FieldType:
    """Return the type that `kind` declares. A name that is not built in gives an `UnresolvedType`."""
    if isinstance(kind, FieldType):
        return kind
    return BUILT_IN_FIELD_TYPES.get(kind) or UnresolvedType(kind)


def get_field_types(kinds: Mapping[str, FieldKind]) -> dict[str, FieldType]:
    """Return the type of each field in `kinds`, by the field's name."""
    return {name: get_field_type(kind) for name, kind in kinds.items()}


def list_unresolved_kinds(fields: Mapping[str, FieldKind]) -> list[str]:
    """Return the names of the types in `fields` whose plugins have not been loaded."""
    field_types = get_field_types(fields).values()
    return [field_type.name for field_type in field_types if isinstance(field_type, UnresolvedType)]


def build_skeleton(pairs: Iterable[Sequence[str]], points: Sequence[str]) -> Skeleton:
    """Convert `pairs` of names into pairs of indices into `points`, without duplicates or unknown names."""
    indices = {name: index for index, name in enumerate(points)}
    edges = [(indices[start], indices[end]) for start, end in pairs if start in indices and end in indices]
    return tuple(dict.fromkeys(edges))


def resolve_class_thresholds(
    classes: tuple[str, ...], min_score: float | None, thresholds: dict[str, float] | None
) -> list[float]:
    """Return the score threshold of each of `classes`: `min_score`, else its entry in `thresholds`, else 0.25."""
    if min_score is not None:
        return [min_score] * len(classes)
    return [(thresholds or {}).get(name, DEFAULT_THRESHOLD) for name in classes]
