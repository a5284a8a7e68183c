"""Building COCO documents, for label files and for the evaluation library."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from muntin.structures import VISIBLE

_COCO_VISIBLE = 2


class CocoBuilder:
    """A builder of one COCO document. Records keep the order in which they are added.

    Args:
        area_decimals: The number of decimal places of each annotation's `area`. None leaves it unrounded.
    """

    def __init__(self, area_decimals: int | None = None) -> None:
        self._area_decimals = area_decimals
        self._images: list[dict[str, Any]] = []
        self._categories: list[dict[str, Any]] = []
        self._annotations: list[dict[str, Any]] = []

    def add_category(self, category_id: int, name: str, **extra_keys: Any) -> None:
        """Add the class `name`. `extra_keys`, such as `keypoints` and `skeleton`, are copied into its record."""
        self._categories.append({"id": category_id, "name": name, **extra_keys})

    def add_image(
        self, image_id: int, file_name: str | None = None, size: tuple[int, int] | None = None, **extra_keys: Any
    ) -> None:
        """Add an image whose `size` is (width, height) in pixels. `extra_keys` are copied into its record."""
        record: dict[str, Any] = {"id": image_id}
        if file_name is not None:
            record["file_name"] = file_name
        if size is not None:
            record["width"], record["height"] = size
        self._images.append(record | extra_keys)

    def add_annotation(
        self,
        image_id: int,
        category_id: int,
        bbox: Sequence[float],
        *,
        is_crowd: bool = False,
        segmentation: Any = None,
        keypoints: Sequence[float] | None = None,
        fields: Mapping[str, Any] | None = None,
    ) -> None:
        """Add an object, and derive its `id`, `area` and `num_keypoints`. Ids count from 1, in the order of the calls.

        Args:
            image_id: The id of its image.
            category_id: The id of its class.
            bbox: x, y, width and height in pixels.
            is_crowd: Whether it is a region to ignore.
            segmentation: A list of flat polygons, or an RLE mask. None omits the key.
            keypoints: Flat x, y, v triples, where v is 0 for an unlabelled point. None omits the key.
            fields: Further keys of the record, with JSON values. They cannot replace a key that COCO defines.
        """
        annotation_id = len(self._annotations) + 1
        area = bbox[2] * bbox[3]
        record: dict[str, Any] = {"id": annotation_id, "image_id": image_id}
        if fields:
            record |= {name: value for name, value in fields.items() if name not in record}
        record["category_id"] = category_id
        record["bbox"] = list(bbox)
        record["area"] = area if self._area_decimals is None else round(area, self._area_decimals)
        record["iscrowd"] = int(is_crowd)
        if segmentation is not None:
            record["segmentation"] = segmentation
        if keypoints is not None:
            record["keypoints"] = list(keypoints)
            record["num_keypoints"] = sum(1 for visibility in keypoints[2::3] if visibility > 0)
        self._annotations.append(record)

    def to_dict(self, info: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Return the document, ready for `json.dumps`. It has the key `info` only if `info` is given."""
        header = {} if info is None else {"info": dict(info)}
        return header | {"images": self._images, "categories": self._categories, "annotations": self._annotations}


def encode_coco_boxes(boxes: ArrayLike) -> NDArray[np.float64]:
    """Convert [n, 4] `boxes` from x1, y1, x2, y2 to x, y, width, height. The subtraction is done in float64."""
    corners = np.asarray(boxes, np.float64).reshape(-1, 4)
    return np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])


def encode_coco_keypoints(
    points: NDArray[Any], unit: tuple[int, int] = (1, 1), decimals: int | None = None
) -> list[float]:
    """Convert one object's points to COCO's flat list: x, y, 2 for a visible point, and 0, 0, 0 for any other.

    Args:
        points: [K, 3]: x and y in pixels, and the point's state.
        unit: The divisors of x and y. Pass the image's width and height to get normalised coordinates.
        decimals: The number of decimal places of x and y. None leaves them unrounded.
    """
    keypoints: list[float] = []
    for x, y, state in points.tolist():
        if state != VISIBLE:
            keypoints += (0, 0, 0)
        elif decimals is None:
            keypoints += (x / unit[0], y / unit[1], _COCO_VISIBLE)
        else:
            keypoints += (round(x / unit[0], decimals), round(y / unit[1], decimals), _COCO_VISIBLE)
    return keypoints
