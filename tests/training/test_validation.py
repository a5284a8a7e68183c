"""Scoring the validation images during training, and ending early."""

from pathlib import Path

import pytest
import torch

import muntin
from muntin.data import Dataset, LabelledImage
from muntin.evaluation.training_log import read_training_log
from muntin.model.run import Run
from muntin.training.components import build_components
from muntin.training.early_stopping import EarlyStopping
from muntin.training.hardware import Hardware
from muntin.training.validation import Validator
from muntin.utils.errors import InvalidArgumentError
from support.structures import make_objects
from support.training import assert_same_checkpoints, call_before_each_step, interrupt_training

FAST_STEPS = {"train.batch": 1, "model.size": 32, "model.features.0.max_stride": 8, "train.optimiser": "adamw"}


@pytest.fixture
def validate_every_ten_steps(monkeypatch):
    monkeypatch.setattr("muntin.training.validation.MAX_TIME_FRACTION", 1e6)
    monkeypatch.setattr("muntin.training.validation.MIN_INTERVAL_STEPS", 10)


@pytest.fixture
def scripted_scores(validate_every_ten_steps, monkeypatch):
    """A list to fill with the validation AP after steps 10, 20 and so on. The last entry repeats."""
    scores, trainers = [], []

    def get_scripted_score(validator, hardware):
        return {"val_AP": scores[min(trainers[-1].step // 10, len(scores)) - 1]}

    monkeypatch.setattr(Validator, "compute_scores", get_scripted_score)
    with call_before_each_step(trainers.append):
        yield scores


def test_validation_score_matches_the_exported_model_and_is_reported(train, trained, validate_every_ten_steps, capsys):
    run = train(pipeline=None, from_run=trained.directory, steps=20, set={"train.lr": 1e-3}, export=True)
    first_record, last_record = read_training_log(run.metrics_log_path)
    final_metrics = run.read_validation_metrics()
    for name in ["AP", "AP50", "point_error_px"]:
        assert last_record[f"val_{name}"] == pytest.approx(final_metrics[name], abs=0.005)
    assert first_record["val_AP"] > 0.1
    assert f"val AP {last_record['val_AP']:.3f}" in capsys.readouterr().err
    assert "Accuracy while training" in run.report_path.read_text()


def test_validation_does_not_change_the_weights(train, request):
    rarely_validated = train(steps=11, set={"train.batch": 2})
    request.getfixturevalue("validate_every_ten_steps")
    often_validated = train(steps=11, set={"train.batch": 2})
    for run, expected_count in [(rarely_validated, 1), (often_validated, 2)]:
        assert sum("val_AP" in record for record in read_training_log(run.metrics_log_path)) == expected_count
    assert_same_checkpoints(often_validated, rarely_validated)


def test_large_validation_split_is_sampled_and_scored_less_often(plan):
    detector = build_components(plan(steps=1, set={"model.size": 512})).detector
    image = LabelledImage(Path("a.png"), (640, 640), make_objects([]))
    image_counts = []
    for split_size, step_count in [(20, 20_000), (10_000, 2000), (10_000, 20_000)]:
        validator = Validator(detector, Dataset([image] * split_size, detector.task), step_count, step_pixels=300_000)
        image_counts.append(len(validator.dataset.images))
        assert image_counts[-1] * 512**2 < 0.1 * validator.interval * 300_000
    assert 20 == image_counts[0] < image_counts[1] < image_counts[2] < 500


@pytest.mark.slow
def test_patience_ends_training_after_a_cooldown_and_resumes_exactly(train, scripted_scores, tmp_path):
    scripted_scores += [0, 0, 0, 0.3, 0.4, 0.4, 0.35, 0.3]
    options = {"steps": 1000, "patience": 3, "set": FAST_STEPS}
    uninterrupted_run = train(**options)
    records = read_training_log(uninterrupted_run.metrics_log_path)
    assert records[-1]["step"] == 100  # The best score is at 50, the third miss at 80, and the cooldown adds a quarter.
    assert [record["lr"] / 0.005 for record in records[-3:]] == pytest.approx([1, 0.78, 0.29], abs=0.01)

    stopped_run = Run(tmp_path / "stopped")
    with interrupt_training(step=66):
        train(out=stopped_run.directory, **options)
    with interrupt_training(step=91):
        muntin.train(resume=stopped_run.directory)
    muntin.train(resume=stopped_run.directory)
    assert_same_checkpoints(stopped_run, uninterrupted_run)


def test_patience_shortens_the_validation_interval(train, monkeypatch):
    monkeypatch.setattr(Validator, "compute_scores", lambda *_: {"val_AP": 0.5})
    run = train(steps=100, patience=1, set=FAST_STEPS)
    assert read_training_log(run.metrics_log_path)[-1]["step"] == 50  # It validates at 20 and 40, and then cools down.


def test_patience_without_validation_images_is_rejected(plan):
    components = build_components(plan(steps=60, patience=2, set={"data.val_share": 0}))
    with pytest.raises(InvalidArgumentError, match=r"data\.val_share") as error:
        components.build_validator(Hardware(torch.device("cpu")))
    assert error.value.parameter == "patience"


@pytest.mark.parametrize(("min_image_count", "last_score", "kept_step"), [(1, 0.3, 10), (1, 0.495, 11), (100, 0.3, 11)])
def test_earlier_weights_are_kept_only_if_enough_images_score_them_clearly_better(
    train, validate_every_ten_steps, monkeypatch, min_image_count, last_score, kept_step
):
    scores = iter([0.5, last_score])
    record_validation = EarlyStopping.record_validation
    weights_by_step = {}

    def record_weights(early_stopping, step, metrics, weights):
        weights_by_step[step] = {name: tensor.clone() for name, tensor in weights.items()}
        record_validation(early_stopping, step, metrics, weights)

    monkeypatch.setattr(Validator, "compute_scores", lambda *_: {"val_AP": next(scores)})
    monkeypatch.setattr(EarlyStopping, "record_validation", record_weights)
    monkeypatch.setattr("muntin.training.fitting.MIN_IMAGES_TO_KEEP_BEST", min_image_count)
    final_weights = train(steps=11, set=FAST_STEPS).read_checkpoint().weights
    torch.testing.assert_close(final_weights, weights_by_step[kept_step], atol=0, rtol=0)


def test_early_stopping_follows_the_point_error_if_there_is_one():
    early_stopping = EarlyStopping(patience=1, keep_best_weights=False)
    early_stopping.record_validation(0, {"val_AP": 0.9, "val_point_error_px": 8}, {})
    early_stopping.record_validation(1, {"val_AP": 0.8, "val_point_error_px": 5}, {})
    assert early_stopping.best_step == 1
    assert not early_stopping.should_stop
