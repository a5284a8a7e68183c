"""The exported file, as it behaves in onnxruntime without muntin."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

import muntin
from muntin.config.resolver import parse_overrides
from muntin.onnx_export.draft import export_detector
from support.blobs import BLOB_CLASSES, BLOB_POINTS, compute_blob_points, draw_blob_image
from support.files import write_json
from support.paths import REPOSITORY_ROOT
from support.pipelines import TINY_BACKBONE, run_detector

OBJECT_IMAGE = np.asarray(draw_blob_image([(1, 60, 40, 15)], seed=99))
BLANK_IMAGE = np.full((96, 128, 3), 100, np.uint8)


def resize_object_image(width, height):
    return np.asarray(Image.fromarray(OBJECT_IMAGE).resize((width, height)))


def create_striped_image():
    """Return an image that aliases without a low-pass filter: it shrinks 3.3 times to the network's 64 pixels."""
    pixels = resize_object_image(211, 158).copy()
    pixels[:, ::2] //= 4
    return pixels


EDGE_CASE_IMAGES = {
    "97x33": resize_object_image(97, 33),
    "33x97": resize_object_image(33, 97),
    "1x1": resize_object_image(1, 1),
    "3000x1": resize_object_image(3000, 1),
    "2001x1503": resize_object_image(2001, 1503),
    "stripes": create_striped_image(),
}


@pytest.fixture(scope="module")
def session(trained):
    return onnxruntime.InferenceSession(trained.model)


@pytest.fixture(scope="module")
def detector(trained):
    return trained.load_detector()[0]


def run_session(session, pixels, thresholds=None):
    """Return the outputs of `session` by name."""
    inputs = {"image": pixels}
    if thresholds is not None:
        inputs["thresholds"] = np.float32(thresholds)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


@pytest.mark.parametrize("name", EDGE_CASE_IMAGES)
def test_file_gives_pytorch_detections(session, detector, name):
    expected = run_detector(detector, EDGE_CASE_IMAGES[name], 0.01)
    actual = run_session(session, EDGE_CASE_IMAGES[name], [0.01, 0.01])
    assert actual["labels"].tolist() == expected["labels"].tolist()
    np.testing.assert_allclose(actual["scores"], expected["scores"], atol=1e-3)
    np.testing.assert_allclose(actual["boxes"], expected["boxes"], atol=0.05)
    np.testing.assert_allclose(actual["landmarks"], expected["landmarks"], atol=0.05)


def test_file_gives_predict_command_detections(session, trained, cli, tmp_path):
    paths = [tmp_path / f"{name}.png" for name in EDGE_CASE_IMAGES]
    for path in paths:
        Image.fromarray(EDGE_CASE_IMAGES[path.stem]).save(path, compress_level=0)
    _, stdout, _ = cli("predict", trained.model, *paths, "--min-score", 0)
    for pixels, line in zip(EDGE_CASE_IMAGES.values(), stdout.splitlines(), strict=True):
        detections = json.loads(line)["detections"]
        outputs = run_session(session, pixels, [0, 0])
        assert len(detections) > 0
        assert [detection["label"] for detection in detections] == [BLOB_CLASSES[label] for label in outputs["labels"]]
        for key, output_name in [("box", "boxes"), ("score", "scores"), ("landmarks", "landmarks")]:
            printed_values = [detection[key] for detection in detections]
            np.testing.assert_allclose(printed_values, outputs[output_name], atol=1e-5, rtol=0)


@pytest.mark.parametrize("scale", [0.75, 1, 7])
def test_outputs_are_in_image_pixels(session, scale):
    outputs = run_session(session, resize_object_image(int(128 * scale), int(96 * scale)))
    assert outputs["labels"].tolist() == [1]
    np.testing.assert_allclose(outputs["boxes"][0] / scale, [45, 25, 75, 55], atol=2.5)
    np.testing.assert_allclose(outputs["landmarks"][0, :, :2] / scale, compute_blob_points(60, 40, 15), atol=1.5)


