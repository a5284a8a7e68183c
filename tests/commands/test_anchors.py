"""`muntin anchors`: listing and drawing the anchors of a pixel."""

import json

import numpy as np
import pytest
from PIL import Image

from muntin.structures.drawing import get_palette_colour
from support.anchors import REFERENCE_ANCHOR_COUNT, REFERENCE_ANCHORS

COMMAND = ["anchors", "--image-size", "728x561", "--sizes", "0.75,0.5,0.25", "--ratios", "1,2,0.5"]


def test_anchors_lists_reference_anchors(cli):
    status, stdout, _ = cli(*COMMAND, "--at", "250,250", "--json")
    result = json.loads(stdout)
    assert (status, result["count"]) == (0, REFERENCE_ANCHOR_COUNT)
    np.testing.assert_allclose(result["boxes"], REFERENCE_ANCHORS, atol=0.011)


def test_anchors_draws_each_in_its_colour_and_keeps_the_input(cli, tmp_path):
    image_path = tmp_path / "photo.png"
    drawing_path = tmp_path / "drawing.png"
    Image.new("RGB", (728, 561)).save(image_path)
    original_content = image_path.read_bytes()
    assert cli(*COMMAND, "--at", "250,250", "--draw", image_path, "--out", drawing_path)[0] == 0
    pixels = np.asarray(Image.open(drawing_path))
    right_edge_colours = [tuple(pixels[250, int(box[2])]) for box in REFERENCE_ANCHORS]
    assert right_edge_colours == [get_palette_colour(index) for index in range(5)]
    assert cli(*COMMAND, "--draw", image_path, "--out", image_path)[0] == 1
    assert image_path.read_bytes() == original_content


@pytest.mark.parametrize("options", [[], ["--out", "photo-anchors.png"]], ids=["default name", "--out"])
def test_anchors_replaces_drawing_only_with_overwrite(cli, tmp_path, monkeypatch, options):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (728, 561)).save("photo.png")
    drawing_path = tmp_path / "photo-anchors.png"
    drawing_path.write_text("existing")
    status, _, stderr = cli(*COMMAND, "--draw", "photo.png", *options)
    assert (status, drawing_path.read_text()) == (1, "existing")
    assert "--overwrite" in stderr
    assert cli(*COMMAND, "--draw", "photo.png", *options, "--overwrite")[0] == 0
    assert Image.open(drawing_path).size == (728, 561)


@pytest.mark.parametrize("pixel", ["728,0", "5", "a,b"])
def test_anchors_rejects_invalid_pixel(cli, pixel):
    status, stdout, stderr = cli(*COMMAND, "--at", pixel)
    assert (status, stdout) == (1, "")
    assert "--at" in stderr
    assert pixel in stderr
