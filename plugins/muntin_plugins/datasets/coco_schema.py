"""The records of a COCO file."""

from typing import Annotated, Any

from pydantic import AliasChoices, Field

from muntin_plugins.datasets.parsing import Record

_NonEmptyString = Annotated[str, Field(min_length=1)]


class CocoImage(Record):
    """An entry of `images`. `split` is an extension that muntin writes."""

    id: str
    file_name: _NonEmptyString = Field(validation_alias=AliasChoices("file_name", "coco_url"))
    width: int | None = None
    height: int | None = None
    split: str | None = None


class CocoCategory(Record):
    """An entry of `categories`. An invalid `skeleton` or `flip_idx` does not invalidate the category."""

    id: str
    name: _NonEmptyString
    keypoints: list[_NonEmptyString] | None = None
    skeleton: Any = None
    flip_idx: Any = None


class CocoAnnotation(Record):
    """An entry of `annotations`. `ignore` and `attributes` are extensions of other tools."""

    image_id: str
    category_id: str
    bbox: list[float] | None = None
    keypoints: list[Annotated[float, Field(allow_inf_nan=True)] | None] | None = None
    segmentation: list[list[float]] | dict[str, Any] | None = None
    iscrowd: bool | None = False
    ignore: Any = None
    attributes: Any = None


class CocoDocument(Record):
    """The top level. Its records are validated one by one, so that an invalid one does not invalidate the file."""

    info: Any = None
    images: list[Any]
    categories: list[Any] = Field(default_factory=list)
    annotations: list[Any]


STANDARD_ANNOTATION_KEYS = {*CocoAnnotation.model_fields, "id", "area", "num_keypoints"}
