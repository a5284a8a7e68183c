"""Every combination of anchors, window and head either exports with parity or is refused with its reason."""

from itertools import product

import numpy as np
import onnx
import pytest

from muntin import IncompatibleStageError
from muntin.onnx_export.draft import export_detector
from muntin.onnx_export.errors import ParityError
from muntin.onnx_export.parity import verify_detector
from support.blobs import draw_blob_image
from support.pipelines import TINY_BACKBONE, build_untrained_detector, read_preset_heads
from support.structures import make_task

OVERFEAT = {"use": "overfeat", "widths": [4, 12, 12]}
MODELS_BY_ANCHORS = {
    "grid": {"features": [OVERFEAT], "anchors": "grid"},
    "window": {"features": [OVERFEAT], "anchors": "window"},
    "multibox": {"features": [OVERFEAT], "anchors": {"use": "multibox", "sizes": [[0.3, 0.5]]}},
    "image": {"features": [OVERFEAT, {"use": "pool", "width": 8}], "anchors": "image"},
}
WINDOWS = {
    "whole": {"use": "whole", "size": 63},
    "tiled": {"use": "tiled", "size": 48, "scale": 0.8},
    "naive": {"use": "naive", "scales": [1, 0.6]},
    "convolutional": {"use": "convolutional", "scales": [1, 0.6]},
}
HEADS = {
    "boxes": ["classify_localize"],
    "regress": [{"use": "landmark", "method": "regress"}],
    "vote": ["landmark"],
    "boxes+regress": ["classify_localize", {"use": "landmark", "method": "regress"}],
    # The `landmarks` preset's heads, without the padded layers that sliding windows refuse.
    "boxes+vote": [head | {"depth": 0} for head in read_preset_heads("landmarks")],
}
IMAGES = [("blobs", np.asarray(draw_blob_image([(0, 30, 40, 15), (1, 90, 50, 18)])))]


def get_refusal_cause(anchors, window, heads):
    """Return a pattern of the stage that refuses this combination and of its reason, or None if it is valid."""
    if "vote" in heads and anchors != "grid":
        return "'landmark'.*voting"
    if window in ("naive", "convolutional"):
        return {"multibox": f"'{window}'.*size of the input", "image": f"'{window}'.*pooling"}.get(anchors)
    return None


def build_detector(anchors, window, heads):
    task = make_task(class_count=3 if "boxes" in heads else 1, point_count=3)
    return build_untrained_detector(MODELS_BY_ANCHORS[anchors] | {"heads": HEADS[heads]}, task, window=WINDOWS[window])


def verify_content(detector, content):
    return verify_detector(detector, content, "file", IMAGES)


def list_valid_combinations():
    """The quick tier has boxes with each anchor generator and each window, and points with two combinations."""
    combinations = []
    for names in product(MODELS_BY_ANCHORS, WINDOWS, HEADS):
        anchors, window, heads = names
        is_redundant = window == "tiled" and heads not in ("boxes", "boxes+vote")  # Tiles take longest to trace.
        if get_refusal_cause(*names) or is_redundant:
            continue
        if heads == "boxes":
            is_quick = anchors == "grid" or window == "whole"
        else:
            is_quick = names in [("grid", "whole", "boxes+vote"), ("window", "convolutional", "regress")]
        combinations.append(pytest.param(*names, marks=[] if is_quick else [pytest.mark.slow]))
    return combinations


@pytest.mark.parametrize(("anchors", "window", "heads"), list_valid_combinations())
def test_valid_combination_exports_with_parity(anchors, window, heads):
    detector, pipeline = build_detector(anchors, window, heads)
    assert verify_content(detector, export_detector(detector, pipeline)).detections > 0


@pytest.mark.parametrize(
    ("anchors", "window", "heads"),
    [names for names in product(MODELS_BY_ANCHORS, WINDOWS, HEADS) if get_refusal_cause(*names)],
)
def test_invalid_combination_is_refused_with_its_cause(anchors, window, heads):
    with pytest.raises(IncompatibleStageError, match=f"^pipeline: {get_refusal_cause(anchors, window, heads)}"):
        build_detector(anchors, window, heads)


@pytest.mark.parametrize(
    ("preset", "neck", "anchors", "select"),
    [
        ("detect", [{"strides": [8, 16, 32]}], "grid", {"use": "nms", "vote": True}),
        pytest.param("ssd", [{"strides": [8, 16, 32, 64, 128]}], "multibox", "nms", marks=pytest.mark.slow),
        ("localize", [{"strides": [32]}, "pool"], "image", "best"),
    ],
    ids=["detect", "ssd", "localize"],
)
def test_preset_heads_on_padded_network_export_with_parity(preset, neck, anchors, select):
    features = [TINY_BACKBONE, {"use": "pyramid", "width": 8, "depth": 1} | neck[0], *neck[1:]]
    model = {"features": features, "anchors": anchors, "heads": read_preset_heads(preset)}
    detector, pipeline = build_untrained_detector(model, make_task(class_count=2), select=select)
    assert verify_content(detector, export_detector(detector, pipeline)).detections > 0


