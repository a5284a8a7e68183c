"""The options of `muntin train`: the budget, the seed, the pipeline file and the log."""

import json
from itertools import count
from types import SimpleNamespace

import pytest
import torch

import muntin
from muntin.utils.errors import InvalidArgumentError
from support.example_pipeline import EXAMPLE_PIPELINE
from support.pipelines import write_pipeline

LOGGER_PLUGIN = """
import json, muntin
@muntin.hookimpl
def muntin_log(run, record):
    with (run / "copy.jsonl").open("a") as file:
        print(json.dumps(record), file=file)
"""


def test_same_seed_and_steps_give_the_same_weights(train):
    first, repeated, reseeded = [train(steps=2, seed=seed).read_checkpoint().weights for seed in (1, 1, 2)]
    assert all(torch.equal(first[name], repeated[name]) for name in first)
    assert not all(torch.equal(first[name], reseeded[name]) for name in first)


def test_minutes_replace_a_budget_of_steps_and_the_progress_bar_shows_the_loss(train, capsys, monkeypatch):
    clock = SimpleNamespace(perf_counter=count().__next__)  # Each step takes one second.
    monkeypatch.setattr("muntin.training.trainer.time", clock)
    train(minutes=0.1, set={"train.steps": 1000})
    assert "left, step 6, loss " in capsys.readouterr().err


def test_default_budget_is_logged_and_stored(train, capsys, monkeypatch):
    monkeypatch.setattr("muntin.training.fitting.run_training_loop", lambda *_: None)
    step_count = train().load_resolver().pipeline.train.steps
    assert step_count >= 1000
    assert f"train.steps={step_count}" in capsys.readouterr().err


def test_metrics_are_written_to_the_log_and_passed_to_logger_plugins(train, tmp_path):
    (tmp_path / "logger.py").write_text(LOGGER_PLUGIN)
    run = train(steps=21, set={"plugins": [str(tmp_path / "logger.py")], "train.batch": 2})
    records = [json.loads(line) for line in run.metrics_log_path.read_text().splitlines()]
    assert [record["step"] for record in records] == [10, 20, 21]
    assert records[0].keys() >= {"seconds", "lr", "loss", "class", "box", "votes"}
    assert (run.directory / "copy.jsonl").read_text() == run.metrics_log_path.read_text()


@pytest.mark.parametrize("window", ["convolutional", pytest.param("naive", marks=pytest.mark.slow)])
def test_example_pipeline_trains_and_exports(blobs, tmp_path, window):
    pipeline_path = write_pipeline(tmp_path, EXAMPLE_PIPELINE.replace("convolutional", window))
    run = muntin.train(blobs, out=tmp_path / "run", pipeline=pipeline_path, steps=3)
    assert isinstance(run, muntin.Run)
    window_settings = muntin.load(run.model).metadata.predict["window"]
    assert window_settings["use"] == window
    assert window_settings["scales"] == [1, 0.7, 0.5]


@pytest.mark.parametrize(
    ("options", "parameter"),
    [
        ({"resume": "run", "steps": 9}, "resume"),
        ({"finish": True}, "finish"),
        ({"data": "labels.json"}, "out"),
        ({"data": "labels.json", "out": "run", "minutes": 1, "steps": 9}, "minutes"),
    ],
)
def test_conflicting_or_missing_options_are_rejected(tmp_path, monkeypatch, options, parameter):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InvalidArgumentError, match=f"--{parameter}") as error:
        muntin.train(**options)
    assert error.value.parameter == parameter
    assert not list(tmp_path.iterdir())
