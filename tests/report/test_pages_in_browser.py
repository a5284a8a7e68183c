"""The report and the comparison in Chromium.

Each `test_*_has_only_working_controls` runs its page's checks, and fails if they left a control or a listener unused.
"""

import csv
import json
import re
from collections import Counter
from contextlib import contextmanager
from itertools import combinations

import numpy as np
import pytest
from playwright.sync_api import expect

import muntin
from support.blobs import write_blobs
from support.browser_fixtures import BROWSER_MARKS, parametrize_devices
from support.browser_fixtures import browser as browser
from support.browser_fixtures import contexts as contexts
from support.browser_fixtures import tab as tab
from support.model_files import copy_with_metadata
from support.page_inputs import (
    GRID_IMAGE_NAMES,
    GRID_THRESHOLD,
    LONG_NAME,
    MARKUP,
    count_outcomes,
    write_grid_report,
)

pytestmark = BROWSER_MARKS


@pytest.fixture(scope="module")
def grid_report(tmp_path_factory):
    return write_grid_report(tmp_path_factory.mktemp("grid"))


@pytest.fixture(scope="module")
def comparison(trained, tmp_path_factory):
    """A's threshold rejects every disc, and B's every square."""
    directory = tmp_path_factory.mktemp("comparison")
    labels = write_blobs(directory, 15, seed=1)
    models = [
        copy_with_metadata(trained.model, directory / name, predict={"thresholds": thresholds})
        for name, thresholds in [
            (LONG_NAME.replace(".png", ".onnx"), {"disc": 0.999, "鱼": 0.3}),
            ("new.onnx", {"disc": 0.3, "鱼": 0.999}),
        ]
    ]
    result = muntin.compare(*models, labels, report=directory / "comparison.html")
    return directory / "comparison.html", result, json.loads(labels.read_text())


def test_control_log_detects_unused_controls_and_listeners(tab, tmp_path):
    (tmp_path / "page.html").write_text(
        '<body id="body"><button id="used">a</button><button>b</button><input id="field"><p id="text">c</p>'
        '<script>text.addEventListener("dblclick", () => {}); body.append(document.createElement("select"))</script>'
    )
    tab.page.goto((tmp_path / "page.html").as_uri())
    tab.activate("#used")
    tab.activate("#field")
    assert tab.find_unused_controls() == {"#body button", "#body select", "#field", "#text on dblclick"}


# The viewer of the report and of the comparison.


def get_bounding_boxes(locator):
    return locator.evaluate_all("(elements) => elements.map((element) => element.getBoundingClientRect().toJSON())")


def get_viewer_image_box(tab):
    return get_bounding_boxes(tab.page.locator("#viewport image"))[0]


@contextmanager
def open_viewer(tab, figure):
    name = figure.locator(".name").inner_text()
    (thumbnail,) = get_bounding_boxes(figure.locator("image"))
    tab.activate(figure.locator(".enlarge"))
    expect(tab.page.locator("#viewer .name")).to_have_text(name)
    expect(tab.page.locator("#viewer .name")).to_be_in_viewport(ratio=1)
    yield get_viewer_image_box(tab)["width"] / thumbnail["width"]
    tab.activate("#close")
    expect(tab.page.locator("#viewer")).to_be_hidden()


def assert_labels_are_legible(tab):
    """The visible names lie inside the viewport, and no two overlap."""
    (viewport,) = get_bounding_boxes(tab.page.locator("#viewport"))
    labels = get_bounding_boxes(tab.page.locator("#viewport .label:visible"))
    assert labels
    for label in labels:
        assert viewport["left"] <= label["left"] < label["right"] <= viewport["right"]
        assert viewport["top"] - 0.5 <= label["top"] < label["bottom"] <= viewport["bottom"] + 0.5
    for first, second in combinations(labels, 2):
        overlap_width = min(first["right"], second["right"]) - max(first["left"], second["left"])
        overlap_height = min(first["bottom"], second["bottom"]) - max(first["top"], second["top"])
        assert min(overlap_width, overlap_height) < 0.1


