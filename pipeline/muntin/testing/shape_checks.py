"""The conformance checks of the shapes, dtypes and ranges that a stage's tensors have."""

import torch
from torch import Tensor

from muntin.model import (
    BACKGROUND,
    IGNORED,
    Canvas,
    Features,
    Head,
    ImageMapHead,
    Level,
    Size,
    box_sizes,
    create_centred_boxes,
)
from muntin.structures import Task, get_field_type
from muntin.testing.case import StageCase, require_condition
from muntin.testing.harness import MAX_DETECTIONS, StageHarness, derive_geometries
from muntin.testing.scenes import erase_object, format_value_shape

_IMAGE_SIZES = ((1, 1), (97, 33), (33, 97), (640, 480))
_BATCH_SIZE = 2
_ANCHOR_COUNT = 5


@torch.no_grad()
def check_feature_shapes(case: StageCase) -> None:
    """Check that the feature maps of the stage of `case` have the channels and strides that its `levels` declare."""
    harness = StageHarness(case)
    (height, width), maps = _compute_feature_maps(harness)
    levels = harness.network.levels
    require_condition(len(maps) == len(levels), f"it gives {len(maps)} maps, and its `levels` declare {len(levels)}.")
    for index, (level, feature_map) in enumerate(zip(levels, maps, strict=True)):
        actual_shape = list(feature_map.shape)
        expected_shape = [_BATCH_SIZE, level.channels, _count_cells(level, height), _count_cells(level, width)]
        require_condition(
            actual_shape == expected_shape,
            f"map {index} of {width}x{height} inputs is {actual_shape}, and `levels` make it {expected_shape}. "
            "Correct that level's channels or stride.",
        )


@torch.no_grad()
def check_anchor_shapes(case: StageCase) -> None:
    """Check that the stage of `case` gives as many anchors as its `per_cell` declares, each with an area."""
    anchors, grids, anchor_counts = generate_anchors(StageHarness(case))
    expected_count = sum(anchor_counts)
    require_condition(
        anchors.shape == (expected_count, 4) and anchors.dtype == torch.float32,
        f"it gives {anchors.dtype} {list(anchors.shape)} for grids {grids}, "
        f"and `per_cell` makes it float32 [{expected_count}, 4].",
    )
    require_condition(
        (box_sizes(anchors) > 0).all(),
        "some anchors have no area. Give x1, y1, x2, y2, as `create_centred_boxes` does.",
    )


@torch.no_grad()
def check_head_shapes(case: StageCase) -> None:
    """Check the raw outputs, the decoded fields and the scores of the head of `case` against its declarations."""
    harness = StageHarness(case)
    head = harness.head
    input_size, maps = _compute_feature_maps(harness)
    expected_shapes = [
        [_BATCH_SIZE, anchors_per_cell * head.width, *feature_map.shape[2:]]
        for feature_map, anchors_per_cell in zip(maps, harness.network.anchors.per_cell, strict=True)
    ]
    actual_shapes = [list(output.shape) for output in head(maps)]
    require_condition(
        actual_shapes == expected_shapes,
        f"`forward` gives {actual_shapes}, and `width` times the anchors of a cell makes it {expected_shapes}.",
    )
    require_condition(
        len(head.columns) in (0, head.width),
        f"`columns` must name each of the {head.width} outputs of `width`, got {len(head.columns)} names.",
    )
    preds = 3 * torch.randn(_BATCH_SIZE, _ANCHOR_COUNT, head.width)
    anchors = create_centred_boxes(torch.rand(_ANCHOR_COUNT, 2), torch.rand(_ANCHOR_COUNT, 2) + 8)
    map_fields = {}
    if isinstance(head, ImageMapHead):
        map_values = head.compute_image_map(maps)
        _check_image_map_shape(map_values, head.image_map_stride, input_size)
        map_fields = harness.decode_image_map(head.locate_image_map(map_values[:1]), preds[0], anchors, anchors)
    for head_preds, further_fields in [(preds, {}), (preds[0], map_fields)]:
        fields = head.decode(head_preds, anchors)
        require_condition(
            fields.keys() | map_fields.keys() == head.fields.keys(),
            f"it decodes {[*fields, *map_fields]}, and `fields` declares {list(head.fields)}. They must be the same.",
        )
        _check_field_shapes(head, fields | further_fields, head_preds, harness.task)
    if head.gives_score:
        scores = head.score(preds)
        expected_shape = [_BATCH_SIZE, _ANCHOR_COUNT, len(harness.task.classes)]
        require_condition(
            list(scores.shape) == expected_shape,
            f"`score` must give one number for each anchor and class, {expected_shape}, got {list(scores.shape)}.",
        )
        is_in_range = ((scores >= 0) & (scores <= 1)).all()
        require_condition(is_in_range, "`score` must lie in 0..1. Apply a sigmoid or a softmax.")


