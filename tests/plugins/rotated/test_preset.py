"""The `rotated` preset on a tiny backbone, from training to its exported files."""

import json

import numpy as np
import onnx
import pytest
import torch
from PIL import Image, ImageDraw
from shapely import Polygon

import muntin
from muntin_plugins.rotated import build_corners
from support.pipelines import TINY_BACKBONE

IMAGE_SIDE = 128
SMALL_MODEL = {"model.features": [TINY_BACKBONE, {"use": "pyramid", "width": 32, "strides": [8]}]}
TILE_SETTINGS = {"predict.window.size": 96, "predict.window.overlap": 0.5, "predict.window.zoom_out": False}


def generate_parts(rng):
    """Return the corners of thin parts at any angle, in bundles of up to three that lie side by side with no gap."""
    parts = []
    for _ in range(4):
        centre = rng.uniform(25, IMAGE_SIDE - 25, 2)
        degrees = rng.uniform(0, 180)
        size = rng.uniform([30, 8], [44, 11])
        normal = np.array([-np.sin(np.radians(degrees)), np.cos(np.radians(degrees))])
        for index in range(rng.integers(2, 4)):
            (corners,) = build_corners((centre + index * size[1] * normal)[None], size[None], np.array([degrees]))
            is_inside = corners.min() > 0 and corners.max() < IMAGE_SIDE
            if is_inside and all(Polygon(corners).intersection(Polygon(part)).area < 1 for part in parts):
                parts.append(corners)
    return parts


def write_parts(directory, train_count, valid_count):
    """Write images of `generate_parts` as a YOLO OBB data set into `directory`, and return that."""
    rng = np.random.default_rng(0)
    for split, image_count in [("train", train_count), ("valid", valid_count)]:
        (directory / split / "images").mkdir(parents=True)
        (directory / split / "labels").mkdir()
        for index in range(image_count):
            parts = generate_parts(rng)
            image = Image.fromarray(rng.integers(30, 60, (IMAGE_SIDE, IMAGE_SIDE, 3), np.uint8))
            for corners in parts:
                colour = tuple(rng.integers(180, 250, 3).tolist())
                ImageDraw.Draw(image).polygon((corners - 0.5).ravel().tolist(), colour, outline="grey", width=2)
            image.save(directory / split / f"images/{index}.png")
            rows = [" ".join(map(str, [0, *(corners / IMAGE_SIDE).ravel()])) for corners in parts]
            (directory / split / f"labels/{index}.txt").write_text("\n".join(rows))
    (directory / "data.yaml").write_text(json.dumps({"train": "train/images", "val": "valid/images", "names": ["rod"]}))
    return directory


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    return write_parts(tmp_path_factory.mktemp("parts"), train_count=60, valid_count=15)


@pytest.fixture(scope="module")
def run(parts, tmp_path_factory):
    settings = SMALL_MODEL | {"model.size": IMAGE_SIDE, "train.batch": 8, "predict.max_detections": 40}
    return muntin.train(parts, pipeline="rotated", set=settings, steps=400, out=tmp_path_factory.mktemp("run") / "run")


def assert_accurate(model_path, parts):
    metrics = muntin.eval(model_path, parts)
    assert metrics["recall"] > 0.85
    assert 0 < metrics["angle_error_degrees"] < 10


def test_upright_pipeline_ignores_angles_and_suggests_preset(train, tmp_path, capsys):
    labels_path = tmp_path / "labels.json"
    muntin.convert(write_parts(tmp_path / "parts", 8, 2), to="coco", out=labels_path)
    settings = SMALL_MODEL | {"model.size": 64, "train.batch": 4, "train.augment": [{"use": "affine", "degrees": 40}]}
    weights_with_angles = train(labels_path, pipeline="detect", set=settings, steps=2).read_checkpoint().weights
    assert "-p rotated" in capsys.readouterr().err
    labels_path.write_text(labels_path.read_text().replace('"corners"', '"unread"'))
    weights = train(labels_path, pipeline="detect", set=settings, steps=2).read_checkpoint().weights
    assert "-p rotated" not in capsys.readouterr().err
    torch.testing.assert_close(weights, weights_with_angles)


def test_rotated_nms_requires_head_with_corners(blobs, tmp_path):
    with pytest.raises(muntin.MuntinError, match=r"'rotated_nms'.*`corners`"):
        muntin.train(blobs, pipeline="tiny", set={"predict.select": "rotated_nms"}, out=tmp_path / "run")


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"window": "tiled", "set": TILE_SETTINGS}], ids=["whole", "tiled"])
def test_export_separates_touching_parts_in_standard_operators(run, parts, tmp_path, options):
    model_path = tmp_path / "model.onnx"
    assert muntin.export(run.directory, out=model_path, **options).detections > 20
    assert [opset.domain for opset in onnx.load(model_path).opset_import] == [""]
    assert_accurate(model_path, parts)

    model = muntin.load(model_path)
    pixels = np.asarray(Image.open(parts / "valid/images/0.png"))
    padded_pixels = np.pad(pixels, [(7, 0), (9, 0), (0, 0)])
    detections = model(padded_pixels, 0, crop=(9, 7, 9 + IMAGE_SIDE, 7 + IMAGE_SIDE))
    np.testing.assert_allclose(detections.outlines - [9, 7], model(pixels, 0).outlines, atol=1e-3)
    np.testing.assert_allclose(detections.boxes, muntin.RotatedBox().extents(detections.outlines), atol=1e-3)
    assert len(model(pixels, 1)) == 0


@pytest.mark.slow
def test_int8_export_separates_touching_parts(run, parts, tmp_path):
    model_path = tmp_path / "int8.onnx"
    muntin.export(run.directory, out=model_path, int8=True, max_ap_loss=0.05)
    assert_accurate(model_path, parts)
    assert muntin.compare(run.model, model_path, parts)["A"]["AP"] == muntin.eval(run.model, parts)["AP"]


@pytest.mark.slow
def test_report_draws_polygons(run):
    assert "<polygon" in run.report_path.read_text()
