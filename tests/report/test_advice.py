"""The report's advice, and the commands that it suggests."""

import shlex
import shutil
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import muntin
from muntin.config.pipeline import DataSection
from muntin.config.resolver import find_pipeline, parse_overrides
from muntin.evaluation.error_costs import compute_error_costs
from muntin.evaluation.evaluation import Evaluation
from muntin.onnx_export.metadata import build_metadata
from muntin.report.advice import build_advice
from muntin.report.commands import CommandBuilder
from muntin.report.context import ReportContext, TrainingSummary
from muntin.report.verdict import build_verdict
from support.evaluations import (
    EXACT_IMAGE,
    make_angle_results,
    make_context,
    make_evaluation,
    make_point_results,
    make_results,
)
from support.pipelines import build_untrained_detector, read_preset_heads
from support.structures import make_task

FALLING_LOSSES = range(30, 10, -1)


def get_advice_by_title(evaluation):
    return {advice.title: advice for advice in build_advice(make_context(evaluation), CommandBuilder(Path("run")))}


@cache
def build_detector_metadata(window):
    """Return the metadata of a detector with the default backbone, which includes its stages' remedies."""
    model = {"features": ["timm"], "anchors": "grid", "heads": read_preset_heads("detect")}
    model |= {"size": 500, "scale": 0.25}
    return build_metadata(
        *build_untrained_detector(model, make_task(2), window=window, select={"use": "nms", "iou": 0.3})
    )


def make_training_context(
    detected_count=100,
    image_count=100,
    *,
    training_detected_count=None,
    losses=(),
    extra_detections=(),
    input_size=500,
    window="whole",
    can_fit_anchors=False,
    labels_path=None,
):
    """Return the context of a model that is exact on `detected_count` of `image_count` images, and blind on the rest.

    Each image has two objects of 20 pixels. With `training_detected_count`, the context has a training too.
    """
    metadata = build_detector_metadata(window)
    if window == "whole":
        resizing = metadata.resizing.model_copy(update={"long_side": input_size})
        metadata = metadata.model_copy(update={"resizing": resizing, "model": metadata.model | {"size": input_size}})

    def evaluate(count):
        images = []
        for index in range(image_count):
            detections = [(100, 1, 0.9), (0, 0, 0.9 - index / 1e3), *extra_detections] if index < count else []
            images.append(([(0, 0), (100, 1)], detections))
        return Evaluation(make_results(images), metadata)

    training = None
    if training_detected_count:
        training_evaluation = evaluate(training_detected_count)
        training = TrainingSummary(
            data=training_evaluation.results.data,
            evaluation=training_evaluation,
            history=[{"loss": loss, "seconds": 120} for loss in losses],
            parity="",
            coverage=np.zeros(1),
            coverage_matters=True,
            can_fit_anchors=can_fit_anchors,
            pipeline=SimpleNamespace(data=DataSection(train=labels_path)),
        )
    return ReportContext(SimpleNamespace(metadata=metadata), None, 0, evaluate(detected_count), "test", training)


@pytest.fixture
def run(trained, tmp_path, monkeypatch):
    """A copy of `trained` in the working directory, with a name that needs quoting."""
    monkeypatch.chdir(tmp_path)
    return muntin.Run(shutil.copytree(trained.directory, tmp_path / "my run"))


@pytest.fixture
def get_advised_arguments(run, blobs, tmp_path):
    """A function that returns the arguments of the one command whose advice has a given text in its title."""

    def get_arguments(title, **options):
        all_advice = build_advice(make_training_context(**options, labels_path=blobs), CommandBuilder(run.directory))
        (command,) = [advice.command for advice in all_advice if title in advice.title]
        assert str(tmp_path) not in command
        program, *arguments = shlex.split(command)
        assert program == "muntin"
        return arguments

    return get_arguments


FEW_IMAGES = {"detected_count": 9, "image_count": 9, "training_detected_count": 9}
TRAINING_ADVICE = {
    "still improving": ({"detected_count": 70, "training_detected_count": 72, "losses": FALLING_LOSSES}, "--minutes 6"),
    "overfits": ({"detected_count": 70, "training_detected_count": 99, "losses": [1] * 20}, "--from"),
    "too few examples": (FEW_IMAGES, "--from"),
    "too small": ({"input_size": 128}, "--set model.size=256"),
    "too small for": ({"detected_count": 70, "window": "tiled"}, "--set model.scale=0.5"),
    "overlooks": ({"detected_count": 70}, "efficientnet_lite0"),
    "none is labelled": ({"extra_detections": [(300, 0, 0.89)]}, "--from"),
    "labels may be wrong": ({"extra_detections": [(300, 0, 0.89)]}, "--from"),
    "uncertain": (FEW_IMAGES, "--set data.val_share=0.2"),
}


