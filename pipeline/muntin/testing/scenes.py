"""The synthetic images on which stages are tested: one bright object on a dark background."""

from collections.abc import Mapping

import numpy as np

from muntin.data import Objects, Sample, build_affine_matrix, transform_objects
from muntin.structures import LANDMARKS, FieldKind, FieldType, Task
from muntin.testing.case import require_condition

SCENE_SIDE = 64
MIRROR_MATRIX = build_affine_matrix(scale=(-1, 1), shift=(SCENE_SIDE, 0))

_MAX_BACKGROUND_LEVEL = 40
_DIAGONAL_SIGNS = [[1, 1], [1, -1], [-1, -1], [-1, 1]]


def create_scene_task(class_count: int, fields: Mapping[str, FieldKind]) -> Task:
    """Return a task with `class_count` classes, a left and a right landmark, and the further `fields`."""
    return Task(
        classes=tuple(f"kind {index}" for index in range(class_count)),
        points=("left", "right"),
        mirrored_points=(1, 0),
        fields={LANDMARKS: "points", **fields},
    )


def generate_scene(task: Task, index: int, value_shapes: Mapping[str, tuple[int, ...]] | None = None) -> Sample:
    """Generate the scene `index`, with a label for each field of `task`, shaped as in `value_shapes` if it is there.

    The object lies in a corner of the image, so that any flip is detectable.
    """
    rng = np.random.default_rng(index)
    label = index % len(task.classes)
    width, height = rng.integers(22, 28, 2).tolist()
    left, top = (rng.integers(2, 6, 2) + 31 * np.array([index % 2, index // 2 % 2])).tolist()
    pixels = rng.integers(10, _MAX_BACKGROUND_LEVEL, (SCENE_SIDE, SCENE_SIDE, 3), np.uint8)
    # Red and green encode the position within the object, and blue its class.
    patch = pixels[top : top + height, left : left + width]
    patch[..., 0], patch[..., 1] = np.meshgrid(np.linspace(170, 255, width), np.linspace(170, 255, height))
    patch[..., 2] = 255 - 100 * label // len(task.classes)

    centre = np.array([left + width / 2, top + height / 2])
    half_diagonal = 0.45 * np.array([width, height]) * _DIAGONAL_SIGNS[index % 4]
    fields = {}
    for name, field_type in task.field_types.items():
        value_shape = (value_shapes or {}).get(name, ())
        fields[name] = np.array([field_type.create_example(centre, half_diagonal, value_shape, rng)], np.float32)
    boxes = np.array([[left, top, left + width, top + height]], np.float32)
    return Sample(pixels, Objects(boxes, np.array([label]), np.zeros(1, bool), fields))


def mirror_scene(scene: Sample, task: Task) -> Sample:
    """Flip the pixels and the labels of `scene` horizontally."""
    return Sample(scene.pixels[:, ::-1].copy(), transform_objects(scene.objects, MIRROR_MATRIX, task))


def erase_object(scene: Sample) -> Sample:
    """Return `scene` without its object, in both pixels and labels."""
    return Sample(scene.pixels.clip(max=_MAX_BACKGROUND_LEVEL), scene.objects[:0])


def check_objects(objects: Objects, task: Task) -> None:
    """Raise `LawError` unless the arrays of `objects` have the shapes, dtypes and fields that `task` declares."""
    count = len(objects)
    require_condition(
        objects.boxes.shape == (count, 4) and objects.boxes.dtype == np.float32 and objects.ignored.shape == (count,),
        "boxes must be float32 [n, 4], with n labels and n `ignored` flags, also where n is 0.",
    )
    class_indices = set(range(len(task.classes)))
    require_condition(set(objects.labels.tolist()) <= class_indices, "labels must be indices into the classes.")
    require_condition(
        objects.fields.keys() == task.fields.keys(),
        f"objects have the fields {list(objects.fields)}, and the task {list(task.fields)}. They must be the same.",
    )
    for name, field_type in task.field_types.items():
        shape = objects.fields[name].shape
        require_condition(
            shape[0] == count and field_type.accepts_shape(shape[1:]),
            f"`{name}` is {list(shape)} for {count} objects. "
            f"Each needs one {field_type} in {format_value_shape(field_type)}.",
        )


def format_value_shape(field_type: FieldType) -> str:
    """Format the shape of one value of `field_type` for a message, such as "[K, 3]"."""
    if field_type.value_shape is None:
        return "the shape of that type"
    lengths = ["K" if length is None else str(length) for length in field_type.value_shape]
    return f"[{', '.join(lengths)}]"