def test_blank_image_gives_empty_outputs(session):
    shapes = {name: values.shape for name, values in run_session(session, BLANK_IMAGE).items()}
    assert shapes == {"boxes": (0, 4), "scores": (0,), "labels": (0,), "landmarks": (0, 2, 3)}


def test_consecutive_calls_equal_calls_of_fresh_models(trained):
    model = muntin.load(trained.model)
    calls = [(OBJECT_IMAGE, None), (BLANK_IMAGE, None), (resize_object_image(301, 77), 0), (OBJECT_IMAGE, None)]
    for pixels, min_score in calls:
        detections = model(pixels, min_score)
        assert detections.to_json() == muntin.load(trained.model)(pixels, min_score).to_json()
        assert min_score == 0 or (detections.scores >= np.take(model.metadata.thresholds, detections.labels)).all()
        assert len(detections) <= model.metadata.predict["max_detections"]


def test_thresholds_apply_by_class(session):
    pixels = np.asarray(draw_blob_image([(0, 30, 40, 15), (1, 90, 50, 15)]))
    assert sorted(run_session(session, pixels)["labels"]) == [0, 1]
    assert run_session(session, pixels, [1, 0.25])["labels"].tolist() == [1]


def test_point_outside_image_gets_low_score(session):
    outputs = run_session(session, np.asarray(draw_blob_image([(1, 3, 48, 18)], seed=99)))
    left_score, right_score = outputs["landmarks"][0, :, 2]
    assert left_score < 0.25 < 0.5 < right_score


@pytest.mark.slow
def test_400_objects_give_400_detections(tmp_path):
    pixels = np.zeros((160, 160, 3), np.uint8)
    corners = [(8 * column + 2, 8 * row + 2) for row in range(20) for column in range(20)]
    for x, y in corners:
        pixels[y : y + 4, x : x + 4] = 255
    Image.fromarray(pixels).save(tmp_path / "dots.png")
    labels = write_json(
        tmp_path / "dots.json",
        images=[{"id": 1, "file_name": "dots.png"}],
        categories=[{"id": 1, "name": "dot"}],
        annotations=[{"image_id": 1, "category_id": 1, "bbox": [x, y, 4, 4]} for x, y in corners],
    )
    settings = {
        "model.features": [TINY_BACKBONE, {"use": "pyramid", "width": 8, "strides": [8]}],
        "model.anchors.span": 0.5,
        "model.size": 160,
        "train.augment": [],
        "train.lr": 0.02,
        "train.batch": 1,
    }
    run = muntin.train(labels, out=tmp_path / "run", steps=150, set=settings)
    assert len(muntin.load(run.model)(pixels)) == 400


def test_file_is_self_contained_with_standard_operators_at_pinned_versions(trained, session):
    model = onnx.load(trained.model, load_external_data=False)
    onnx.checker.check_model(model, full_check=True)
    assert model.ir_version == 8
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 18)]
    assert not any(weight.external_data for weight in model.graph.initializer)
    (image_input,) = session.get_inputs()
    assert (image_input.name, image_input.type, image_input.shape[2]) == ("image", "tensor(uint8)", 3)
    metadata = json.loads(session.get_modelmeta().custom_metadata_map["muntin"])
    assert (metadata["format"], metadata["classes"], metadata["points"]) == (2, BLOB_CLASSES, BLOB_POINTS)
    assert metadata["predict"]["select"] == {"use": "nms", "iou": 0.6, "vote": True}


def test_file_contains_no_path(trained, tmp_path):
    overrides = parse_overrides({"model.features.0.weights": str(tmp_path / "private.safetensors")})
    detector, pipeline = trained.load_detector(overrides)
    assert "private.safetensors" in pipeline.model_dump_json()
    content = export_detector(detector, pipeline)
    assert b"test_resnet" in content
    for path in (tmp_path, REPOSITORY_ROOT, "site-packages", "private.safetensors", "network.py", "letterbox.py"):
        assert str(path).encode() not in content
