"""The JavaScript sample's page in Chromium."""

import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from PIL import Image

import muntin
from support.blobs import draw_blob_image
from support.browser import install_javascript_sample
from support.browser_fixtures import BLOB_IMAGE, BROWSER_MARKS, CAMERA_IMAGE, parametrize_devices
from support.browser_fixtures import browser as browser
from support.browser_fixtures import contexts as contexts
from support.browser_fixtures import tab as tab
from support.page_inputs import (
    LONG_NAME,
    save_oriented_image,
    write_oriented_images,
)
from support.paths import RELEASED_DIRECTORY
from support.prediction_pages import (
    assert_image_is_upright,
    assert_shows_prediction,
    check_minimum_score_and_json,
    expect_new_result,
    load_model,
    wait_for_detections,
    wait_for_status,
)
from support.prediction_pages import image_file as image_file
from support.structures import assert_same_detections

pytestmark = BROWSER_MARKS


@pytest.fixture(scope="module")
def sample_url(tmp_path_factory):
    if not shutil.which("npm"):
        pytest.skip("npm is not installed")
    directory = install_javascript_sample(tmp_path_factory.getbasetemp())
    handler = partial(SimpleHTTPRequestHandler, directory=directory)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as http_server:
        threading.Thread(target=http_server.serve_forever).start()
        yield f"http://127.0.0.1:{http_server.server_port}/"
        http_server.shutdown()


RECORD_STREAMS = """() => {
  const getUserMedia = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
  window.streams = [];
  navigator.mediaDevices.getUserMedia = async (constraints) => {
    streams.push(await getUserMedia(constraints));
    return streams.at(-1);
  };
}"""


def check_replaced_model_is_loaded_again(tab, trained, image_file):
    model_file = image_file.with_suffix(".onnx")
    for source in (RELEASED_DIRECTORY / "boxes.onnx", trained.model):
        shutil.copy(source, model_file)
        with expect_new_result(tab):
            tab.choose_file("#choose-model", model_file)
        assert_shows_prediction(tab, source, image_file)
    assert tab.page.locator("#model-name, #image-name").all_inner_texts() == [model_file.name, LONG_NAME]
    tab.assert_layout_fits()


def check_camera_starts_and_stops(tab, trained):
    tab.page.evaluate(RECORD_STREAMS)
    with expect_new_result(tab):
        tab.page.dblclick("#camera")
    actual = sorted(wait_for_detections(tab), key=lambda detection: detection["label"])
    expected = sorted(load_model(trained.model)(CAMERA_IMAGE).to_json(), key=lambda detection: detection["label"])
    assert_same_detections(actual, expected, tolerance=5)  # A camera's colours are rounded and subsampled.
    assert tab.page.inner_text("#image-name") == ""
    tab.activate("#camera")
    tab.page.wait_for_function("streams.length === 1 && !streams[0].active")
    assert tab.page.inner_text("#image-name") == LONG_NAME


def check_dropped_files_are_used_and_named(tab, directory):
    other_image = directory / "other.png"
    draw_blob_image([(1, 60, 40, 18)]).save(other_image)
    with expect_new_result(tab):
        tab.drop_files(other_image, RELEASED_DIRECTORY / "boxes.onnx")
    assert_shows_prediction(tab, RELEASED_DIRECTORY / "boxes.onnx", other_image)
    assert tab.page.locator("#model-name, #image-name").all_inner_texts() == ["boxes.onnx", "other.png"]


@parametrize_devices
def test_browser_sample_has_only_working_controls(tab, sample_url, trained, image_file, tmp_path):
    tab.page.goto(sample_url)
    tab.choose_file("#choose-image", image_file)
    wait_for_status(tab, "Now choose a model")
    check_replaced_model_is_loaded_again(tab, trained, image_file)
    check_minimum_score_and_json(tab, trained.model, image_file)
    check_camera_starts_and_stops(tab, trained)
    check_dropped_files_are_used_and_named(tab, tmp_path)
    assert tab.find_unused_controls() == set()


def test_browser_sample_reads_images_like_predict(tab, sample_url, trained, tmp_path):
    tab.page.goto(sample_url)
    tab.drop_files(trained.model)
    wait_for_status(tab, "The model is ready")
    translucent = BLOB_IMAGE.convert("RGBA")
    translucent.paste((0, 0, 0, 0), (0, 80, 128, 96))
    images = {
        "odd size": BLOB_IMAGE.resize((333, 251)),
        "palette": BLOB_IMAGE.quantize(),
        "grey": BLOB_IMAGE.convert("L"),
        "translucent": translucent,
        "blank": draw_blob_image([]),
        "several tiles": BLOB_IMAGE.resize((4200, 3150), Image.Resampling.NEAREST),
        "wider than a canvas": Image.new("L", (70_000, 20), 100),
    }
    for name, image in images.items():
        image.save(tmp_path / f"{name}.png", compress_level=1)
    for path in [*sorted(tmp_path.glob("*.png")), *write_oriented_images(BLOB_IMAGE, tmp_path)]:
        with expect_new_result(tab):
            tab.choose_file("#choose-image", path)
        assert_shows_prediction(tab, trained.model, path)
    with expect_new_result(tab):
        tab.drop_files(save_oriented_image(BLOB_IMAGE, tmp_path / "xmp.jpg", xmp_orientation=6))
    assert_image_is_upright(tab, "#canvas", tmp_path)
    x, y, _ = wait_for_detections(tab)[0]["landmarks"][0]
    read_pixel = (
        "(canvas, [x, y]) => [...canvas.getContext('2d').getImageData(x * canvas.width, y * canvas.height, 1, 1).data]"
    )
    drawn = tab.page.locator("#canvas").evaluate(read_pixel, [x / BLOB_IMAGE.width, y / BLOB_IMAGE.height])
    assert drawn[:3] == pytest.approx([255, 216, 77], abs=3)


def test_browser_sample_names_cause_of_each_failure(tab, sample_url, trained, tmp_path):
    tab.page.goto(sample_url)
    Image.new("I;16", (9, 9)).save(tmp_path / "deep.png")
    (tmp_path / "notes.png").write_text("text")
    for name, message in [("deep.png", "has 16 bits"), ("notes.png", "is not an image")]:
        tab.drop_files(tmp_path / name)
        wait_for_status(tab, f"{name} {message}")
    tab.page.reload()
    muntin.export(trained.directory, out=tmp_path / "network.onnx", network_only=True)
    (tmp_path / "half.onnx").write_bytes(trained.model.read_bytes()[:50_000])
    (tmp_path / "weights.pt").write_bytes(b"PK" + b"\xff" * 100_000)
    for name, message in [
        ("network.onnx", "This file holds only the network. Export it without --network-only."),
        ("half.onnx", "This file is not a muntin model, or is truncated."),
        ("weights.pt", "This file is not a muntin model"),
    ]:
        tab.choose_file("#choose-model", tmp_path / name)
        wait_for_status(tab, f"{name}: {message}")
    tab.page.route("**/node_modules/**", lambda route: route.fulfill(status=404))
    tab.page.reload()
    wait_for_status(tab, "run npm install")
