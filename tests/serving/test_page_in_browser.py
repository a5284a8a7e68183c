"""The page of `muntin serve` in Chromium."""

import pytest
from PIL import Image
from playwright.sync_api import expect

from serving import run_server
from support.browser_fixtures import BLOB_IMAGE, BROWSER_MARKS, parametrize_devices
from support.browser_fixtures import browser as browser
from support.browser_fixtures import contexts as contexts
from support.browser_fixtures import tab as tab
from support.page_inputs import (
    LONG_NAME,
    save_oriented_image,
)
from support.prediction_pages import (
    assert_image_is_upright,
    assert_shows_prediction,
    check_minimum_score_and_json,
    expect_new_result,
    wait_for_status,
)
from support.prediction_pages import image_file as image_file

pytestmark = BROWSER_MARKS
TOKEN = "sesame"


@pytest.fixture(scope="module")
def server_url(trained):
    with run_server(trained.model, "--token", TOKEN, "--max-megabytes", 1) as (_, port):
        yield f"http://127.0.0.1:{port}/"


def check_token_is_requested(tab, image_file):
    tab.choose_file("#choose", image_file)
    wait_for_status(tab, "This server needs a token")
    tab.enter_text("#token", "open")
    wait_for_status(tab, "That token is wrong.")
    tab.assert_layout_fits()
    tab.enter_text("#token", TOKEN)
    wait_for_status(tab, "Found 2")


def check_failed_request_is_retried(tab, image_file):
    page = tab.page
    queue_is_full = {"status": 503, "json": {"detail": "The queue is full. Try again."}}
    page.route("**/predict", lambda route: route.fulfill(**queue_is_full), times=1)
    tab.choose_file("#choose", image_file)
    wait_for_status(tab, "The queue is full")
    expect(page.locator("#result")).to_be_hidden()
    tab.choose_file("#choose", image_file)
    wait_for_status(tab, "Found 2")

    page.route("**/preview?*", lambda route: route.fulfill(status=500, body="Internal Server Error"), times=1)
    tab.choose_file("#choose", image_file)
    wait_for_status(tab, "The server failed with HTTP status 500.")
    tab.assert_layout_fits()
    tab.activate("#retry")
    wait_for_status(tab, "Found 2")
    expect(page.locator("#retry")).to_be_hidden()


def check_refusals_name_their_cause(tab, image_file):
    for content, message in [(b"text", "is not an image"), (bytes(2 * 10**6), "is over this server's limit of 1 MB")]:
        path = image_file.with_suffix(".jpg")
        path.write_bytes(content)
        tab.choose_file("#choose", path)
        wait_for_status(tab, f"{path.name} {message}")
        tab.assert_layout_fits()


@parametrize_devices
def test_serve_page_has_only_working_controls(tab, server_url, trained, image_file):
    tab.page.goto(server_url)
    check_token_is_requested(tab, image_file)
    assert [tab.page.locator(f"#picture {tag}").count() for tag in ("polygon", "circle")] == [2, 4]
    check_minimum_score_and_json(tab, trained.model, image_file)
    check_failed_request_is_retried(tab, image_file)
    check_refusals_name_their_cause(tab, image_file)
    tab.drop_files(image_file)
    wait_for_status(tab, "Found 2")
    assert tab.page.inner_text("#file-name") == LONG_NAME
    tab.activate("#docs")
    expect(tab.page.get_by_text("/predict").first).to_be_visible()
    assert tab.find_unused_controls() == set()


def test_serve_page_shows_pixels_of_model_input(tab, server_url, trained, image_file, tmp_path):
    tab.page.goto(server_url)
    check_token_is_requested(tab, image_file)
    for path in [
        save_oriented_image(BLOB_IMAGE, tmp_path / "xmp.jpg", xmp_orientation=6),
        save_oriented_image(BLOB_IMAGE, tmp_path / "exif.webp", exif_orientation=6),
    ]:
        with expect_new_result(tab):
            tab.drop_files(path)
        assert_shows_prediction(tab, trained.model, path)
        assert_image_is_upright(tab, "#picture image", tmp_path)
    Image.new("L", (70_000, 20), 100).save(tmp_path / "wide.png")
    with expect_new_result(tab):
        tab.drop_files(tmp_path / "wide.png")
    assert tab.page.get_attribute("#picture", "viewBox") == "0 0 70000 20"


def test_serve_page_hides_previous_result_while_waiting(tab, server_url, image_file):
    tab.page.goto(server_url)
    check_token_is_requested(tab, image_file)
    tab.page.route("**/predict", lambda route: None)
    tab.drop_files(image_file)
    wait_for_status(tab, f"Working on {LONG_NAME}")
    assert tab.page.is_hidden("#result") and tab.page.is_visible("#busy")
