"""Labels in memory, in the continuous pixel coordinates of the upright image."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from muntin.data.image_record import ImageIdentity, ImageRecord
from muntin.io.images import Pixels
from muntin.structures import Detections, Task, find_geometry
from muntin.structures.detections import FloatArray, IntegerArray

if TYPE_CHECKING:
    from muntin.data.model_labels import LabelChecksums

MODEL_LABEL_MARK = "model-labelled by muntin"
"""The text that `muntin predict` writes into label files."""

Split = Literal["train", "val", "test", "unlisted"]
"""`unlisted` is for a labelled image that no published split lists."""

ExifConvention = Literal["upright", "stretched", "mixed"]
"""The coordinates of labels that declare the stored size of a photo with an EXIF orientation: pixels of the upright
image, fractions of the upright image times the stored size, or some of each."""


@dataclass(frozen=True, eq=False)
class Objects:
    """The labelled objects of one image, as parallel arrays. Indexing selects objects."""

    boxes: FloatArray
    """[n, 4]: x1, y1, x2, y2."""
    labels: IntegerArray
    """[n]: indices into the task's classes."""
    ignored: NDArray[np.bool_]
    """[n]: crowds and ignored regions, which are neither objects nor background."""
    fields: dict[str, FloatArray] = field(default_factory=dict)
    """One [n, ...] array for each field of the task."""
    class_only: NDArray[np.bool_] | None = None
    """[n]: regions that are ignored only for their own class, which was never labelled there. None if there is none."""

    @classmethod
    def from_ignored_regions(cls, boxes: FloatArray, labels: IntegerArray, like: Self, task: Task) -> Self:
        """Create ignored objects from [n, 4] `boxes` and [n] `labels`, with default values for the fields of `like`."""
        fields = {}
        for name, values in like.fields.items():
            fields[name] = task.field_types[name].create_default_values(boxes, values.shape[1:])
        return cls(boxes, labels, np.ones(len(boxes), bool), fields)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Concatenate `parts`, which must all have the fields of the first."""
        fields = {}
        for name in parts[0].fields:
            fields[name] = np.concatenate([part.fields[name] for part in parts])
        return cls(
            boxes=np.concatenate([part.boxes for part in parts]),
            labels=np.concatenate([part.labels for part in parts]),
            ignored=np.concatenate([part.ignored for part in parts]),
            fields=fields,
            class_only=np.concatenate([part.is_class_only for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | NDArray[Any] | np.bool_) -> Self:
        fields = {name: values[rows] for name, values in self.fields.items()}
        class_only = None if self.class_only is None else self.class_only[rows]
        return type(self)(self.boxes[rows], self.labels[rows], self.ignored[rows], fields, class_only)

    @property
    def is_class_only(self) -> NDArray[np.bool_]:
        """[n]: `class_only`, or all False if that is None."""
        return np.zeros(len(self), bool) if self.class_only is None else self.class_only

    @property
    def has_unignored(self) -> bool:
        """Whether any object is not ignored."""
        return not self.ignored.all()

    @property
    def sizes(self) -> FloatArray:
        """[n, 2]: the width and height of each box."""
        return self.boxes[:, 2:] - self.boxes[:, :2]

    @property
    def centres(self) -> FloatArray:
        """[n, 2]: the x and y of each box's centre."""
        return (self.boxes[:, :2] + self.boxes[:, 2:]) / 2

    def compute_outlines(self, task: Task) -> FloatArray | None:
        """Return the [n, K, 2] polygons around the objects, or None if `task` has no geometry."""
        geometry_field = find_geometry(task.fields)
        if geometry_field is None:
            return None
        name, geometry = geometry_field
        return geometry.outlines(self.fields[name])


@dataclass(frozen=True, eq=False)
class LabelledImage:
    """An image file and its labels. It holds no pixels."""

    path: Path
    size: tuple[int, int] | None
    """Width and height, where the labels state them. It is always set once the data has been checked."""
    objects: Objects
    split: Split | None = None
    """The published split. An image with none is trained on, unless it is held out."""
    is_normalised: bool = False
    """Whether coordinates are still fractions of the width and height. Checking converts them to pixels."""
    has_label_file: bool = True
    id: int | None = None
    """The image's id in the label file."""
    exif_convention: ExifConvention | None = None
    """Set where the labelling tool is known to declare another size than it draws on."""
    ignored_regions: FloatArray | None = None
    """[n, 4]: boxes in which objects of any class are neither learned nor scored."""
    labelled_row_count: int | None = None
    """The number of `objects` before the ignored regions, which checking appends once for each class."""
    record: ImageRecord | None = None
    """The result of scanning the file. It is always set once the data has been checked."""
    detections: Detections | None = None
    """The model's output, if the objects are predictions. It has the frame, the track ids and the points' scores."""
    is_model_labelled: bool = False
    """Whether the labels are a model's predictions that nobody has changed."""
    label_checksums: LabelChecksums | None = None
    """The checksums in the label file, by which checking decides `is_model_labelled`."""

    @property
    def identity(self) -> ImageIdentity:
        """The digests and thumbnail of the file, which are empty before the data has been checked."""
        return self.record.identity if self.record else ImageIdentity()

    @property
    def split_name(self) -> Split:
        """The published split, or `train` if there is none."""
        return self.split or "train"

    @property
    def labelled_objects(self) -> Objects:
        """The objects that the labels give a class: `objects` without the appended ignored regions."""
        return self.objects if self.labelled_row_count is None else self.objects[: self.labelled_row_count]

    @property
    def has_pixel_coordinates(self) -> bool:
        """Whether the labels are usable without the file: they are in pixels, and state the image's size."""
        return self.size is not None and not self.is_normalised


def has_objects(images: Iterable[LabelledImage]) -> bool:
    """Test whether any of `images` has an object that is not ignored."""
    return any(image.objects.has_unignored for image in images)


def get_identities(images: Iterable[LabelledImage]) -> list[ImageIdentity]:
    return [image.identity for image in images]


@dataclass(frozen=True, eq=False)
class Dataset:
    """Labelled images, the task that names their classes and fields, and the messages from reading them."""

    images: list[LabelledImage]
    task: Task
    problems: list[str] = field(default_factory=list)
    """What was wrong in the labels and what was done about it, each with its file and location."""
    notes: list[str] = field(default_factory=list)
    """The choices that were made in reading the labels."""
    unusable_images: list[LabelledImage] = field(default_factory=list)
    """Images that are missing, damaged or not as declared, or none of whose labels can be read.

    Their labels are still counted, and are converted if they have a size.
    """
    declared_classes: tuple[str, ...] = ()
    """The classes that the labels list, whether or not an object has them."""
    unused_geometries: tuple[str, ...] = ()
    """The names of the labels' geometries that were dropped, because the pipeline learns upright boxes."""

    @property
    def has_model_labels(self) -> bool:
        """Whether any image is model-labelled."""
        return any(image.is_model_labelled for image in chain(self.images, self.unusable_images))

    def select_split(self, split: Split) -> list[LabelledImage]:
        """Return the usable images of `split`. An image with no published split counts as `train`."""
        return [image for image in self.images if image.split_name == split]


@dataclass(frozen=True, eq=False)
class Sample:
    """An image in memory with its objects. The pixels may be shared, so never change them in place."""

    pixels: Pixels
    objects: Objects

    @property
    def size(self) -> tuple[int, int]:
        """Width and height."""
        return self.pixels.shape[1], self.pixels.shape[0]