def zoom_with_pinch(tab, x, y):
    """Move two fingers around (x, y) to twice their distance."""
    session = tab.page.context.new_cdp_session(tab.page)
    for event_type, radius in [("touchStart", 40), ("touchMove", 60), ("touchMove", 80)]:
        points = [{"id": 0, "x": x - radius, "y": y}, {"id": 1, "x": x + radius, "y": y}]
        session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": points})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def check_viewer_zooms_pans_and_closes(tab, figure):
    page = tab.page
    with open_viewer(tab, figure) as magnification:
        assert magnification > 1.5
        tab.assert_layout_fits()
        assert_labels_are_legible(tab)
        fitted = get_viewer_image_box(tab)

        def wait_for_zoom(zoom):
            width = "document.querySelector('#viewport image').getBoundingClientRect().width"
            page.wait_for_function(f"() => Math.abs({width} / {fitted['width']} - {zoom}) < 0.02")

        for _ in range(3):
            tab.activate("#zoom-in")
        tab.activate("#zoom-out")
        wait_for_zoom(1.6**2)

        centre_x, centre_y = fitted["x"] + fitted["width"] / 2, fitted["y"] + fitted["height"] / 2
        zoomed = get_viewer_image_box(tab)
        page.mouse.move(centre_x, centre_y)
        page.mouse.down()
        page.mouse.move(centre_x + 30, centre_y)
        page.mouse.up()
        page.keyboard.press("ArrowLeft")
        assert get_viewer_image_box(tab)["x"] == pytest.approx(zoomed["x"] + 30 + 60, abs=1)

        tab.activate("#zoom-fit")
        assert get_viewer_image_box(tab) == pytest.approx(fitted)
        page.keyboard.press("+")
        wait_for_zoom(1.6)
        page.mouse.move(centre_x, centre_y)
        page.mouse.wheel(0, 200)
        wait_for_zoom(1)
        if tab.device.get("has_touch"):
            zoom_with_pinch(tab, centre_x, centre_y)
            wait_for_zoom(2)
            page.wait_for_timeout(500)  # A tap right after a gesture only ends that gesture.

    figure.locator(".enlarge").press("Enter")
    assert get_viewer_image_box(tab) == pytest.approx(fitted)
    page.keyboard.press("Escape")
    expect(page.locator("#viewer")).to_be_hidden()


def check_first_picture_of_each_section_opens(tab):
    for section in tab.page.locator("section:has(.enlarge)").all():
        with open_viewer(tab, section.locator("figure:visible").first):
            assert_labels_are_legible(tab)


# The report.

ROLES_BY_OUTCOME = {"right": "true-positive", "wrong": "false-positive", "not found": "object"}
READ_GALLERY = """(figures) => figures.map((figure) => ({
  name: figure.querySelector(".name").textContent,
  caption: figure.querySelector("b").textContent,
  roles: [...figure.querySelectorAll("polygon")].filter((shape) => getComputedStyle(shape).display !== "none")
    .map((shape) => shape.classList[0]),
}))"""
READ_LABEL_ISSUES = """(figures) => figures.map((figure) => ({
  name: figure.querySelector(".name").textContent,
  question: figure.querySelector("b").textContent,
  note: figure.querySelector("span").textContent,
  hasPixels: figure.querySelector("image").href.baseVal.startsWith("data:image/jpeg"),
  labelCount: figure.querySelectorAll(".object, .neighbour").length,
}))"""


def assert_gallery_is_at_threshold(tab, threshold):
    """The thumb, the totals, and each picture's caption and boxes agree with `count_outcomes`."""
    page = tab.page
    assert float(page.input_value("#threshold")) == threshold
    figures = page.locator("#gallery figure").evaluate_all(READ_GALLERY)
    assert sorted(figure["name"] for figure in figures) == sorted(GRID_IMAGE_NAMES)
    totals = Counter()
    for figure in figures:
        counts = count_outcomes(GRID_IMAGE_NAMES.index(figure["name"]), threshold)
        errors = {f"{count} {name} {outcome}" for (outcome, name), count in counts.items() if outcome != "right"}
        assert set(figure["caption"].split(", ")) == errors
        roles = Counter(ROLES_BY_OUTCOME[outcome] for outcome, _ in counts.elements())
        assert Counter(figure["roles"]) == roles
        totals += roles
    shown_totals = [int(page.inner_text(selector)) for selector in ("#true-positives", "#false-positives", "#missed")]
    assert shown_totals == [totals["true-positive"], totals["false-positive"], totals["object"]]
    assert page.inner_text("#recall") == f"{totals['true-positive'] / (totals['true-positive'] + totals['object']):.0%}"


