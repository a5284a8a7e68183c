"""A model's predictions for one image."""

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from io import BytesIO
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from muntin.io.images import PADDING, ImageSource, Pixels, read_image
from muntin.io.thumbnails import shrink_image
from muntin.structures.builtin_types import BoxType, ValueType
from muntin.structures.drawing import draw_objects
from muntin.structures.field_type import FieldType, round_for_json
from muntin.structures.geometry import describe_upright_boxes, find_geometry
from muntin.structures.supervision_format import convert_to_supervision, parse_supervision
from muntin.structures.task import BOXES, LANDMARKS, MIN_POINT_SCORE, FieldKind, Skeleton, get_field_type
from muntin.utils.console import log_message
from muntin.utils.fonts import get_renderable_name

if TYPE_CHECKING:
    import supervision

FloatArray = NDArray[np.float32]
IntegerArray = NDArray[np.int64]

_MAX_REPR_ROWS = 5
_MAX_NOTEBOOK_SIDE = 1024


@dataclass(frozen=True, eq=False, repr=False)
class Detections:
    """The n detections of one image, in its own pixels and by descending score. Index it like a NumPy array."""

    boxes: FloatArray
    """[n, 4]: x1, y1, x2, y2."""
    scores: FloatArray
    """[n], from 0 to 1."""
    labels: IntegerArray
    """[n]: indices into `classes`."""
    classes: tuple[str, ...]
    fields: dict[str, FloatArray] = field(default_factory=dict)
    """The other outputs of the model's heads, each [n, ...]."""
    image_size: tuple[int, int] | None = None
    """The width and height of the upright image."""
    load_pixels: Callable[[], NDArray[np.uint8] | None] | None = None
    """Returns the image for drawing, or None once it has been freed."""
    kinds: Mapping[str, FieldKind] = field(default_factory=lambda: {LANDMARKS: "points"})
    """The kind of each field. A field that has none is a plain value."""
    frame: int | None = None
    """The index in a video or in a file of several pages, from 0."""
    timestamp: float | None = None
    """Seconds since a video's first frame."""
    track_ids: IntegerArray | None = None
    """[n]: the id that each object keeps from frame to frame, if it is tracked."""
    capped: bool = False
    """Whether the model's `predict.max_detections` was reached, so that objects may be missing."""
    skeleton: Skeleton = ()
    min_point_score: float = MIN_POINT_SCORE
    """A landmark with a lower score is not drawn, and is unlabelled in label files."""
    smoothed: NDArray[np.bool_] | None = None
    """[n, 1 + K]: whether smoothing interpolated each box, and each of its landmarks."""

    @classmethod
    def from_outputs(cls, outputs: Mapping[str, NDArray[Any]], classes: tuple[str, ...], **attributes: Any) -> Self:
        """Wrap the named `outputs` of an exported model. `attributes` are further arguments of the constructor."""
        fields = dict(outputs)
        return cls(fields.pop(BOXES), fields.pop("scores"), fields.pop("labels"), classes, fields, **attributes)

    @classmethod
    def from_supervision(cls, detections: supervision.Detections, classes: Sequence[str] = ()) -> Self:
        """Convert supervision's `detections`, and sort them by score.

        Without `classes`, the class names are those that the detections carry, or else their ids.
        """
        converted = cls(**parse_supervision(detections, classes))
        return converted[np.argsort(-converted.scores, kind="stable")]

    @property
    def names(self) -> list[str]:
        """The class name of each detection."""
        return [self.classes[label] for label in self.labels]

    @property
    def field_types(self) -> dict[str, FieldType]:
        """The type of each of `fields`."""
        return {name: get_field_type(self.kinds.get(name, ValueType.name)) for name in self.fields}

    @property
    def landmarks(self) -> FloatArray | None:
        """[n, K, 3]: x, y, score. None if the model has no points."""
        return self.fields.get(LANDMARKS)

    @property
    def is_point_in_view(self) -> NDArray[np.bool_]:
        """[n, K]: whether each landmark scores at least `min_point_score` and lies inside the image."""
        points = self.fields.get(LANDMARKS, np.zeros((len(self), 0, 3), np.float32))
        is_inside = (points[..., :2] >= 0) & (points[..., :2] <= (self.image_size or np.inf))
        is_in_view: NDArray[np.bool_] = (points[..., 2] >= self.min_point_score) & is_inside.all(-1)
        return is_in_view

    @property
    def outlines(self) -> FloatArray | None:
        """[n, K, 2]: the polygon around each detection, if the model has a geometry such as rotated boxes."""
        if shape_field := find_geometry(self.kinds):
            name, geometry = shape_field
            return geometry.outlines(self.fields[name])
        return None

    @property
    def centres(self) -> FloatArray:
        """[n, 2]: the x and y of each box's centre."""
        return self._describe_boxes()[0]

    @property
    def sizes(self) -> FloatArray:
        """[n, 2]: the width and height of each upright box, or the long and the short side of each rotated one."""
        return self._describe_boxes()[1]

    @property
    def angles(self) -> FloatArray:
        """[n]: the clockwise angle of each rotated box's long side, in degrees in [-90, 90). Upright boxes have 0."""
        return self._describe_boxes()[2]

    def _describe_boxes(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return `centres`, `sizes` and `angles`, as the model's geometry defines them if it has one."""
        if shape_field := find_geometry(self.kinds):
            name, geometry = shape_field
            return geometry.describe_boxes(self.fields[name], self.boxes)
        return describe_upright_boxes(self.boxes)

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: int | slice | list[int] | NDArray[Any]) -> Self:
        """Select the rows at `index`. An integer gives a `Detections` of length 1."""
        rows = np.atleast_1d(np.arange(len(self))[index])
        return replace(
            self,
            boxes=self.boxes[rows],
            scores=self.scores[rows],
            labels=self.labels[rows],
            fields={name: values[rows] for name, values in self.fields.items()},
            track_ids=None if self.track_ids is None else self.track_ids[rows],
            smoothed=None if self.smoothed is None else self.smoothed[rows],
        )

    def __repr__(self) -> str:
        class_counts = [f"{count} {name}" for name, count in Counter(self.names).most_common()]
        field_names = [f"with {name}" for name in self.fields]
        lines = ["Detections: " + ", ".join([*(class_counts or ["none"]), *field_names])]
        for record in self[:_MAX_REPR_ROWS].to_json():
            box = ", ".join(f"{coordinate:.0f}" for coordinate in record["box"])
            lines.append(f"  {record['label']} {record['score']:.2f} at ({box})")
        if len(self) > _MAX_REPR_ROWS:
            lines.append(f"  and {len(self) - _MAX_REPR_ROWS} more")
        return "\n".join(lines)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle without `load_pixels`, because another process cannot reach the image."""
        return vars(self) | {"load_pixels": None}

    def translate(self, x: float, y: float) -> Self:
        """Return the detections moved by `x` and `y` pixels. Vectors and plain values do not change."""
        fields = {}
        for name, field_type in self.field_types.items():
            fields[name] = field_type.translate(self.fields[name], x, y)
        return replace(self, boxes=BoxType().translate(self.boxes, x, y), fields=fields)

    def create_example(self) -> Self:
        """Return one placeholder detection with these fields, from whose JSON a schema can be inferred."""
        boxes = np.array([[0, 0, 1, 1]], np.float32)
        fields = {}
        for name, field_type in self.field_types.items():
            fields[name] = field_type.create_default_values(boxes, self.fields[name].shape[1:])
        scores = np.zeros(1, np.float32)
        labels = np.zeros(1, np.int64)
        return replace(self, boxes=boxes, scores=scores, labels=labels, fields=fields, track_ids=None, smoothed=None)

    def draw(self, image: ImageSource | None = None, *, enlarge: bool = True) -> Image.Image:
        """Draw the detections on `image`, or by default on the image in which they were found.

        If that image has been freed, the background is grey. With `enlarge`, a small image is scaled up, so that
        captions do not hide the objects.
        """
        colour_indices = self.labels.tolist()
        captions = [
            f"{get_renderable_name(self.classes[label], label)} {score:.2f}"
            for label, score in zip(colour_indices, self.scores, strict=True)
        ]
        if self.track_ids is not None:
            colour_indices = self.track_ids.tolist()
            captions = [f"#{track_id} {caption}" for track_id, caption in zip(colour_indices, captions, strict=True)]
        return draw_objects(
            self._load_background() if image is None else read_image(image),
            self.boxes,
            captions,
            colour_indices,
            fields=self.fields,
            kinds=self.kinds,
            skeleton=self.skeleton,
            min_point_score=self.min_point_score,
            enlarge=enlarge,
        )

    def _load_background(self) -> Pixels:
        """Return the image of the detections, or a grey one of its size if it is not available."""
        if self.load_pixels is not None:
            pixels = self.load_pixels()
            if pixels is not None:
                return pixels
            log_message("The image of these detections has been freed, so they are drawn on grey. Pass it to `draw`.")
        width, height = self.image_size or self.boxes[:, 2:].max(0, initial=1).astype(int)
        return np.full((height, width, 3), PADDING, np.uint8)

    def _repr_png_(self) -> bytes:
        """Return the drawing that a notebook displays."""
        buffer = BytesIO()
        shrink_image(self.draw(), _MAX_NOTEBOOK_SIDE).save(buffer, "PNG")
        return buffer.getvalue()

    def to_json(self) -> list[dict[str, Any]]:
        """Return one dictionary for each detection, as `muntin predict` prints them."""
        columns: dict[str, list[Any]] = {
            "label": self.names,
            "score": round_for_json(self.scores).tolist(),
            "box": round_for_json(self.boxes).tolist(),
        }
        for name, field_type in self.field_types.items():
            columns |= field_type.to_json(name, self)
        if self.track_ids is not None:
            columns["track_id"] = self.track_ids.tolist()
        if self.smoothed is not None:
            columns["smoothed_box"] = self.smoothed[:, 0].tolist()
            if self.landmarks is not None:
                columns["smoothed_points"] = [flags.nonzero()[0].tolist() for flags in self.smoothed[:, 1:]]
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def to_json_line(self, image: object, **extra_keys: Any) -> str:
        """Return the line of JSON that `predict`, `serve` and `batch` give for the image or frame named `image`."""
        record: dict[str, Any] = {"image": str(image)}
        if self.frame is not None:
            record |= {"frame": self.frame, "timestamp": self.timestamp}
        record["detections"] = self.to_json()
        if self.capped:
            record["capped"] = True
        return json.dumps(record | extra_keys) + "\n"

    def to_supervision(self) -> supervision.Detections:
        """Convert to supervision's type. Each field is in `data`, and also in supervision's own form if it has one."""
        return convert_to_supervision(self)
