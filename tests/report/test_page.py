"""The HTML of the report."""

import html
import json
import re
from base64 import b64decode
from dataclasses import replace
from pathlib import Path

import jinja2
import numpy as np
import pytest
from PIL import Image

import muntin
from muntin import InvalidArgumentError, OutputExistsError
from muntin.data import Dataset, LabelledImage
from muntin.evaluation.results import Results
from muntin.report.image_names import build_image_names
from muntin.report.page import check_report_options, write_page
from muntin_plugins.rotated import ROTATED_FIELDS
from support.blobs import write_blobs
from support.evaluations import make_angle_results
from support.files import write_coco_subset, write_json
from support.model_files import copy_with_metadata
from support.page_inputs import MARKUP, write_results_report
from support.structures import make_objects, make_task


def write_eval_report(model_file, labels_path):
    """Return the HTML of the report that `muntin eval` writes beside `labels_path`."""
    muntin.eval(model_file, labels_path, report=labels_path.with_suffix(".html"))
    return labels_path.with_suffix(".html").read_text()


def write_single_image_report(directory, task, objects, detections):
    """Return the HTML of the report on `objects` and `detections` in one black image."""
    Image.new("RGB", (400, 400)).save(directory / "a.png")
    results = Results(Dataset([LabelledImage(directory / "a.png", (400, 400), objects)], task), [detections])
    return write_results_report(results, directory / "report.html").read_text()


def test_training_report_is_complete_and_self_contained(trained, blobs):
    page = trained.report_path.read_text()
    for text in ("Learning curves", "Anchor coverage", "onnxruntime agree", "<small>cross-fitted", "use: grid"):
        assert text in page
    assert len(page) < 5e6
    assert str(blobs.parent) not in page
    assert not re.search(r"""(src|href)=["'](?!data:)|url\(|@import""", page)


def test_report_escapes_names_and_lists_missing_label_first(trained, tmp_path):
    directory = tmp_path / "<i>set"
    directory.mkdir()
    labels_path = write_blobs(directory, 12, seed=1)
    labels = json.loads(labels_path.read_text().replace('"disc"', json.dumps(MARKUP)))
    labels["annotations"] = [annotation for annotation in labels["annotations"] if annotation["image_id"] != 4]
    model_file = copy_with_metadata(trained.model, tmp_path / "model.onnx", classes=[MARKUP, "鱼"])
    page = write_eval_report(model_file, write_json(labels_path, **labels))
    assert MARKUP in html.unescape(page)
    assert "<b>x</b>" not in page
    assert "<i>set" not in page
    first_caption = re.search(r"Likely label mistakes</h2>.*?<figcaption.*?>(.*?)</figcaption>", page, re.S)[1]
    assert "<b>An unlabelled" in first_caption
    assert "/<wbr>4.png" in first_caption


def test_report_lists_all_label_issues(trained, tmp_path):
    labels_path = write_blobs(tmp_path, 30, seed=1)
    labels = json.loads(labels_path.read_text())
    labels["annotations"] = [annotation for annotation in labels["annotations"] if annotation["image_id"] > 20]
    page = write_eval_report(trained.model, write_json(labels_path, **labels))
    _, *rows = b64decode(re.search(r'text/csv;base64,([^"]*)', page)[1]).splitlines()
    assert page.count("<figure data-question") == len(rows) > 12
    assert "Some labels may be wrong" in page
    assert {int(re.search(rb"/(\d+).png", row)[1]) for row in rows} <= set(range(21))


def test_report_without_errors_claims_no_ranking(trained, tmp_path):
    labels_path = write_coco_subset(write_blobs(tmp_path, 3, seed=1), tmp_path / "single.json", {1})
    page = write_eval_report(trained.model, labels_path)
    assert "the most errors" not in page
    assert ">No wrong or missed object<" in page


def test_report_header_shows_shape_error(tmp_path):
    results = make_angle_results([20], [24], width=100, height=60)
    detections = replace(results.detections[0], kinds=ROTATED_FIELDS)
    page = write_single_image_report(tmp_path, results.data.task, results.targets[0], detections)
    assert "<span>Angle error</span><b>4.0°</b><small>100% within 10°</small>" in page


def test_report_states_each_limit(tmp_path, monkeypatch):
    """Of 13 objects, one of each class, the model detects the first. It also has 5 false positives of that class."""
    monkeypatch.setattr("muntin.report.page.MAX_ISSUE_PICTURES", 2)
    monkeypatch.setattr("muntin.report.gallery.MAX_DRAWN_COUNT", 10)
    task = make_task(13)
    boxes = np.float32([[20 * index, 0, 20 * index + 15, 15] for index in range(18)])
    scores = np.full(6, 0.9, np.float32)
    detections = muntin.Detections(boxes[[0, *range(13, 18)]], scores, np.zeros(6, int), task.classes)
    page = write_single_image_report(tmp_path, task, make_objects(boxes[:13], list(range(13))), detections)
    for sentence in ("the 12 commonest of 13 classes", "Drawn: 10 of 13 objects.", "The first 2 have a picture."):
        assert sentence in page
    assert page.count("<b>An unlabelled c0?</b>") == 5
    assert re.findall(r"<th>(missed|background)<td>[\d.]+<td>(\d+)", page) == [("missed", "12"), ("background", "5")]


def test_template_with_undefined_name_raises(tmp_path):
    with pytest.raises(jinja2.UndefinedError, match="verdict"):
        write_page("comparison.html", {"result": {}}, tmp_path / "page.html")


def test_report_path_must_be_html(tmp_path):
    check_report_options(tmp_path / "report.html", overwrite=False)
    with pytest.raises(InvalidArgumentError) as caught:
        check_report_options(tmp_path / "labels.json", overwrite=False)
    assert caught.value.parameter == "report"


def test_report_of_run_is_never_overwritten(trained):
    with pytest.raises(OutputExistsError) as caught:
        check_report_options(trained.report_path, overwrite=True)
    assert caught.value.path == trained.report_path


def test_image_names_are_shortest_unique_suffixes():
    expected = {
        "/home/me/set/train/images/a.jpg": "train/images/a.jpg",
        "/home/me/set/valid/images/a.jpg": "valid/images/a.jpg",
        "/home/me/set/valid/images/b.jpg": "images/b.jpg",
        "/mnt/x/c.jpg": "mnt/x/c.jpg",
        "/x/c.jpg": "x/c.jpg",
        "/d.jpg": "d.jpg",
    }
    names = build_image_names(LabelledImage(Path(path), None, make_objects([])) for path in [*expected, *expected])
    assert names == {Path(path): name for path, name in expected.items()}
