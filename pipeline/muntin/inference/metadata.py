"""The metadata of an exported file, which is stored as JSON under the key `muntin`."""

from typing import Any

from pydantic import BaseModel, Field, model_validator

from muntin.io.images import MAX_PIXELS
from muntin.io.pixel_mapping import Bands, LevelRange, PixelMapping, create_pixel_mapping
from muntin.runs.migrations import MODEL_FORMAT, migrate_model_metadata
from muntin.structures.task import Remedy, Skeleton, StoredKind, resolve_class_thresholds

METADATA_KEY = "muntin"
METADATA_FORMAT = MODEL_FORMAT

IMAGE_INPUT = "image"
THRESHOLDS_INPUT = "thresholds"
VIEWS_INPUT = "views"


class NetworkInfo(BaseModel):
    """The input and output contract of a file that was exported with --network-only."""

    columns: list[str]
    """The name of each raw output of an anchor."""
    multiple: int
    """The height and the width of an input must be multiples of this."""


class Resizing(BaseModel):
    """How the window resizes an image for its finest input: by a factor, or else to a long side."""

    scale: float | None = None
    long_side: int = 0
    tiled: bool = False


class Metadata(BaseModel):
    """The task, the settings and the provenance of an exported model. The field names are a stored format."""

    format: int
    classes: tuple[str, ...]
    points: tuple[str, ...]
    fields: dict[str, StoredKind]
    """The kind of each output other than `scores` and `labels`."""
    range_16_bit: LevelRange
    has_16_bit_mapping: bool = False
    bands: Bands | None = None
    model: dict[str, Any]
    predict: dict[str, Any]
    skeleton: Skeleton = ()
    class_ids: dict[str, int] = {}
    most_objects: int | None = None
    """The largest number of objects in one training image."""
    threshold_images: list[str] = []
    """Part of the `TrainingRecord`, like `trained_on`. Both are empty unless the file embeds the record."""
    fixed_threshold_classes: tuple[str, ...] = ()
    """The classes whose threshold the user set, which cross-fitting does not change."""
    trained_on: str | None = Field(default=None, repr=False)
    max_pixels: int = MAX_PIXELS
    resizing: Resizing
    remedies: dict[str, Remedy] = {}
    """The stages' advice for the report, by problem."""
    int8: bool = False
    date: str | None = None
    """The date of the export. Earlier files have neither this nor the next three fields."""
    version: str | None = None
    """The version of muntin that exported the file."""
    validation: dict[str, int | float] | None = None
    """This file's metrics on unseen images, and the number of those as `images`."""
    starting_weights: list[dict[str, str]] | None = None
    """The `source` and the `licence` of each pretrained stage."""
    network: NetworkInfo | None = None
    """Set only in a file that holds nothing but the network."""

    @model_validator(mode="before")
    @classmethod
    def _migrate_values(cls, values: dict[str, Any]) -> dict[str, Any]:
        return migrate_model_metadata(values)

    @property
    def pixel_mapping(self) -> PixelMapping:
        """The mapping from an image's stored levels and bands to this model's uint8 RGB input."""
        return create_pixel_mapping(self.range_16_bit, self.has_16_bit_mapping, self.bands)

    @property
    def thresholds(self) -> list[float]:
        """The stored score threshold of each class."""
        return resolve_class_thresholds(self.classes, self.predict.get("min_score"), self.predict.get("thresholds"))