@torch.no_grad()
def check_assigner_shapes(case: StageCase) -> None:
    """Check that the assigner of `case` matches anchors only to existing objects, with weights from 0 to 1."""
    harness = StageHarness(case)
    images, targets = harness.collate_scenes([*harness.scenes[1:], erase_object(harness.scenes[0])])
    preds, anchors, *_ = harness.network(images)
    boxes = harness.network.decode_boxes(preds, anchors)
    matches = harness.assign_anchors(anchors, boxes, harness.network.compute_scores(preds), targets)
    require_condition(
        matches.objects.shape == matches.weights.shape == preds.shape[:2],
        "`objects` and `weights` must both be [B, N].",
    )
    valid_indices = torch.tensor([0, BACKGROUND, IGNORED])  # A scene has at most one object.
    require_condition(
        torch.isin(matches.objects, valid_indices).all(), "`objects` holds indices that are out of range."
    )
    require_condition(
        matches.take(targets.real).all(), "it matches anchors to padding. Leave out what is false in `targets.real`."
    )
    require_condition(matches.positive.any(), "it matches no anchor to any object.")
    require_condition(
        ((matches.weights >= 0) & (matches.weights <= matches.positive)).all(),
        "`weights` must lie in 0..1, and be 0 without an object.",
    )


@torch.no_grad()
def check_window_shapes(case: StageCase) -> None:
    """Check that the window of `case` plans valid network inputs for tiny, narrow and ordinary images."""
    harness = StageHarness(case)
    for width, height in _IMAGE_SIZES:
        canvases = harness.detector.window(torch.tensor([width, height]))
        context = f"for a {width}x{height} image"
        require_condition(any(len(canvas.origins) for canvas in canvases), f"it plans no network input {context}.")
        for canvas in canvases:
            _check_canvas(canvas, harness, context)


@torch.no_grad()
def check_select_shapes(case: StageCase) -> None:
    """Check that the selector of `case` gives unique indices by descending score, for zero, one and many boxes."""
    select = StageHarness(case).detector.select
    for count in (0, 1, 10 * MAX_DETECTIONS):
        boxes = create_centred_boxes(500 * torch.rand(count, 2), 5 + 20 * torch.rand(count, 2))
        scores = torch.rand(count)
        labels = torch.randint(len(case.task.classes), (count,))
        indices = select(boxes, scores, labels, **derive_geometries(boxes, select))
        require_condition(
            indices.dtype == torch.int64 and indices.ndim == 1,
            f"it must give int64 [n] indices, got {indices.dtype} {list(indices.shape)}.",
        )
        valid_indices = set(indices.tolist()) & set(range(count))
        require_condition(len(valid_indices) == len(indices), "its indices repeat, or are out of range.")
        require_condition(
            len(indices) <= MAX_DETECTIONS, f"it keeps {len(indices)} predictions, and `limit` is {MAX_DETECTIONS}."
        )
        require_condition(
            (scores[indices].diff() <= 0).all(), "the best prediction must come first. Order them by `select_top_k`."
        )


