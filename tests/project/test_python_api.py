"""The Python API as a notebook uses it, and its effects on the host program."""

import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

import muntin
from muntin.utils.errors import InvalidArgumentError
from support.blobs import compute_blob_points, draw_blob_image
from support.paths import REPOSITORY_ROOT
from support.pipelines import SMALL_PIPELINE
from support.predictions import load_shared_model

DISCS = [[] if index == 2 else [(0, 30 + 9 * index, 40, 15)] for index in range(5)]
ARRAYS = [np.asarray(draw_blob_image(objects, seed=index)) for index, objects in enumerate(DISCS)]


def make_disc_labels(objects):
    if not objects:
        return {"boxes": [], "labels": []}
    ((_, x, y, radius),) = objects
    box = [x - radius, y - radius, x + radius, y + radius]
    return {"boxes": [box], "labels": ["disc"], "landmarks": [compute_blob_points(x, y, radius)]}


def test_train_accepts_a_pipeline_dictionary_and_images_in_memory(train):
    run = train(zip(ARRAYS, map(make_disc_labels, DISCS), strict=True), pipeline=SMALL_PIPELINE, steps=1)
    summary = muntin.check(run.load_resolver().pipeline.data.train)
    assert (summary["objects"], summary["empty_images"], summary["points"]) == ({"disc": 4}, 1, ["0", "1"])
    assert np.array_equal(run.read_parity_images()[0][1], ARRAYS[0])
    assert "<pre>" in summary._repr_html_()
    assert json.loads(json.dumps(summary)) == summary


WRONG_TYPE_CALLS = [
    lambda model, out: model(None),
    lambda model, out: model(ARRAYS[0].tolist()),
    lambda model, out: model(ARRAYS[0] * 1j),
    lambda model, out: model(ARRAYS[0], ARRAYS[1]),
    lambda model, out: model(ARRAYS[0], crop=ARRAYS[1]),
    lambda model, out: list(muntin.predict(model, {"image": ARRAYS[0]})),
    lambda model, out: muntin.predict(ARRAYS[0], "a.png"),
    lambda model, out: muntin.predict(model, ARRAYS[0], format="yolo", out=out),
    lambda model, out: muntin.load(ARRAYS[0]),
    lambda model, out: muntin.eval("model.onnx", ARRAYS),
    lambda model, out: muntin.pick(model, ARRAYS, count=1, out=out),
    lambda model, out: muntin.train(ARRAYS, out=out),
    lambda model, out: muntin.train("labels.json", out=out, steps="many"),
    lambda model, out: muntin.train("labels.json", out=out, pipeline={"model": ARRAYS[0]}),
    lambda model, out: muntin.train([(ARRAYS[0], {"boxes": ARRAYS[1], "labels": ["a"]})], out=out),
]


@pytest.mark.parametrize("call", WRONG_TYPE_CALLS)
def test_wrong_type_gives_a_short_error_without_pixels(trained, tmp_path, call):
    with pytest.raises(muntin.MuntinError) as raised:
        call(load_shared_model(trained.model), tmp_path / "out")
    assert "array(" not in str(raised.value)
    assert len(str(raised.value)) < 200
    assert not (tmp_path / "out").exists()


def test_string_is_not_accepted_as_a_flag(blobs, tmp_path):
    with pytest.raises(InvalidArgumentError, match=r"bool.*str") as raised:
        muntin.convert(blobs, to="coco", out=tmp_path / "a.json", overwrite="no")
    assert raised.value.parameter == "overwrite"


HOST_SCRIPT = """
import logging, os, signal, sys, warnings
import muntin
assert "onnxruntime" not in sys.modules
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"

import numpy, onnxruntime
from PIL import Image, ImageFile

def read_global_settings():
    pillow_settings = Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES, Image.open
    signal_handlers = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
    logging_settings = list(logging.root.handlers), logging.root.level
    return pillow_settings, signal_handlers, logging_settings, list(warnings.filters), numpy.geterr(), dict(os.environ)

model_path, image_path, output_path = sys.argv[1:]
initial_settings = read_global_settings()
muntin.load(model_path)(image_path).draw()
assert read_global_settings() == initial_settings

muntin.batch(model_path, image_path, out=output_path)
assert not {"ray", "pyarrow"} & sys.modules.keys()
"""


def test_host_program_keeps_its_settings_and_gets_no_telemetry_or_ray(trained, blobs, tmp_path):
    environment = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
    command = [sys.executable, "-c", HOST_SCRIPT, trained.model, blobs.with_name("2.png"), tmp_path / "a.jsonl"]
    subprocess.run(command, env=environment, check=True)


# Runs each command in the JSON list `sys.argv[1]`, and prints its exit status, output and error output.
BASE_INSTALL_SCRIPT = """
import contextlib, io, json, sys
sys.modules.update(dict.fromkeys("torch timm cv2 onnx onnxscript safetensors huggingface_hub".split()))
sys.modules.update(dict.fromkeys("fastapi uvicorn ray pyarrow".split()))
from muntin.cli.main import main

for arguments in json.loads(sys.argv[1]):
    status = 0
    with contextlib.redirect_stdout(io.StringIO()) as stdout, contextlib.redirect_stderr(io.StringIO()) as stderr:
        try:
            main(arguments)
        except SystemExit as system_exit:
            status = system_exit.code or 0
    print(json.dumps({"status": status, "stdout": stdout.getvalue(), "stderr": stderr.getvalue()}))
"""


def test_base_install_predicts_and_names_the_train_extra(trained, blobs, tmp_path):
    model_path = shutil.copy(trained.model, tmp_path / "standalone.onnx")
    commands = [
        ["predict", model_path, blobs.with_name("2.png"), "--draw", tmp_path / "drawings"],
        ["batch", model_path, blobs.with_name("2.png"), "--out", tmp_path / "a.jsonl"],
        ["plugins"],
        ["check", blobs, "--json", "--draw", tmp_path / "drawings"],
        ["eval", model_path, blobs, "--json", "--report", tmp_path / "report.html"],
        ["train", "labels.json", "--out", tmp_path / "run"],
    ]
    output = subprocess.check_output([sys.executable, "-c", BASE_INSTALL_SCRIPT, json.dumps(commands, default=str)])
    predict, batch, plugins, check, evaluation, train = map(json.loads, output.splitlines())
    assert len(json.loads(predict["stdout"])["detections"]) == 2
    assert batch["status"] == 0
    assert "timm (muntin): needs muntin[train]" in plugins["stdout"]
    assert re.search(r"coco \(muntin\): .*COCO", plugins["stdout"])
    assert json.loads(check["stdout"])["images"] == 48
    assert json.loads(evaluation["stdout"])["AP50"] > 0.9
    assert train["status"] == 1
    assert "[train]" in train["stderr"]


@pytest.mark.slow
def test_notebook_runs_and_its_second_model_is_no_worse(tmp_path):
    import nbclient
    import nbformat

    notebook = nbformat.read(REPOSITORY_ROOT / "docs/loop.ipynb", 4)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": str(tmp_path)}}).execute()
    displayed = []
    for cell in notebook.cells:
        displayed.extend(output.data for output in cell.get("outputs", []) if "data" in output)
    assert any("image/png" in data for data in displayed)
    assert "AP difference +" in displayed[-1]["text/html"]