@pytest.mark.parametrize("title", TRAINING_ADVICE)
def test_advised_training_starts_with_same_heads(title, get_advised_arguments, cli, monkeypatch):
    options, expected = TRAINING_ADVICE[title]
    arguments = get_advised_arguments(title, **options)
    assert expected in " ".join(arguments)
    pipelines = []

    def exit_before_first_step(components, *_):
        pipelines.append(components.plan.resolver.pipeline)
        raise SystemExit

    monkeypatch.setattr("muntin.training.workflow.fit", exit_before_first_step)
    assert cli(*arguments)[0] == 0
    (pipeline,) = pipelines
    assert [head.use for head in pipeline.model.heads] == ["classify_localize", "landmark"]


def test_advised_threshold_is_exported(get_advised_arguments, run, cli):
    arguments = get_advised_arguments("threshold is too low", extra_detections=[(300, 0, 0.3)])
    assert cli(*arguments)[0] == 0
    assert muntin.load(run.directory / "tuned.onnx").metadata.predict["min_score"] == pytest.approx(0.55, abs=0.05)


def test_advised_suppression_applies_to_run(get_advised_arguments, run):
    arguments = get_advised_arguments("twice", extra_detections=[(1, 0, 0.89)])
    assert arguments == ["export", "my run", "--set", "predict.select.iou=0.22", "--out", "my run/tuned.onnx"]
    _, pipeline = run.load_detector(parse_overrides([arguments[3]]))
    assert pipeline.predict.select.settings["iou"] == 0.22


def test_advised_anchor_fit_succeeds(get_advised_arguments, run, cli):
    preset = find_pipeline("ssd").read_text()
    run.pipeline_path.write_text(preset.replace("{use: timm}", "{use: timm, pretrained: false}"))
    arguments = get_advised_arguments("anchors do not fit", training_detected_count=100, can_fit_anchors=True)
    assert arguments[:2] == ["anchors", "--fit"]
    assert cli(*arguments)[0] == 0


def test_advised_preset_keeps_labels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    context = make_training_context(50, training_detected_count=50)
    pipeline = SimpleNamespace(data=DataSection(train=tmp_path / "a.json", classes=["car"]))
    training = replace(context.training, better_preset=("coco", "It knows cars."), pipeline=pipeline)
    advice = build_advice(replace(context, training=training), CommandBuilder(tmp_path / "run"))[0]
    assert advice.evidence == "It knows cars."
    assert advice.command == """muntin train a.json -p coco --set 'data.classes=["car"]' --out run-2"""


def test_advised_faster_preset_keeps_labels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    context = make_training_context(training_detected_count=100, losses=FALLING_LOSSES)
    pipeline = SimpleNamespace(data=DataSection(train=tmp_path / "a.json"))
    training = replace(context.training, faster_preset=("nano", "It is faster."), pipeline=pipeline)
    (advice,) = build_advice(replace(context, training=training), CommandBuilder(tmp_path / "run"))
    assert advice.evidence.endswith("It is faster.")
    assert advice.command == "muntin train a.json -p nano --out run-2"


def test_good_model_gets_no_advice():
    context = make_training_context(training_detected_count=100, losses=FALLING_LOSSES)
    assert build_advice(context, CommandBuilder(Path())) == []


def test_advice_names_inaccurate_shape_error():
    degrees = [20] * 6 + [0] * 94
    assert "Its angle is often wrong" in get_advice_by_title(make_evaluation(make_angle_results(degrees, [0] * 100)))
    assert get_advice_by_title(make_evaluation(make_angle_results(degrees, np.add(degrees, 2)))) == {}


def test_advice_names_inaccurate_point():
    advice = get_advice_by_title(make_evaluation(make_point_results([1] * 11 + [30])))
    assert "p11 (0% of 40 labels)" in advice["Points are placed poorly"].evidence


def test_advice_names_undetected_class():
    advice = get_advice_by_title(make_evaluation(make_results([EXACT_IMAGE] * 100 + [([(0, 1)], [])] * 7)))
    assert "c1 (7 labels)" in advice["A class is never found"].evidence


def test_advice_follows_errors_at_threshold_and_not_costs_in_ap():
    below_threshold = ([(0, 0)], [(100, 0, 0.35), (0, 0, 0.3)])
    false_positive = ([], [(0, 0, 0.95)])
    results = make_results([EXACT_IMAGE] * 120 + [below_threshold] * 164 + [false_positive] * 13, class_count=1)
    costs = compute_error_costs(results.matching)
    assert max(costs, key=costs.get) == "background"

    evaluation = make_evaluation(results, min_score=0.6)
    expected = "At its threshold of 0.6 it misses 164 of 284 objects, and makes 13 false detections."
    assert expected in build_verdict(make_context(evaluation)).text
    advice = get_advice_by_title(evaluation)
    first_advice = next(iter(advice.values()))
    assert first_advice.title == "Its threshold is too high for these images"
    assert first_advice.evidence == f"{expected} At 0.16 it would miss 0, and make 177."
    assert expected in advice["It overlooks objects"].evidence
    assert "It reports objects where none is labelled" not in advice


def test_commands_for_run_outside_working_directory_are_relative_to_run(tmp_path):
    commands = CommandBuilder(tmp_path / "first")
    assert commands.is_relative_to_run
    assert commands.build_fine_tune() == "muntin train -p pipeline.yaml --from . --out ../first-2"
    assert commands.build_fine_tune().endswith("../first-3")
