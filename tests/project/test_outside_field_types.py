"""Field types from a plugin: the one that docs/plugins.md shows, and a geometry with a vector beside it."""

import json
import runpy
import shutil

import numpy as np
import pytest
from PIL import Image, ImageDraw

import muntin
from muntin.data import build_affine_matrix, transform_objects
from muntin.testing import laws
from support.pipelines import TINY_BACKBONE
from support.plugin_files import write_distribution, write_manual_file
from support.structures import assert_same_detections

SMALL_MODEL = {
    "model.features": [TINY_BACKBONE, {"use": "pyramid", "width": 32, "strides": [8]}],
    "model.size": 64,
    "train.batch": 8,
}
DISC_PLUGIN = """
import numpy as np
import torch

import muntin
from muntin.data import Geometry
from muntin.model import ConvolutionalHead, Loss, box_centres, box_sizes


class Disc(Geometry):
    name = "disc"

    def from_boxes(self, boxes):
        return np.hstack([boxes[:, :2] + boxes[:, 2:], boxes[:, 2:3] - boxes[:, :1]]) / 2

    def move(self, values, matrix):
        scale = abs(np.linalg.det(matrix[:, :2])) ** 0.5
        return np.hstack([values[:, :2] @ matrix[:, :2].T + matrix[:, 2], values[:, 2:] * scale])

    def overlaps(self, first, second):
        distances = np.linalg.norm(first - second, axis=1)
        return (1 - distances / (first[:, 2] + second[:, 2])).clip(0, 1)

    def outlines(self, values):
        directions = np.exp(1j * np.linspace(0, 2 * np.pi, 12, endpoint=False)).view(float).reshape(-1, 2)
        return values[:, None, :2] + values[:, None, 2:] * directions


class DiscHead(ConvolutionalHead):
    needs = {"disc": Disc()}

    def __init__(self, levels, anchors):
        biases = {"x": 0.0, "y": 0.0, "log radius": -1.0, "diagonal x": 1.0, "diagonal y": 1.0}
        super().__init__(levels, anchors, biases, depth=0)
        self.fields = self.needs | {"diagonal": "vector"}

    def decode(self, preds, anchors):
        sizes = box_sizes(anchors)
        centres = box_centres(anchors) + preds[..., :2] * sizes
        radii = preds[..., 2:3].exp() * sizes[..., :1]
        return {"disc": torch.cat([centres, radii], -1), "diagonal": preds[..., 3:] * sizes}

    def loss(self, preds, anchors, targets, matches):
        losses = {}
        for name, values in self.decode(preds, anchors).items():
            errors = values[matches.positive] - matches.take(targets.fields[name])
            losses[name] = Loss(errors.abs().sum() / 8, matches.positive.sum())
        return losses


@muntin.hookimpl
def muntin_stages():
    return {"geometry": {"disc": Disc}, "head": {"disc": DiscHead}}
"""


def write_cells(directory, image_count):
    """Write images of one cell each, whose nucleus has a random radius, in the format of the manual's reader."""
    directory.mkdir()
    rng = np.random.default_rng(0)
    for index in range(image_count):
        x, y, cell_radius, nucleus_radius = rng.integers([36, 36, 26, 6], [92, 92, 34, 22]).tolist()
        image = Image.new("RGB", (128, 128), "navy")
        ImageDraw.Draw(image).circle((x, y), cell_radius, "gold")
        ImageDraw.Draw(image).circle((x, y), nucleus_radius, "red")
        image.save(directory / f"{index}.png")
        row = [x - cell_radius, y - cell_radius, x + cell_radius, y + cell_radius, nucleus_radius]
        (directory / f"{index}.cells").write_text(" ".join(map(str, row)))
    return directory


def test_manual_field_type_conforms_and_follows_transforms(tmp_path):
    plugin = runpy.run_path(str(write_manual_file(tmp_path, "radius.py")))
    for law in laws(plugin["Length"]):
        law()
    for law in laws(plugin["Radius"], fields={"radius": plugin["Length"]()})[:2]:
        law()
    dataset = plugin["Cells"]().read(write_cells(tmp_path / "cells", 1))
    objects = dataset.images[0].objects
    transformed = transform_objects(objects, build_affine_matrix((-3, 3), shift=50, degrees=20), dataset.task)
    np.testing.assert_allclose(transformed.fields["radius"], 3 * objects.fields["radius"], rtol=1e-6)