def check_gallery_follows_slider(tab):
    page = tab.page
    assert_gallery_is_at_threshold(tab, GRID_THRESHOLD)
    for threshold in (0.01, 0.2, 0.3, 0.31, 0.99, 0.9):  # Three of these equal a score.
        page.fill("#threshold", str(threshold))
        assert_gallery_is_at_threshold(tab, threshold)
    assert page.inner_text("#threshold-command code") == "muntin predict model.onnx IMAGES --min-score 0.90"
    tab.assert_layout_fits()

    page.goto("about:blank")
    page.go_back()
    assert_gallery_is_at_threshold(tab, 0.9)
    assert page.inner_text("#threshold-value") == "0.90"

    tab.activate("#reset")
    assert_gallery_is_at_threshold(tab, GRID_THRESHOLD)
    expect(page.locator("#threshold-command")).to_be_hidden()


def check_commands_are_copied(tab):
    page = tab.page
    slider = page.locator("#threshold")
    slider.scroll_into_view_if_needed()
    slider.click(position={"x": slider.bounding_box()["width"] - 2, "y": 20})
    expect(page.locator("#threshold-command code")).to_contain_text("0.99")
    for command in page.locator(".command").all():
        tab.activate(command.locator(".copy"))
        expect(command.locator(".copy")).to_have_text("Copied")
        assert page.evaluate("navigator.clipboard.readText()") == command.locator("code").inner_text()
    tab.activate("#reset")


def check_label_issues_can_be_paged_through(tab):
    page = tab.page
    visible_figures = page.locator("#label-issues figure:not([hidden])")
    issues = visible_figures.evaluate_all(READ_LABEL_ISSUES)
    assert len({issue["question"] for issue in issues}) == 3
    while page.is_enabled("#next"):
        tab.activate("#next")
        issues += visible_figures.evaluate_all(READ_LABEL_ISSUES)
    assert page.inner_text("#page-range") == "157\N{EN DASH}168 of 168"
    assert len({(issue["name"], issue["note"]) for issue in issues}) == len(issues) == 168
    assert Counter(issue["name"] for issue in issues) == dict.fromkeys(GRID_IMAGE_NAMES, 14)
    assert all(issue["hasPixels"] for issue in issues)
    for issue in issues:
        assert issue["labelCount"] == sum(map(int, re.findall(r"[:,] (\d+) ", issue["note"])))
    assert np.mean([issue["labelCount"] for issue in issues]) > 2
    tab.activate("#previous")
    assert page.inner_text("#page-range") == "145\N{EN DASH}156 of 168"

    question = f"An unlabelled {MARKUP}?"
    page.select_option("#question", question)
    assert page.inner_text("#page-range") == "1\N{EN DASH}12 of 24"
    assert {issue["question"] for issue in visible_figures.evaluate_all(READ_LABEL_ISSUES)} == {question}
    tab.assert_layout_fits()

    with page.expect_download() as download:
        tab.activate("#save-label-issues")
    rows = list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))
    assert [(row["image"], row["question"]) for row in rows] == [(row["name"], row["question"]) for row in issues]


def check_pipeline_expands(tab):
    tab.activate("#show-pipeline")
    expect(tab.page.locator("details pre")).to_be_visible()
    tab.assert_layout_fits()


@parametrize_devices
def test_eval_report_has_only_working_controls(tab, grid_report):
    tab.page.goto(grid_report.as_uri())
    tab.assert_layout_fits()
    assert MARKUP in tab.page.inner_text("table")
    check_gallery_follows_slider(tab)
    check_commands_are_copied(tab)
    check_viewer_zooms_pans_and_closes(tab, tab.page.locator("#gallery figure", has_text=LONG_NAME).first)
    check_label_issues_can_be_paged_through(tab)
    check_first_picture_of_each_section_opens(tab)
    check_pipeline_expands(tab)
    assert tab.find_unused_controls() == set()
    assert set(tab.urls) == {grid_report.as_uri()}


