"""A browser tab that records which controls a test has used, and the installed JavaScript sample."""

import shutil
import subprocess
from functools import cache
from pathlib import Path

from support.paths import REPOSITORY_ROOT

DEVICES = {
    "desktop": {"viewport": {"width": 1280, "height": 800}},
    "upright": {"viewport": {"width": 390, "height": 844}, "is_mobile": True, "has_touch": True},
    "sideways": {"viewport": {"width": 844, "height": 390}, "is_mobile": True, "has_touch": True},
}
MIN_TARGET_PIXELS = 24  # WCAG 2.2, criterion 2.5.8.

_DROP_FILES = """(files) => {
  const dataTransfer = new DataTransfer();
  for (const [name, hex] of files) dataTransfer.items.add(new File([Uint8Array.fromHex(hex)], name));
  for (const type of ["dragover", "drop"]) {
    const event = new DragEvent(type, { dataTransfer, bubbles: true, cancelable: true });
    if (document.body.dispatchEvent(event)) throw new Error(`The page does not accept ${type}.`);
  }
}"""


class BrowserTab:
    """A page in `context` that records its errors, its requests, and the controls that a test has used."""

    def __init__(self, context, device):
        self.device = DEVICES[device]
        self.controls = {"found": set(), "used": set()}
        self.errors = []
        self.urls = []
        self.page = context.new_page()
        self.page.add_init_script(path=Path(__file__).with_name("control_log.js"))
        self.page.on("console", self._record_message)
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.on("request", lambda request: self.urls.append(request.url))

    def _record_message(self, message):
        if message.text.startswith("control "):
            _, verb, key = message.text.split(" ", 2)
            self.controls[verb].add(key)
        elif message.type == "error" and not message.text.startswith("Failed to load resource"):
            self.errors.append(message.text)

    def activate(self, target):
        """Tap or click `target`, a selector or a locator. Playwright fails if it is covered, hidden or disabled."""
        locator = self.page.locator(target) if isinstance(target, str) else target
        if self.device.get("has_touch"):
            locator.tap()
        else:
            locator.click()

    def enter_text(self, selector, text):
        self.page.fill(selector, text)
        self.page.press(selector, "Enter")

    def choose_file(self, button_selector, path):
        with self.page.expect_file_chooser() as chooser:
            self.activate(button_selector)
        chooser.value.set_files(path)

    def drop_files(self, *paths):
        files = [[path.name, path.read_bytes().hex()] for path in paths]
        self.page.evaluate(_DROP_FILES, files)

    def assert_layout_fits(self):
        """Assert that the page does not scroll sideways, and that each visible control is large enough to tap."""
        assert self.page.evaluate("document.documentElement.scrollWidth") <= self.device["viewport"]["width"]
        sizes = self.page.locator("button:visible, input:visible, select:visible, summary:visible").evaluate_all(
            "(elements) => elements.map((element) => Math.min(element.offsetWidth, element.offsetHeight))"
        )
        assert min(sizes) >= MIN_TARGET_PIXELS

    def find_unused_controls(self):
        """Return the keys of the controls and listeners that the page has had, and that no event has reached."""
        self.page.evaluate("0")  # The round trip delivers the pending console messages.
        assert self.controls["found"]
        return self.controls["found"] - self.controls["used"]


@cache
def install_javascript_sample(base_directory):
    """Return a copy of exported/javascript with its dependencies. It is made once in each `base_directory`."""
    directory = base_directory / "javascript"
    ignore = shutil.ignore_patterns("node_modules")
    shutil.copytree(REPOSITORY_ROOT / "exported/javascript", directory, ignore=ignore, dirs_exist_ok=True)
    subprocess.run(["npm", "install", "--no-audit", "--no-fund"], cwd=directory, check=True)
    return directory
