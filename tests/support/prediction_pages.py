"""Checks that the page of `muntin serve` and the browser sample share."""

import json
from contextlib import contextmanager
from functools import cache

import pytest
from PIL import Image
from playwright.sync_api import expect

import muntin
from support.browser_fixtures import BLOB_IMAGE
from support.page_inputs import (
    LONG_NAME,
)
from support.structures import assert_same_detections


@pytest.fixture
def image_file(tmp_path):
    BLOB_IMAGE.save(tmp_path / LONG_NAME)
    return tmp_path / LONG_NAME


def wait_for_status(tab, text):
    expect(tab.page.locator("#status")).to_contain_text(text)


def wait_for_detections(tab):
    wait_for_status(tab, "Found ")
    displayed = json.loads(tab.page.text_content("#json"))
    return displayed["detections"] if isinstance(displayed, dict) else displayed


@contextmanager
def expect_new_result(tab):
    """Clear the status, so that a wait after this block cannot see the previous result's."""
    tab.page.evaluate("document.getElementById('status').textContent = ''")
    yield
    wait_for_status(tab, "Found ")


load_model = cache(muntin.load)


def assert_shows_prediction(tab, model_file, image, min_score=None):
    assert_same_detections(wait_for_detections(tab), load_model(model_file)(image, min_score).to_json())


def check_minimum_score_and_json(tab, model_file, image_file):
    with expect_new_result(tab):
        tab.enter_text("#score", "0.001")
    assert_shows_prediction(tab, model_file, image_file, 0.001)
    tab.enter_text("#score", "2")
    wait_for_status(tab, "must be between 0 and 1")
    expect(tab.page.locator("#result")).to_be_hidden()
    tab.enter_text("#score", "")
    assert_shows_prediction(tab, model_file, image_file)
    assert sorted(tab.page.locator("#legend span").all_inner_texts()) == ["disc: 1", "鱼: 1"]
    tab.activate("#show-json")
    expect(tab.page.locator("#json")).to_be_visible()
    tab.assert_layout_fits()


def assert_image_is_upright(tab, selector, tmp_path):
    """On the screen, the disc of `BLOB_IMAGE` is red and its square is blue."""
    tab.page.locator(selector).screenshot(path=tmp_path / "screenshot.png")
    with Image.open(tmp_path / "screenshot.png") as screenshot:
        pixels = screenshot.convert("RGB").resize(BLOB_IMAGE.size, Image.Resampling.NEAREST)
    for position in [(30, 48), (90, 58)]:
        assert pixels.getpixel(position) == pytest.approx(BLOB_IMAGE.getpixel(position), abs=20)