@pytest.mark.parametrize(
    ("anchors", "head"), [("multibox", {"presence": "background", "box": "none"}), ("image", {"loss": "squared"})]
)
@pytest.mark.slow
def test_other_head_settings_export_with_parity(anchors, head):
    model = MODELS_BY_ANCHORS[anchors] | {"heads": [{"use": "classify_localize"} | head]}
    detector, pipeline = build_untrained_detector(model, make_task(class_count=2))
    assert verify_content(detector, export_detector(detector, pipeline)).detections > 0


def test_tiles_at_original_scale_export_without_resizing():
    window = {"use": "tiled", "size": 48, "zoom_out": False}
    model = MODELS_BY_ANCHORS["grid"] | {"heads": HEADS["boxes"]}
    detector, pipeline = build_untrained_detector(model, make_task(class_count=3, point_count=3), window=window)
    content = export_detector(detector, pipeline)
    assert b"QLinearMatMul" not in content
    assert verify_content(detector, content).detections > 0


@pytest.fixture(scope="module")
def exported_detector():
    detector, pipeline = build_detector("grid", "whole", "boxes+vote")
    return detector, export_detector(detector, pipeline)


def corrupt_constants(content, is_target, change_values):
    """Return the model `content` with `change_values` applied to each constant where `is_target(name, values)`."""
    model = onnx.load_from_string(content)
    tensors = [(weight.name, weight) for weight in model.graph.initializer]
    for node in model.graph.node:
        tensors += [(node.output[0], attribute.t) for attribute in node.attribute if attribute.HasField("t")]
    for name, tensor in tensors:
        values = onnx.numpy_helper.to_array(tensor)
        if values.dtype in (np.float32, np.uint8) and is_target(name, values):
            tensor.CopyFrom(onnx.numpy_helper.from_array(np.asarray(change_values(values), values.dtype), tensor.name))
    corrupted_content = model.SerializeToString()
    assert corrupted_content != content
    return corrupted_content


def match_scalar(value):
    return lambda name, values: values.size == 1 and np.isclose(values, value).all()


def is_first_kernel(name, values):
    return values.shape == (4, 3, 5, 5)


def is_padding_level(name, values):
    return values.dtype == np.uint8 and values == 128


def is_thresholds(name, values):
    return name == "thresholds"


@pytest.mark.parametrize(
    ("is_target", "change_values", "quantity"),
    [
        pytest.param(is_first_kernel, lambda kernel: kernel * 1.01, "outputs", id="weight"),
        pytest.param(is_first_kernel, lambda kernel: kernel * np.nan, "detections", id="nan"),
        pytest.param(match_scalar(4), lambda span: span + 1, "pixels", id="vote constant"),
        pytest.param(match_scalar(0.6), lambda iou: iou - 0.3, "detections", id="suppression"),
        pytest.param(is_padding_level, lambda level: level - 20, "outputs", id="padding"),
        pytest.param(is_thresholds, lambda thresholds: thresholds * 0, "detections", id="stored threshold"),
    ],
)
def test_corrupted_file_fails_verification(exported_detector, is_target, change_values, quantity):
    detector, content = exported_detector
    with pytest.raises(ParityError) as raised:
        verify_content(detector, corrupt_constants(content, is_target, change_values))
    assert raised.value.quantity == quantity


def test_boxes_shifted_by_tenth_of_pixel_fail_verification(monkeypatch):
    detector, pipeline = build_detector("window", "whole", "boxes")
    content = export_detector(detector, pipeline)
    decode_boxes = detector.network.decode_boxes
    monkeypatch.setattr(detector.network, "decode_boxes", lambda preds, anchors: decode_boxes(preds, anchors) + 0.1)
    with pytest.raises(ParityError) as raised:
        verify_content(detector, content)
    assert raised.value.quantity == "pixels"


def test_tie_at_threshold_is_replayed_but_wrong_threshold_fails():
    """The file's scores differ from PyTorch's within tolerance, and lie on the other side of the threshold."""
    detector, pipeline = build_detector("window", "whole", "boxes")
    output_layer = detector.network.heads[0].last[0]
    output_layer.weight.data *= 0
    output_layer.bias.data[[0, 5, 6, 7]] = output_layer.bias.new_tensor([0, 50, 0, 0])  # Every score is exactly 0.5.
    detector.thresholds[:] = 0.5
    pipeline = pipeline.model_copy(update={"predict": pipeline.predict.model_copy(update={"min_score": 0.5})})
    content = export_detector(detector, pipeline)

    def lower_objectness(bias):
        return bias - 0.001 * (np.arange(8) == 0)

    with_lower_scores = corrupt_constants(content, lambda _, values: values.shape == (8,), lower_objectness)
    assert verify_content(detector, with_lower_scores).ties > 0
    with pytest.raises(ParityError):
        verify_content(detector, corrupt_constants(content, is_thresholds, lambda thresholds: thresholds + 0.0002))