@pytest.mark.slow
def test_manual_field_type_is_trained_scored_serialised_and_drawn(tmp_path, monkeypatch):
    data = write_cells(tmp_path / "cells", 40)
    plugin_path = write_manual_file(tmp_path, "radius.py")
    pipeline_path = write_manual_file(tmp_path, "radius.yaml")
    run = muntin.train(data, pipeline=pipeline_path, set=SMALL_MODEL, steps=200, out=tmp_path / "run")
    # A constant prediction would be off by 4 pixels.
    assert 0 < muntin.eval(run.model, data, pipeline=plugin_path)["fields"]["radius"]["error_px"] < 2

    image_path = data / "0.png"
    model_without_plugin = muntin.load(run.model)
    plain_detections = model_without_plugin(image_path)
    (radius,) = plain_detections.to_json()[0]["radius"]
    assert radius == pytest.approx(float((data / "0.cells").read_text().split()[-1]), abs=3)
    with pytest.raises(muntin.MissingPluginError) as caught:
        model_without_plugin(image_path, crop=(2, 2, 128, 128))
    assert caught.value.name == "length"

    write_distribution(tmp_path / "site", "radius", plugin_path.read_text())
    monkeypatch.syspath_prepend(tmp_path / "site")
    model = muntin.load(run.model)
    detections = model(image_path)
    assert detections.to_json()[0]["radius"] == pytest.approx(radius, abs=1e-4)
    assert model(image_path, crop=(2, 2, 128, 128)).to_json()[0]["radius"] == pytest.approx(radius, abs=3)
    assert not np.array_equal(detections.draw(image_path), plain_detections.draw(image_path))


@pytest.mark.slow
def test_geometry_and_vector_are_trained_scored_and_outlive_plugin_files(blobs, tmp_path, cli):
    document = json.loads(blobs.read_text())
    document["info"] = {"fields": {"diagonal": "vector"}}
    for image in document["images"]:
        image["file_name"] = str(blobs.with_name(image["file_name"]))
    for annotation in document["annotations"]:
        annotation["diagonal"] = annotation["bbox"][2:]
    labels_path = tmp_path / "labels.json"
    labels_path.write_text(json.dumps(document))
    project = tmp_path / "project"
    project.mkdir()
    plugin_path = project / "discs.py"
    plugin_path.write_text(DISC_PLUGIN)
    # The manual's pipeline file and its anchors, with this plugin's head added.
    settings = SMALL_MODEL | {
        "plugins": [str(write_manual_file(project, "upright.py")), str(plugin_path)],
        "model.anchors.height": 4,
        "model.heads": ["classify_localize", "disc"],
        "train.augment": ["affine"],
    }
    pipeline_path = write_manual_file(project, "people.yaml")
    run = muntin.train(labels_path, pipeline=pipeline_path, set=settings, steps=200, out=tmp_path / "run")
    report = run.report_path.read_text()
    assert "<polygon" in report
    assert "mean error in degrees" in report

    metrics = muntin.eval(run.model, labels_path, pipeline=plugin_path)
    assert metrics["AP"] == json.loads(run.validation_metrics_path.read_text())["AP"] > 0
    assert 0 < metrics["fields"]["diagonal"]["error_px"] < 6
    assert muntin.eval(run.model, blobs, pipeline=plugin_path)["AP"] == metrics["AP"]
    assert "not scored: diagonal" in cli("eval", run.model, blobs, "-p", plugin_path)[1]
    with pytest.raises(muntin.MissingPluginError) as caught:
        muntin.eval(run.model, blobs)
    assert caught.value.name == "disc"

    shutil.rmtree(project)
    image_path = blobs.with_name("1.png")
    detections = muntin.load(run.model)(image_path, 0.01)
    assert detections.fields["disc"].shape[1:] == (3,)
    assert detections.to_json()[0]["diagonal"] == pytest.approx(document["annotations"][0]["diagonal"], abs=6)
    muntin.export(run.directory, out=tmp_path / "again.onnx")
    assert_same_detections(muntin.load(tmp_path / "again.onnx")(image_path, 0.01).to_json(), detections.to_json())
