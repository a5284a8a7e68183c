"""The annotations of one image by name, as a reader parses them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from muntin.data.samples import ExifConvention, Split

BoxCoordinates = Sequence[float]
"""x1, y1, x2, y2."""
Point = Sequence[float]
"""x, y."""

_MIN_BOX_SIDE = 4.0  # In pixels, for the box around collinear points.


class ParsedObject(NamedTuple):
    """One object, with the arguments of `Sheet.add`."""

    name: str
    box: BoxCoordinates
    ignored: bool
    points: Mapping[str, Point] | None
    fields: Mapping[str, ArrayLike] | None


@dataclass(slots=True, eq=False)
class Sheet:
    """The labels of one image, with classes and points by name, and what is known about where the image is."""

    file: Path
    """The label file."""
    names: Sequence[str]
    """The paths by which the labels may refer to the image, best first. One without an image suffix matches any."""
    within: Sequence[str] = ()
    """Names of directories that contain the image. A name applies only if such a directory holds any image."""
    size: tuple[int, int] | None = None
    """The width and height that the labels declare."""
    split: Split | None = None
    is_normalised: bool = False
    """Whether coordinates are fractions of the width and height."""
    has_label_file: bool = True
    id: int | None = None
    """The image's id in the label file."""
    path: Path | None = None
    """The image, once it is found. A reader may set it."""
    is_optional: bool = False
    """Whether to skip the sheet without a message if there is no such image."""
    objects: list[ParsedObject] = field(default_factory=list)
    needs_image_search: bool = True
    """False if the reader has already searched for the image without success."""
    missing_image_advice: str | None = None
    """Why the image may be missing, and what to do then."""
    exif_convention: ExifConvention | None = None
    """Set where the labelling tool is known to declare another size than it draws on."""
    is_incomplete: bool = False
    """Whether a label could not be read. The image is then left out, or else that object would be background."""
    skipped_names: frozenset[str] = frozenset()
    """The names of its shapes of unsupported kinds, such as polylines."""
    ignored_regions: Sequence[BoxCoordinates] = ()

    @property
    def image_path(self) -> Path:
        """The path at which the image was found, or else the one that the labels give."""
        return self.path or self.file.parent / self.names[0].replace("\\", "/")

    def add(
        self,
        name: str,
        box: BoxCoordinates | None,
        points: Mapping[str, Point] | None = None,
        ignored: bool = False,
        fields: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        """Add an object of the class `name`.

        Args:
            box: x1, y1, x2, y2, or None for the extent of `points`.
            points: The x and y of each labelled point, by name.
            ignored: Whether it is neither an object nor background, as a crowd is.
            fields: The values of further fields, by name.
        """
        if box is None:
            coordinates = np.array(list((points or {}).values()), float)
            padding = np.maximum(0, _MIN_BOX_SIDE - np.ptp(coordinates, axis=0)) / 2
            box = [*(coordinates.min(axis=0) - padding), *(coordinates.max(axis=0) + padding)]
        self.objects.append(ParsedObject(name, box, ignored, points, fields))
