"""The conformance checks of augmentations. No torch."""

from collections.abc import Iterator
from copy import deepcopy

import numpy as np

from muntin.config.settings import construct_stage
from muntin.data import Sample
from muntin.structures import LANDMARKS, VISIBLE, Array, Task
from muntin.testing.case import StageCase, require_condition
from muntin.testing.scenes import check_objects, erase_object, generate_scene

_SCENE_COUNT = 40
_WINDOW_SIDE = 24
_VECTOR_FIELD = "forward"
_MIN_CORRECT_FRACTION = 0.8  # An augmentation may sometimes occlude an object.
_MAX_ANGLE_ERROR_DEGREES = 30
_MIN_OBJECT_LEVEL = 100


def check_augment_shapes(case: StageCase) -> None:
    """Check the dtypes and shapes that the augmentation of `case` gives, for scenes with and without an object."""
    for is_empty in (False, True):
        for _, augmented in _augment_scenes(case, is_empty):
            pixels = augmented.pixels
            require_condition(
                pixels.dtype == np.uint8 and pixels.shape[2:] == (3,),
                f"its pixels must be uint8 [H, W, 3], got {pixels.dtype} {list(pixels.shape)}.",
            )
            check_objects(augmented.objects, _create_task(case))


def check_labels_follow_pixels(case: StageCase) -> None:
    """Check that boxes and points stay on their objects, and vectors perpendicular to the line between the points."""
    is_on_object = []
    is_perpendicular = []
    for _, augmented in _augment_scenes(case):
        objects = augmented.objects[~augmented.objects.ignored]
        rows = zip(objects.centres, objects.fields[LANDMARKS], objects.fields[_VECTOR_FIELD], strict=True)
        for centre, points, vector in rows:
            inset_points = 0.6 * points[points[:, 2] == VISIBLE, :2] + 0.4 * centre
            is_on_object.append(all(_is_on_object(augmented, position) for position in [centre, *inset_points]))
            left_to_right = (points[1, :2] - points[0, :2]) @ [1, 1j]
            degrees = np.angle(vector @ [1, 1j] / left_to_right, deg=True)
            is_perpendicular.append(abs(degrees - 90) < _MAX_ANGLE_ERROR_DEGREES)
    advice = "Move the labels with `muntin.data.transform_objects`, by the matrix that moves the pixels."
    require_condition(
        is_on_object and np.mean(is_on_object) >= _MIN_CORRECT_FRACTION,
        f"boxes or points miss their objects. {advice}",
    )
    require_condition(
        np.mean(is_perpendicular) >= _MIN_CORRECT_FRACTION,
        f"vectors do not rotate, or left and right do not swap. {advice}",
    )


def check_augment_determinism(case: StageCase) -> None:
    """Check that the augmentation of `case` gives the same samples twice for the same seeds."""
    for (_, first), (_, second) in zip(_augment_scenes(case), _augment_scenes(case), strict=True):
        require_condition(
            _are_samples_equal(first, second),
            "one seed gave two results, so a resumed run would differ. Take all randomness from `rng`.",
        )


def check_input_unmodified(case: StageCase) -> None:
    """Check that the augmentation of `case` does not modify the sample that it is given."""
    for index, (scene, _) in enumerate(_augment_scenes(case)):
        require_condition(
            _are_samples_equal(scene, generate_scene(_create_task(case), index)),
            "it modified the sample, which is cached. Work on a copy.",
        )


def _create_task(case: StageCase) -> Task:
    """Return the task of `case` with an added vector field."""
    return case.task.model_copy(update={"fields": case.task.fields | {_VECTOR_FIELD: "vector"}})


def _augment_scenes(case: StageCase, is_empty: bool = False) -> Iterator[tuple[Sample, Sample]]:
    """Yield 40 scenes, each with what the augmentation of `case` makes of it. With `is_empty` they have no object."""
    task = _create_task(case)
    augment = construct_stage(case.stage, case.settings, {"task": task, "window": _WINDOW_SIDE})
    extra_scene = generate_scene(task, _SCENE_COUNT)
    for index in range(_SCENE_COUNT):
        scene = generate_scene(task, index)
        if is_empty:
            scene = erase_object(scene)
        yield scene, augment(scene, np.random.default_rng(index), lambda: deepcopy(extra_scene))


def _is_on_object(sample: Sample, position: Array) -> bool:
    """Return whether the pixel of `sample` at the [2] `position` is bright. A position outside the image passes."""
    x, y = position.astype(int).tolist()
    width, height = sample.size
    if not (0 <= x < width and 0 <= y < height):
        return True
    return bool(sample.pixels[y, x].mean() > _MIN_OBJECT_LEVEL)


def _are_samples_equal(first: Sample, second: Sample) -> bool:
    """Return whether `first` and `second` have the same pixels, boxes and fields."""
    return np.array_equal(_flatten_sample(first), _flatten_sample(second))


def _flatten_sample(sample: Sample) -> Array:
    """Concatenate the pixels, boxes and fields of `sample` into one vector."""
    return np.concatenate([sample.pixels, sample.objects.boxes, *sample.objects.fields.values()], axis=None)
