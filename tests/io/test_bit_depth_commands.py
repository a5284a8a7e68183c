"""Every command reads images of any depth and number of bands in the same way."""

import asyncio
import json

import av
import numpy as np
import pytest
import tifffile
from PIL import Image

import muntin
from muntin.data.errors import BandChoiceError
from muntin.io.pixel_mapping import PixelMapping
from muntin.io.stacks import read_pages
from muntin.serving.service import DetectionService, RequestLimits
from support.files import encode_image
from support.tiff_files import BANDS, RGB, encode_five_bands, encode_tiff


def write_squares(directory, encode_mask, image_count=4):
    """Write a YOLO data set. `encode_mask(mask)` returns the content of a TIFF file."""
    for name in ("images", "labels"):
        (directory / name).mkdir(parents=True)
    (directory / "classes.txt").write_text("cell\n")
    for index in range(image_count):
        left, top = np.random.default_rng(index).integers(4, 44, 2)
        mask = np.zeros((64, 64), bool)
        mask[top : top + 16, left : left + 16] = True
        (directory / f"images/{'abcdefgh'[index]}.tif").write_bytes(encode_mask(mask))
        (directory / f"labels/{'abcdefgh'[index]}.txt").write_text(f"0 {(left + 8) / 64} {(top + 8) / 64} .25 .25\n")
    return directory


def test_pick_keeps_depth_and_bands_of_stack(tmp_path):
    pages = np.random.default_rng(0).normal(size=(3, 32, 32, 5)).astype(np.float32)
    tifffile.imwrite(tmp_path / "stack.tif", pages, photometric="minisblack", planarconfig="contig")
    picked = muntin.pick(tmp_path / "stack.tif", count=2, out=tmp_path / "next")["picked"]
    assert len(picked) == 2
    for row in picked:
        np.testing.assert_array_equal(tifffile.imread(tmp_path / "next" / row["file"]), pages[row["frame"]])
    page_pixels = [page.pixels for page in read_pages(tmp_path / "stack.tif", PixelMapping((0, 1), (5, 4, 3)))]
    np.testing.assert_array_equal(page_pixels, np.round(pages[..., :1:-1].astype(float).clip(0, 1) * 255))


def test_pick_keeps_levels_of_10_bit_video(tmp_path):
    frames = np.random.default_rng(0).integers(1024, size=(3, 32, 32), dtype=np.uint16)
    with av.open(tmp_path / "a.mkv", "w") as container:
        stream = container.add_stream("ffv1", 10, width=32, height=32, pix_fmt="gray10le")
        for levels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(levels, "gray10le")))
        container.mux(stream.encode(None))
    (row,) = muntin.pick(tmp_path / "a.mkv", count=1, out=tmp_path / "next")["picked"]
    with Image.open(tmp_path / "next" / row["file"]) as image:
        np.testing.assert_array_equal(image, frames[row["frame"]])


def test_check_draws_signed_bands_like_their_8_bit_equivalent(tmp_path):
    labels = write_squares(tmp_path / "signed", encode_five_bands)
    reference = write_squares(tmp_path / "8-bit", lambda mask: encode_tiff(mask.astype(np.uint8) * 255))
    report = muntin.check(labels)
    assert report["usable_images"] == 4
    assert any("5 bands" in note for note in report["notes"])
    muntin.check(labels, bands=[2], draw=tmp_path / "actual")
    muntin.check(reference, draw=tmp_path / "expected")
    assert (tmp_path / "actual/labels.jpg").read_bytes() == (tmp_path / "expected/labels.jpg").read_bytes()
    with pytest.raises(BandChoiceError, match="--bands"):
        muntin.check(reference, bands=[2])


