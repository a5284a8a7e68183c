"""Real installs and real training runs, as a user would do them."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from importlib.metadata import distributions

import numpy as np
import pytest

import muntin
import scoring
from support.blobs import draw_blob_image
from support.files import write_video
from support.paths import REPOSITORY_ROOT, SHARED_DIRECTORY, create_virtual_environment, requires_shared_data

pytestmark = pytest.mark.slow

PERMISSIVE_LICENCE_PATTERN = "MIT|BSD|Apache|PSF|Python Software|MPL|ISC|Unlicense"


def test_demo_detects_unseen_objects_equally_under_both_windows(tmp_path):
    run = muntin.demo(out=tmp_path / "run")
    muntin.export(run.directory, out=tmp_path / "naive.onnx", window="naive")
    naive_model = muntin.load(tmp_path / "naive.onnx")
    convolutional_model = muntin.load(run.model)
    scene_paths = sorted(run.directory.glob("samples/*.png"))
    assert len(scene_paths) == len(list(run.directory.glob("found/*.jpg"))) > 10
    for scene_path in scene_paths:
        actual = naive_model(scene_path)
        expected = convolutional_model(scene_path)
        assert actual.names == expected.names
        np.testing.assert_allclose(actual.boxes, expected.boxes, atol=0.01, rtol=0)
    labels_path = run.directory / "samples/labels.json"
    assert scoring.score_model(run.model, labels_path)["AP50"] >= 0.9
    muntin.export(run.directory, out=tmp_path / "int8.onnx", int8=True)
    assert scoring.score_model(tmp_path / "int8.onnx", labels_path)["AP50"] >= 0.9


@requires_shared_data
@pytest.mark.parametrize(
    ("set_name", "preset", "metric", "minimum", "maximum"),
    [
        ("bccd", None, "AP", 0.5, 1),
        ("mirror-mouse", None, "point_error", 0, 7),
        ("raccoon", "ssd", "AP50", 0.8, 1),
        ("raccoon", "localize", "AP50", 0.6, 1),
    ],
)
def test_preset_learns_real_data(tmp_path, set_name, preset, metric, minimum, maximum):
    split_directory = SHARED_DIRECTORY / "splits" / set_name
    run = muntin.train(split_directory / "train.json", out=tmp_path, pipeline=preset, steps=1000)
    assert minimum <= scoring.score_model(run.model, split_directory / "test.json")[metric] <= maximum


def test_wheel_predicts_without_torch(trained, tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--outdir", tmp_path, REPOSITORY_ROOT], check=True)
    bin_directory = create_virtual_environment(tmp_path / "env", *tmp_path.glob("*.whl"))
    predict_command = [bin_directory / "muntin", "predict", trained.model]
    draw_blob_image([(0, 30, 40, 15)]).save(tmp_path / "image.png")
    stdout = subprocess.check_output([*predict_command, "image.png"], cwd=tmp_path)
    assert [detection["label"] for detection in json.loads(stdout)["detections"]] == ["disc"]

    (site_directory,) = bin_directory.parent.glob("lib/*/site-packages")
    assert not (site_directory / "torch").exists()
    assert sum(path.stat().st_size for path in site_directory.rglob("*")) < 260e6
    licences = {package.name: read_licence(package.metadata) for package in distributions(path=[str(site_directory)])}
    for name, licence in licences.items():
        assert "GPL" not in licence, name
        assert re.search(PERMISSIVE_LICENCE_PATTERN, licence), name
    assert "av" not in licences
    assert not list(site_directory.rglob("*x26[45]*"))

    write_video(tmp_path / "a.mkv", [draw_blob_image([])])
    process = subprocess.run([*predict_command, "a.mkv"], cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 1
    assert "[video]" in process.stderr
    assert "Traceback" not in process.stderr


def read_licence(metadata):
    """Return the licence in a package's `metadata`, from its expression, its classifiers or its free text."""
    classifiers = [line for line in metadata.get_all("Classifier", []) if line.startswith("License")]
    non_gpl_classifiers = [classifier for classifier in classifiers if "GPL" not in classifier]
    return metadata["License-Expression"] or " ".join(non_gpl_classifiers) or (metadata["License"] or "")[:80]


def test_dockerfile_commands_serve_in_a_clean_environment(trained, tmp_path):
    dockerfile = (REPOSITORY_ROOT / "exported/docker/Dockerfile").read_text()
    instructions = [line.split(" ", 1) for line in dockerfile.splitlines()]
    arguments_by_instruction = dict(instructions)
    assert int(arguments_by_instruction["USER"].split(":")[0]) > 0

    source_directory = tmp_path / "source"
    source_directory.mkdir()
    for instruction, arguments in instructions:
        if instruction == "COPY":
            *names, target = arguments.split()
            for name in names:
                copy = shutil.copytree if (REPOSITORY_ROOT / name).is_dir() else shutil.copy
                copy(REPOSITORY_ROOT / name, source_directory / target)
    bin_directory = create_virtual_environment(tmp_path / "env", "pip")
    environment = os.environ | {"PATH": f"{bin_directory}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run(arguments_by_instruction["RUN"], shell=True, cwd=source_directory, env=environment, check=True)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        free_port = listener.getsockname()[1]
    replacements = {"8000": str(free_port), "0.0.0.0": "127.0.0.1", "/model.onnx": str(trained.model)}

    def parse_command(text):
        return json.loads(re.sub("|".join(replacements), lambda match: replacements[match[0]], text))

    serve_command = parse_command(arguments_by_instruction["CMD"])
    health_command = parse_command(arguments_by_instruction["HEALTHCHECK"].removeprefix("CMD"))
    environment["HOME"] = "/nonexistent"
    assert subprocess.call(health_command, env=environment) == 1
    with subprocess.Popen(serve_command, env=environment) as server:
        for _ in range(60):
            time.sleep(0.5)
            health_status = subprocess.call(health_command, env=environment)
            if health_status == 0:
                break
        server.terminate()
    assert (health_status, server.returncode) == (0, 0)
