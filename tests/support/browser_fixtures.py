"""The fixtures of tests that run in Chromium, on a desktop and on a phone in both orientations.

A test module imports `browser`, `contexts` and `tab`, and sets `pytestmark = BROWSER_MARKS`.
"""

import shutil
from urllib.parse import urlsplit

import av
import pytest
from playwright.sync_api import expect, sync_playwright

from support.blobs import draw_blob_image
from support.browser import DEVICES, BrowserTab

BROWSER_MARKS = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")]
parametrize_devices = pytest.mark.parametrize("tab", DEVICES, indirect=True)

BLOB_IMAGE = draw_blob_image([(0, 30, 40, 15), (1, 90, 50, 15)])
CAMERA_IMAGE = BLOB_IMAGE.resize((640, 480))
TIMEOUT_MILLISECONDS = 60_000


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    """Chromium, with a fake camera that shows `CAMERA_IMAGE`."""
    camera_file = tmp_path_factory.mktemp("camera") / "camera.y4m"
    with av.open(camera_file, "w") as container:
        stream = container.add_stream("wrapped_avframe", 10, width=640, height=480)
        container.mux(stream.encode(av.VideoFrame.from_image(CAMERA_IMAGE)))
    arguments = [
        "--disable-gpu",
        "--use-fake-device-for-media-stream",
        "--use-fake-ui-for-media-stream",
        f"--use-file-for-fake-video-capture={camera_file}",
    ]
    expect.set_options(timeout=TIMEOUT_MILLISECONDS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=arguments)


@pytest.fixture(scope="module")
def contexts(browser):
    """A browser context for each device. A context takes seconds to start, and a tab in it far less."""
    permissions = ["clipboard-read", "clipboard-write"]
    return {device: browser.new_context(**options, permissions=permissions) for device, options in DEVICES.items()}


@pytest.fixture
def tab(contexts, request):
    """A `BrowserTab`, by default on the desktop. The test fails if its page logs an error or contacts another host."""
    device = getattr(request, "param", "desktop")
    context = contexts[device]
    if not context.pages:
        context.new_page()  # It keeps the window open between tests.
    tab = BrowserTab(context, device)
    with tab.page:
        tab.page.set_default_timeout(TIMEOUT_MILLISECONDS)
        yield tab
    assert tab.errors == []
    assert {urlsplit(url).hostname for url in tab.urls} <= {"127.0.0.1", None}