def test_check_keeps_and_reports_slightly_truncated_jpeg(tmp_path):
    content = encode_image(Image.fromarray(RGB).resize((320, 240)), "JPEG")
    labels = write_squares(tmp_path, lambda mask: content[:-20], image_count=2)
    (labels / "images/b.tif").write_bytes(content[: len(content) // 2])
    report = muntin.check(labels)
    assert report["usable_images"] == 1
    assert any("a.tif: is truncated near its end" in problem for problem in report["problems"])
    assert any("b.tif: cannot be read" in problem for problem in report["problems"])


def test_check_reports_image_of_another_range(tmp_path):
    labels = write_squares(tmp_path, lambda mask: encode_tiff(mask.astype(np.uint16) * 4000))
    (labels / "images/a.tif").write_bytes(encode_tiff(np.eye(64, dtype=np.float32)))
    (note,) = [note for note in muntin.check(labels)["notes"] if "flattens" in note]
    assert "a.tif" in note and "b.tif" not in note


def test_serve_uses_model_mapping_and_reports_flattened_image(trained):
    model = muntin.load(trained.model, bands=[3, 2, 1])
    model.metadata.range_16_bit = (-900, -645)
    service = DetectionService(model, 1, RequestLimits(1, 1, 1), token=None)
    levels = BANDS.astype(np.int16) - 900
    response = json.loads(asyncio.run(service.predict("a.tif", encode_tiff(levels, planar=True), 0)))
    assert response["detections"] == model(BANDS[..., 2::-1], 0).to_json() != []
    assert "notes" not in response
    response = json.loads(asyncio.run(service.predict("a.tif", encode_tiff(levels + 5000), 0)))
    assert "flattens" in response["notes"][0]


def test_predict_takes_bands_and_logs_warnings(trained, tmp_path, cli):
    (tmp_path / "a.tif").write_bytes(encode_tiff(BANDS))
    status, _, stderr = cli("predict", trained.model, tmp_path / "a.tif")
    assert (status, "8 bands" in stderr) == (1, True)
    status, stdout, _ = cli("predict", trained.model, tmp_path / "a.tif", "--bands", "8,2,5", "--min-score", "0")
    assert json.loads(stdout)["detections"] == muntin.load(trained.model)(BANDS[..., [7, 1, 4]], 0).to_json() != []
    (tmp_path / "b.jpg").write_bytes(encode_image(Image.fromarray(RGB).resize((320, 240)), "JPEG")[:-20])
    status, stdout, stderr = cli("predict", trained.model, tmp_path / "b.jpg")
    assert (status, len(stdout.splitlines()), "b.jpg: is truncated" in stderr) == (0, 1, True)


@pytest.mark.slow
def test_model_stores_its_bands_and_their_range(tmp_path, cli):
    labels = write_squares(tmp_path / "labels", encode_five_bands, image_count=8)
    with pytest.raises(BandChoiceError, match=r"5 bands.*--bands"):
        muntin.train(labels, out=tmp_path / "run", pipeline="tiny", steps=1)
    run = muntin.train(labels, out=tmp_path / "run", pipeline="tiny", steps=1, bands=[4, 2, 1])
    tuned = muntin.train(labels, out=tmp_path / "tuned", from_run=run.directory, steps=1)
    image_path = labels / "images/a.tif"
    levels = np.moveaxis(tifffile.imread(image_path), 0, 2)
    expected = np.round((levels[..., [3, 1, 0]] + 400) / 800 * 255).astype(np.uint8)
    for model_path in (run.model, tuned.model):
        model = muntin.load(model_path)
        assert model.pixel_mapping == ((-400, 400), (4, 2, 1))
        for source in (image_path, image_path.read_bytes(), levels):
            np.testing.assert_array_equal(model.read_pixels(source), expected)
    status, stdout, _ = cli("predict", tuned.model, image_path, "--min-score", "0")
    assert status == 0
    assert json.loads(stdout)["detections"] == model(expected, 0).to_json()
    assert muntin.load(run.model, bands=[5]).read_pixels(levels)[0, 0].tolist() == [0, 0, 0]