@pytest.mark.parametrize("tab", ["upright"], indirect=True)
def test_training_report_has_only_working_controls(tab, trained):
    tab.page.goto(trained.report_path.as_uri())
    tab.assert_layout_fits()
    check_commands_are_copied(tab)
    check_viewer_zooms_pans_and_closes(tab, tab.page.locator("#gallery figure").first)
    check_first_picture_of_each_section_opens(tab)
    check_pipeline_expands(tab)
    assert tab.find_unused_controls() == set()


@pytest.mark.parametrize("tab", ["upright"], indirect=True)
def test_viewer_reveals_hidden_labels_on_zoom(tab, grid_report):
    tab.page.goto(grid_report.as_uri())
    with open_viewer(tab, tab.page.locator("#gallery figure").first):
        hidden_count = tab.page.locator("#viewport .label[hidden]").count()
        expect(tab.page.locator("#viewer-hint")).to_have_text(f"Zoom in to see {hidden_count} more names.")
        for _ in range(3):
            tab.activate("#zoom-in")
        assert_labels_are_legible(tab)
        expect(tab.page.locator("#viewer-hint")).to_be_hidden()


# The comparison.


def check_comparison_is_named_complete_and_consistent(tab, result, labels):
    page = tab.page
    name_a, name_b = page.locator(".models dd").all_inner_texts()
    assert LONG_NAME.removesuffix(".png") in name_a and "new.onnx" in name_b
    assert page.inner_text("h1") == result["verdict"]
    rows = [row.locator("th, td").all_inner_texts() for row in page.locator("#measures tr:has(td)").all()]
    values = {name: (float(a), float(b)) for name, a, b, *_ in rows}
    assert values.keys() >= {"AP", "precision", "recall", "point error px"}

    # A misses the discs (class 0) and B the squares, and neither makes another error.
    disc_count, square_count = np.bincount([row["category_id"] for row in labels["annotations"]])
    object_count = disc_count + square_count
    assert values["recall"] == pytest.approx((square_count / object_count, disc_count / object_count), abs=0.001)
    assert f"{disc_count} for A, {square_count} for B" in page.inner_text("#images h2")
    increases = Counter()
    for annotation in labels["annotations"]:
        increases[annotation["image_id"]] += 1 if annotation["category_id"] else -1
    fewer = [-increase for increase in increases.values() if increase < 0]
    more = [increase for increase in increases.values() if increase > 0]
    assert page.locator("#images h3").all_inner_texts() == [
        f"B has fewer on {len(fewer)} of 15 images, by {sum(fewer)} in all",
        f"B has more on {len(more)} of 15 images, by {sum(more)} in all",
    ]
    assert (result["images_better"], result["images_worse"]) == (len(fewer), len(more))
    assert page.locator("#fewer b").all_inner_texts()[:2] == [
        f"A: {max(fewer)} disc not found",
        "B: No wrong or missed object",
    ]


@pytest.mark.parametrize("tab", ["upright"], indirect=True)
def test_comparison_has_only_working_controls(tab, comparison):
    file, result, labels = comparison
    tab.page.goto(file.as_uri())
    tab.assert_layout_fits()
    check_comparison_is_named_complete_and_consistent(tab, result, labels)
    check_viewer_zooms_pans_and_closes(tab, tab.page.locator("#fewer figure").first)
    with open_viewer(tab, tab.page.locator("#more figure").last):
        expect(tab.page.locator("#viewer b")).to_contain_text("B: ")
    assert tab.find_unused_controls() == set()


@pytest.mark.parametrize("tab", ["desktop", "sideways"], indirect=True)
def test_training_report_and_comparison_fit_wide_screens(tab, trained, comparison):
    """They share their scripts with the report of `eval`, whose controls are tested on every device."""
    comparison_file, _, _ = comparison
    for file in (trained.report_path, comparison_file):
        tab.page.goto(file.as_uri())
        tab.assert_layout_fits()
        check_first_picture_of_each_section_opens(tab)
