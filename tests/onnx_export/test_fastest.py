"""`muntin export --fastest`."""

import re
from typing import NamedTuple

import pytest

import muntin
from muntin.evaluation.changes import compare_evaluations
from muntin.evaluation.results import Results
from muntin.onnx_export.bounds import AccuracyBounds
from muntin.onnx_export.fastest import FastestCandidate, Rejection, find_rejection, select_candidate
from scoring import score_model
from support.blobs import write_blobs
from support.evaluations import make_evaluation, make_results
from support.quantisation import patch_calibration_to_fail, patch_latencies

CHOSEN = "<- chosen"


class TableRow(NamedTuple):
    name: str
    ap: float
    remark: str


@pytest.fixture(autouse=True)
def fake_latencies(monkeypatch):
    patch_latencies(monkeypatch)


def parse_table(stderr):
    pattern = rf"^(.+?) +[\d.]+ ms  AP ([\d.]+) .*?({'|'.join([CHOSEN, *Rejection])})?$"
    return [TableRow(name, float(ap), remark) for name, ap, remark in re.findall(pattern, stderr, re.MULTILINE)]


@pytest.mark.slow
def test_fastest_writes_fastest_file_within_bounds_and_prints_its_accuracy(trained, cli, tmp_path):
    labels = write_blobs(tmp_path, 30, seed=1)
    path = tmp_path / "fast.onnx"
    options = ["--max-ap-loss", 0.3, "--max-error-growth", 99, "--data", labels]
    status, _, stderr = cli("export", trained.directory, "--fastest", *options, "--out", path)
    table = parse_table(stderr)
    assert status == 0
    assert [row.name for row in table[:3]] == ["as trained, float", "as trained, INT8", "size=48, float"]
    min_ap = table[0].ap - 0.3
    assert all(row.remark == Rejection.EXCEEDS_BOUNDS for row in table if row.ap < min_ap)

    last_accepted = [row for row in table if row.remark in ("", CHOSEN)][-1]
    metadata = muntin.load(path).metadata
    long_side = metadata.resizing.long_side
    assert (last_accepted.remark, metadata.int8) == (CHOSEN, True)
    assert last_accepted.name == ("as trained, INT8" if long_side == 64 else f"size={long_side}, INT8")
    assert score_model(path, labels)["AP"] == pytest.approx(last_accepted.ap, abs=0.002)


@pytest.mark.parametrize(
    ("latencies", "expected_index"), [([10, 10, 10], 0), ([10, 9.9, 9.5], 0), ([10, 7, 6.9], 1), ([10, 12, 5], 2)]
)
def test_less_accurate_candidate_needs_clear_speed_gain(latencies, expected_index):
    candidates = [FastestCandidate(None, {}, [], seconds=seconds) for seconds in latencies]
    rejected = FastestCandidate(None, {}, [], Rejection.EXCEEDS_BOUNDS, seconds=1)
    assert select_candidate([*candidates, rejected]) is candidates[expected_index]


@pytest.mark.parametrize(
    ("image_count", "changed_count", "is_accepted"), [(5, 0, False), (30, 0, False), (300, 0, True), (300, 30, False)]
)
def test_candidate_needs_enough_images_to_bound_its_loss(image_count, changed_count, is_accepted):
    """The two files have the same AP, and each misses `changed_count` objects that the other detects."""

    def evaluate_with_misses(missed_indices):
        images = [([(0, 0)], [] if index in missed_indices else [(0, 0, 0.9)]) for index in range(image_count)]
        return make_evaluation(make_results(images, 1))

    baseline = evaluate_with_misses(range(changed_count))
    changes = compare_evaluations(baseline, evaluate_with_misses(range(changed_count, 2 * changed_count)))
    assert changes[0].difference == 0
    rejection = find_rejection(changes, AccuracyBounds(0.01, 0.05), image_count)
    assert rejection is (None if is_accepted else Rejection.UNPROVEN)


@pytest.mark.slow
def test_fastest_on_few_images_keeps_float_file_and_scores_it_once(trained, tmp_path, monkeypatch, cli):
    scored_models = []
    compute_results = Results.from_model

    def record_model(model, *arguments):
        scored_models.append((model.metadata.resizing.long_side, model.metadata.int8))
        return compute_results(model, *arguments)

    monkeypatch.setattr(Results, "from_model", record_model)
    status, _, stderr = cli("export", trained.directory, "--fastest", "--out", tmp_path / "fast.onnx")
    assert (status, parse_table(stderr)[0].remark) == (0, CHOSEN)
    assert "--data" in stderr.partition(CHOSEN)[2]
    assert scored_models[:-1].count((64, False)) == 1  # The last call chooses the thresholds of the result.
    assert not muntin.load(tmp_path / "fast.onnx").metadata.int8


@pytest.mark.slow
def test_fastest_writes_verifiable_float_file_if_int8_fails(trained, blobs, cli, tmp_path, monkeypatch):
    patch_calibration_to_fail(monkeypatch)
    path = tmp_path / "fast.onnx"
    bounds = ["--max-ap-loss", 0.3, "--max-error-growth", 1]
    status, _, stderr = cli("export", trained.directory, "--fastest", *bounds, "--out", path)
    assert status == 0
    assert "INT8 loses" in stderr
    assert {row.name.rpartition(", ")[2] for row in parse_table(stderr)} == {"float"}
    assert not muntin.load(path).metadata.int8
    assert muntin.verify(trained.directory, path, blobs.with_name("1.png")).detections > 0
