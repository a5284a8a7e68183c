"""Converting the results of a Label Studio annotation to objects."""

from collections import defaultdict

from pydantic import AliasChoices, Field, NonNegativeInt

from muntin.data import Labels, Sheet
from muntin_plugins.datasets.parsing import Record
from muntin_plugins.datasets.shape_assembler import ShapeAssembler
from muntin_plugins.datasets.shapes import DEFAULT_CLASS_NAME

_REGION_TYPES = ("rectangle", "polygon", "ellipse")
SHAPE_TYPES = (*_REGION_TYPES, "keypoint")
"""The supported values of a result's `type`, without the suffix `labels`."""
_IMAGE_LEVEL_TYPES = ("choices", "textarea", "taxonomy", "rating", "number", "datetime")
_CLASS_NAME_KEYS = ("rectanglelabels", "polygonlabels", "keypointlabels", "ellipselabels", "labels")


class _ResultValue(Record):
    """The geometry and the classes of a result. Lengths are percentages of the image's width or height."""

    x: float = 0
    y: float = 0
    width: float = 0
    height: float = 0
    radius_x: float = Field(default=0, alias="radiusX")
    radius_y: float = Field(default=0, alias="radiusY")
    rotation: float = 0
    points: list[tuple[float, float]] = Field(default_factory=list)
    names: list[str] = Field(default_factory=list, validation_alias=AliasChoices(*_CLASS_NAME_KEYS))
    choices: list[str] = Field(default_factory=list)


class LabelStudioResult(Record):
    """An entry of an annotation's `result`: a shape, the class of a shape, a relation or a tag."""

    type: str
    id: str | None = None
    parent_id: str | None = Field(None, alias="parentID")
    to_name: str | None = None
    item_index: NonNegativeInt | None = None
    from_id: str | None = None
    to_id: str | None = None
    original_width: int | None = None
    original_height: int | None = None
    value: _ResultValue = _ResultValue()


class _ResultIndex:
    """The links between the `results` of one image: classes in separate results, parents and relations."""

    def __init__(self, results: list[LabelStudioResult]) -> None:
        self.regions = {result.id: result for result in results if result.id and result.type.startswith(_REGION_TYPES)}
        # With a bare <Rectangle>, the class is in a second result with the same id.
        choices = {result.id: result.value.choices for result in results if result.id and result.type == "choices"}
        names = {result.id: result.value.names for result in results if result.type == "labels"}
        self._class_names = choices | names
        self._related_ids: dict[str | None, set[str | None]] = defaultdict(set)
        for result in results:
            if result.type == "relation":
                self._related_ids[result.from_id].add(result.to_id)
                self._related_ids[result.to_id].add(result.from_id)

    def get_class_names(self, result: LabelStudioResult) -> list[str]:
        return result.value.names or self._class_names.get(result.id) or [DEFAULT_CLASS_NAME]

    def get_region_group(self, region: LabelStudioResult) -> str | None:
        """Return the id of the parent of `region` if that has the same classes, and otherwise the region's own id."""
        parent = self.regions.get(region.parent_id) if region.parent_id else None
        is_part = parent is not None and self.get_class_names(parent) == self.get_class_names(region)
        return region.parent_id if is_part else region.id

    def get_keypoint_group(self, keypoint: LabelStudioResult) -> str | None:
        """Return the group of the owner of `keypoint`: its parent, or else the only region related to it."""
        related_region_ids = self._related_ids[keypoint.id] & self.regions.keys()
        owner_id = keypoint.parent_id
        if not owner_id:
            owner_id = related_region_ids.pop() if len(related_region_ids) == 1 else None
        if owner_id and owner_id in self.regions:
            return self.get_region_group(self.regions[owner_id])
        return owner_id


def add_results(results: list[LabelStudioResult], sheet: Sheet, location: str, labels: Labels) -> None:
    """Add the shapes among the `results` of one image to `sheet`, and report the others to `labels` at `location`."""
    index = _ResultIndex(results)
    assembler = ShapeAssembler(labels, sheet, location)
    for result in results:
        shape_type = result.type.removesuffix("labels")
        if shape_type not in SHAPE_TYPES:
            is_link = shape_type in ("", "relation") or result.id in index.regions
            if not is_link:
                affected_sheet = None if shape_type in _IMAGE_LEVEL_TYPES else sheet
                labels.record_skipped(f"results of the kind '{result.type}'", location, affected_sheet)
            continue
        with labels.one_record(location, sheet):
            if not (result.original_width and result.original_height):
                raise ValueError("a shape has no `original_width` and `original_height`")
            if shape_type != "polygon" and not {"x", "y"} <= result.value.model_fields_set:
                raise ValueError(f"a {shape_type} has no `x` and `y`")
            width, height = sheet.size = result.original_width, result.original_height
            name, *extra_names = index.get_class_names(result)
            for _ in extra_names:
                labels.record_skipped("all but the first of a shape's classes", location)
            if shape_type == "keypoint":
                point = (result.value.x * width / 100, result.value.y * height / 100)
                assembler.add_point(name, point, index.get_keypoint_group(result))
            else:
                _add_region(shape_type, result.value, (width, height), name, index.get_region_group(result), assembler)
    assembler.finish()


def _add_region(
    shape_type: str,
    value: _ResultValue,
    image_size: tuple[int, int],
    class_name: str,
    group: str | None,
    assembler: ShapeAssembler,
) -> None:
    """Convert `value` from percentages of `image_size` to pixels, and add it to `assembler` as a `shape_type`."""
    x_scale = image_size[0] / 100
    y_scale = image_size[1] / 100
    x = value.x * x_scale
    y = value.y * y_scale
    if shape_type == "polygon":
        outline = [(x_percent * x_scale, y_percent * y_scale) for x_percent, y_percent in value.points]
        assembler.add_polygon(class_name, outline, group)
    elif shape_type == "ellipse":
        radii = (value.radius_x * x_scale, value.radius_y * y_scale)
        assembler.add_ellipse(class_name, (x, y), radii, value.rotation, group)
    else:
        box = (x, y, x + value.width * x_scale, y + value.height * y_scale)
        assembler.add_box(class_name, box, group, degrees=value.rotation, pivot=(x, y))