def generate_anchors(harness: StageHarness) -> tuple[Tensor, list[Size], list[int]]:
    """Return the [N, 4] anchors of a non-square input, each level's grid, and the count that `per_cell` gives it."""
    input_size, maps = _compute_feature_maps(harness)
    generator = harness.network.anchors
    grids = [(feature_map.shape[2], feature_map.shape[3]) for feature_map in maps]
    anchor_counts = [
        row_count * column_count * anchors_per_cell
        for (row_count, column_count), anchors_per_cell in zip(grids, generator.per_cell, strict=True)
    ]
    return generator(grids, input_size), grids, anchor_counts


def _check_image_map_shape(values: Tensor, stride: int, input_size: Size) -> None:
    """Check that the image map `values` has one cell for each `stride` pixels of an input of `input_size`."""
    height, width = input_size
    require_condition(
        values.ndim == 4 and (len(values), *values.shape[2:]) == (_BATCH_SIZE, height // stride, width // stride),
        f"`compute_image_map` gives {list(values.shape)} for {width}x{height} inputs, and `image_map_stride` "
        f"makes it [{_BATCH_SIZE}, C, {height // stride}, {width // stride}].",
    )


def _check_field_shapes(head: Head, fields: dict[str, Tensor], head_preds: Tensor, task: Task) -> None:
    """Check that the `fields` that `head` decoded from `head_preds` have the types that it and `task` declare."""
    leading_shape = head_preds.shape[:-1]
    for name, values in fields.items():
        field_type = get_field_type(head.fields[name])
        has_leading_axes = values.shape[: len(leading_shape)] == leading_shape
        require_condition(
            has_leading_axes and field_type.accepts_shape(values.shape[len(leading_shape) :]),
            f"it decodes `{name}` as {list(values.shape)} from outputs of {list(head_preds.shape)}. "
            f"Keep the leading axes, and end a {field_type} in {format_value_shape(field_type)}.",
        )
        labelled_type = task.field_types.get(name, field_type)
        require_condition(
            labelled_type == field_type, f"it declares `{name}` a {field_type}, and the labels a {labelled_type}."
        )


def _check_canvas(canvas: Canvas, harness: StageHarness, context: str) -> None:
    """Check that the views of `canvas` lie inside it and suit the network. `context` names the image in messages."""
    scaled_size, padded_size, origins = canvas
    require_condition(
        scaled_size.shape == padded_size.shape == origins.shape[1:] == (2,)
        and {scaled_size.dtype, padded_size.dtype, origins.dtype} == {torch.int64},
        "a canvas holds int64 tensors: `scaled_size` [2], `padded_size` [2] and `origins` [V, 2].",
    )
    require_condition(
        (scaled_size >= 1).all(), f"`scaled_size` is {scaled_size.tolist()} {context}. Clamp it to at least 1."
    )
    require_condition((padded_size >= scaled_size).all(), f"`padded_size` is less than `scaled_size` {context}.")
    crop_size = harness.detector.window.crop
    view_size = torch.full((2,), crop_size) if crop_size else padded_size
    is_inside = ((origins >= 0) & (origins + view_size <= padded_size)).all()
    require_condition(
        is_inside and (crop_size or len(origins) == 1),
        f"an input extends beyond the letterboxed image {context}. Pad it more, or set `crop`.",
    )
    require_condition(
        harness.network.receptive_field or view_size.equal(harness.network.padded_size(view_size)),
        f"the network cannot take an input of {view_size.tolist()} {context}. Pad it by `network.padded_size`.",
    )


def _compute_feature_maps(harness: StageHarness) -> tuple[Size, list[Tensor]]:
    """Run the feature stages on two random non-square inputs, and return their height and width and the last maps."""
    width, height = harness.network.padded_size(torch.tensor([128, 96])).tolist()
    maps = [torch.rand(_BATCH_SIZE, 3, height, width)]
    for stage in harness.network.features:
        assert isinstance(stage, Features)
        maps = stage(maps)
    return (height, width), maps


def _count_cells(level: Level, length: int) -> int:
    """Return the number of cells that `level` declares along `length` pixels of the input."""
    return 1 if level.pooled else (length - (level.window or 1)) // level.stride + 1
